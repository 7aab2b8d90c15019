"""What can make a model slow, or keep it from compiling, although no rule refuses any of it."""

from collections.abc import Iterator

from edgetpu_pipeline.edgetpu.target.cost import estimate_cost, mapped_operators, parameter_bytes
from edgetpu_pipeline.edgetpu.target.cycles import cache_bytes, macs
from edgetpu_pipeline.edgetpu.target.hosts import HOSTS
from edgetpu_pipeline.edgetpu.target.latency import estimate_latency
from edgetpu_pipeline.edgetpu.target.savings import how_to_fit_the_cache
from edgetpu_pipeline.edgetpu.target.workload import CACHE_BYTES, workload
from edgetpu_pipeline.graph import Graph, Operator
from edgetpu_pipeline.records.base import PROVENANCE_WORDS, Notice
from edgetpu_pipeline.records.compilation import Compilation
from edgetpu_pipeline.records.mapping import Cost, LatencyEstimate, Mapping
from edgetpu_pipeline.support.wording import byte_size, counted, listed, percentage, shape_text

_NOTABLE_STREAMING_MS = 0.5  # Some kilobytes are streamed even while there is room.
_SMALL_CACHE_BYTES = CACHE_BYTES / 2


def cautions(graph: Graph, mapping: Mapping, compilation: Compilation, cost: Cost | None = None) -> tuple[Notice, ...]:
    """Latencies are estimates for the first host in `cost`."""
    cost = cost or estimate_cost(graph, mapping, compilation)
    if not cost.latency:
        return ()
    mapped = mapped_operators(graph, mapping)
    slow = (*_streaming(mapped, cost), *_too_small(graph, cost))
    if compilation.status == "compiled":
        return slow
    return (*_unknown_operators(mapping), *_products_of_activations(graph, mapped, cost), *slow)


def _unknown_operators(mapping: Mapping) -> Iterator[Notice]:
    unknown = [place for place in mapping.operators if (place.verdict, place.runs_on) == ("unknown", "edgetpu")]
    if unknown:
        first = unknown[0]
        others = f" The same goes for {counted(len(unknown) - 1, 'other operator')}." if unknown[1:] else ""
        yield Notice(
            code="mapping_unknown",
            message=f"It is not known whether {first.kind} in {first.layer} maps: {first.reason}.{others}",
            remedy=f"Only the compiler can tell. If it objects: {first.remedy}",
        )


def _products_of_activations(graph: Graph, mapped: list[Operator], cost: Cost) -> Iterator[Notice]:
    products = [op for op in mapped if op.kind == "BATCH_MATMUL" and len(op.computed_inputs) == 2]
    if not products:
        return
    estimate, stranded = cost.latency[0], graph.downstream(products)
    share = 100 * sum(map(macs, stranded)) / cost.macs.value
    as_it_is = _estimate(graph, mapped, cost).typical
    if_refused = _estimate(graph, [op for op in mapped if op not in stranded], cost).typical
    yield Notice(
        code="product_of_activations",
        message=f"BATCH_MATMUL in {listed(dict.fromkeys(op.origin for op in products), most=2)} multiplies two "
        "activations, as attention does. Google does not list that, though compiler 16 is reported to map it. "
        f"If it is refused, {len(stranded)} operators go to the CPU, {percentage(share)} of the compute: "
        f"an estimated {if_refused.value:.1f} ms on a {estimate.host}, in place of {as_it_is.value:.1f}.",
        remedy="Compile it to find out. If it is refused, use fewer tokens, or convolutions in the block's place.",
    )


def _streaming(mapped: list[Operator], cost: Cost) -> Iterator[Notice]:
    estimate, streamed = cost.latency[0], cost.streamed_bytes
    if (delay := estimate.terms["streaming"].value) < _NOTABLE_STREAMING_MS:
        return
    message = (
        f"{byte_size(streamed.value)} of weights miss the on-chip cache ({PROVENANCE_WORDS[streamed.provenance]}), "
        f"and are sent at every inference: an estimated {delay:.1f} ms on a {estimate.host}."
    )
    fitting = how_to_fit_the_cache(mapped)
    if not fitting and cost.cached_bytes.value < _SMALL_CACHE_BYTES:
        largest = max(mapped, key=lambda op: op.output.size)
        cause = (
            f"Only {byte_size(cost.cached_bytes.value)} were cached, probably since activations share that memory. "
            f"The largest is {shape_text(largest.output.shape)}, in {largest.origin}."
        )
        remedy = "Use a smaller input, or narrow that layer."
    else:
        heaviest = max(mapped, key=cache_bytes)
        cause = f"The layer with the most weights is {heaviest.origin}, with {byte_size(parameter_bytes([heaviest]))}."
        remedy = fitting or "Use a smaller model, or spread it over several Edge TPUs with --segments."
    remedy += " gates.max_streamed_bytes makes this a gate."
    yield Notice(code="weights_streamed", message=f"{message} {cause}", remedy=remedy)


def _too_small(graph: Graph, cost: Cost) -> Iterator[Notice]:
    call = cost.latency[0].terms["call"].value
    if _estimate(graph, [], cost).terms["cpu"].value < call:
        yield Notice(
            code="too_small_to_gain",
            message=f"A call to the Edge TPU takes an estimated {call:.1f} ms whatever the model, "
            f"and the CPU of a {cost.latency[0].host} would run all of this one in less.",
            remedy="Compare with `benchmark --device cpu`. The int8 file runs there as it is.",
            level="info",
        )


def _estimate(graph: Graph, mapped: list[Operator], cost: Cost) -> LatencyEstimate:
    host = next(host for host in HOSTS.values() if host.name == cost.latency[0].host)
    return estimate_latency(workload(graph, mapped, int(cost.streamed_bytes.value)), host)
