"""Operators that work in any layout take the one that needs the fewest transposes around them.

    TRANSPOSE(ADD(RELU(TRANSPOSE(a, to NCHW)), TRANSPOSE(b, to NCHW)), to NHWC)  ->   ADD(RELU(a), b)

All such operators that touch each other form a region, which changes its layout as a whole, and only if fewer
elements are transposed at its border afterwards. A channels-first network thus loses all its transposes.
If that gains nothing, the region grows across the reshapes that keep its axes apart, as from a map to a sequence.
"""

import math
from collections.abc import Sequence
from itertools import product

from edgetpu_pipeline.graph import Operator, Tensor
from edgetpu_pipeline.rewrites.axes import TO_NCHW, Order, inverse, moves_data, order_of, permute
from edgetpu_pipeline.rewrites.cleanup.flatten import dense_readers
from edgetpu_pipeline.rewrites.cleanup.relayout import orders_needed, relayout
from edgetpu_pipeline.rewrites.engine import Draft, Edit, rewrite


@rewrite("layout", "Transposes are slow, and large ones do not map.", ["TRANSPOSE", "RESHAPE"])
def layout(op: Operator, graph: Draft) -> Edit | None:
    if not (order := order_of(op)) or op.input(0).is_constant:
        return None
    for spans_reshapes, (start, new_order) in product(
        (False, True), ((op.output, inverse(order)), (op.input(0), order))
    ):
        if (start, new_order, spans_reshapes) in graph.dead_ends:
            continue
        region = _Region(start, new_order, spans_reshapes, graph)
        if region.operators and region.is_closed() and region.gain() > 0:
            return region.edit(op)
        # A transformer's residual stream is one region, which each of its transposes would search again.
        graph.dead_ends.update((*member, spans_reshapes) for member in region.orders.items())
    return None


class _Region:
    """The tensors that must be transposed along with `start`, each by its order, and the operators between them."""

    def __init__(self, start: Tensor, order: Order, spans_reshapes: bool, graph: Draft) -> None:
        self.graph = graph
        self.orders = {start: order}
        self.operators: dict[Operator, dict[Tensor, Order]] = {}
        pending = [start]
        while pending:
            tensor = pending.pop()
            for op in (graph.producer(tensor), *graph.consumers(tensor)):
                if op is None or op in self.operators or (op.kind == "RESHAPE" and not spans_reshapes):
                    continue
                if needed := orders_needed(op, tensor, self.orders[tensor]):
                    self.operators[op] = needed
                    found = {each: order for each, order in needed.items() if each not in self.orders}
                    pending += found
                    self.orders |= found

    def is_closed(self) -> bool:
        """False if a transpose leads from the region back into it, or if operators disagree about a tensor's order."""
        agreed = all(
            self.orders.get(tensor) == needed.get(tensor)
            for op, needed in self.operators.items()
            for tensor in (*op.computed_inputs, *op.outputs)
        )
        return agreed and not any(op.output in self.orders for tensor in self.orders for op, _ in self._exits(tensor))

    def gain(self) -> int:
        return sum(self._gain_at(tensor) for tensor in self.orders)

    def edit(self, matched: Operator) -> Edit:
        new = Edit(matched)
        moved = {tensor: self._moved(tensor, new) for tensor in self.orders}
        for op in sorted(self.operators, key=self.graph.places.__getitem__):
            relayout(op, self.orders[op.computed_inputs[0]], moved, new)
        for tensor in self.orders:
            back = inverse(self.orders[tensor])
            for op, order in self._exits(tensor):
                new.forward(op.output, new.permuted(moved[tensor], permute(back, order)))
            if self.graph.producer(tensor) in self.operators:
                new.permuted(moved[tensor], back, tensor)
        # The engine drops whatever is left without a reader, the matched operator too.
        return new if matched.output in new.forwarded else new.add(matched)

    def _moved(self, tensor: Tensor, new: Edit) -> Tensor:
        producer, order = self.graph.producer(tensor), self.orders[tensor]
        if producer in self.operators:
            return tensor.but(shape=permute(tensor.shape, order))
        if producer and (entry := order_of(producer)):
            return new.permuted(producer.input(0), permute(entry, order))
        return new.permuted(tensor, order)

    def _exits(self, tensor: Tensor) -> list[tuple[Operator, Order]]:
        return [(op, order) for op in self.graph.consumers(tensor) if (order := order_of(op))]

    def _gain_at(self, tensor: Tensor) -> int:
        graph, own = self.graph, self.orders[tensor]
        back, shape = inverse(own), permute(tensor.shape, own)
        gain = 0
        for op, order in self._exits(tensor):
            readers = graph.consumers(op.output)
            gain += self._cost(tensor.shape, order, op.output, readers)
            gain -= self._cost(shape, permute(back, order), op.output, readers)
        outsiders = [op for op in graph.consumers(tensor) if op not in self.operators and not order_of(op)]
        producer = graph.producer(tensor)
        if producer in self.operators:
            return gain - self._cost(shape, back, tensor, outsiders)
        if producer and (entry := order_of(producer)):
            source = producer.input(0).shape
            saved = _elements_moved(source, entry) - self._cost(source, entry, tensor, outsiders)
            return gain + saved - _elements_moved(source, permute(entry, own))
        return gain - _elements_moved(tensor.shape, own)

    def _cost(self, shape: Sequence[int], order: Order, result: Tensor, readers: Sequence[Operator]) -> int:
        """A transpose is free if nothing needs it, if weights can absorb it, or if the output may stay NHWC."""
        as_output = result in self.graph.outputs and not (self.graph.channels_first and order == TO_NCHW)
        as_input = readers and not dense_readers(readers, result, self.graph)
        return _elements_moved(shape, order) if as_output or as_input else 0


def _elements_moved(shape: Sequence[int], order: Order) -> int:
    """A mere reshape counts as one."""
    return math.prod(shape) if moves_data(shape, order) else int(permute(shape, order) != tuple(shape))
