"""Puts the measurements into words: what is wrong, where, and what to do."""

from collections.abc import Iterator, Sequence

from edgetpu_pipeline.debug.outliers import Outlier
from edgetpu_pipeline.importers.starved_weights import MOST_STEPS, StarvedLayer
from edgetpu_pipeline.records.accuracy import Accuracy
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.records.estimate import ESTIMATED
from edgetpu_pipeline.records.quantization import LayerError
from edgetpu_pipeline.support.wording import amount, few

_HEALTHY_DB = 25.0
_LITTLE_POINTS = 1.0
_NOTABLE_SHARE = 0.1
_SATURATED_SHARE = 0.01
_FEW_LEVELS = 16
_MOST_NAMED = 3
_MOST_STARVED = 8


def culprits(layers: Sequence[LayerError]) -> list[LayerError]:
    """The layers by their share of the loss, the largest first."""
    return sorted(layers, key=lambda layer: -(layer.loss_share or 0))


def quantization_findings(
    accuracy: Accuracy, layers: Sequence[LayerError], outliers: Sequence[Outlier], remedy: str
) -> Iterator[Notice]:
    """`remedy` is the general advice, which depends on the tool that quantized the model."""
    yield from _output_findings(accuracy, layers, remedy)
    constant = [layer for layer in layers if layer.is_constant]
    losses, blind_spots = list(_loss_findings(accuracy, remedy)), _blind_spots(accuracy)
    yield from losses
    if constant:
        yield _constant_finding(constant, remedy)
    worst_db = min((output.sqnr.value for output in accuracy.outputs), default=0)
    is_broken = constant or losses or any(output.collapsed or output.starved_levels for output in accuracy.outputs)
    healthy = worst_db >= _HEALTHY_DB and not is_broken
    for outlier in outliers[:_MOST_NAMED]:
        yield _outlier_finding(outlier, layers, healthy, remedy)
    if healthy and blind_spots:
        message = f"These samples cannot show what quantization loses: {blind_spots[0]}."
        yield Notice(code="loss_not_shown", message=message, remedy="Check --mean and --std, and give varied samples.")
    elif healthy:
        message = (
            f"Quantization loses little: every output keeps {worst_db:.1f} dB or more, and the estimated drop is at "
            f"most {_LITTLE_POINTS:g} point (measured on the CPU)."
        )
        yield Notice(code="little_loss", message=message, level="info")
    elif notable := [layer for layer in culprits(layers)[:_MOST_NAMED] if (layer.loss_share or 0) >= _NOTABLE_SHARE]:
        yield from (_layer_finding(layer) for layer in notable)
        share = sum(layer.loss_share or 0 for layer in notable)
        message = f"The layers named here cause {share:.0%} of the loss."
        yield Notice(code="loss_is_concentrated", message=message, remedy=remedy, level="info")
    elif layers:
        message = "The loss is spread over many layers: none causes as much as a tenth of it."
        yield Notice(code="loss_is_spread", message=message, remedy=remedy, level="info")


def _loss_findings(accuracy: Accuracy, remedy: str) -> Iterator[Notice]:
    """A high SQNR hides the loss of whatever is small beside an output's mean or its background."""
    for loss in accuracy.estimate.losses if accuracy.estimate else ():
        if loss.drop.value > _LITTLE_POINTS:
            message = (
                f"Estimated without labels, the {ESTIMATED[loss.kind]} of {loss.output} drops by "
                f"{loss.drop.value:.1f} points."
            )
            yield Notice(code="output_loss", message=message, remedy=remedy)
    for metric in accuracy.metrics[:1]:
        if metric.against == "labels" and metric.drop and metric.drop_interval and metric.drop_interval[0] > 0:
            message = f"On the labels, {metric.name} worsens by {amount(metric.drop.value, metric.drop.unit)}."
            if metric.drop.value > _LITTLE_POINTS:
                yield Notice(code="metric_loss", message=message, remedy=remedy)
    for response in accuracy.estimate.inputs if accuracy.estimate else ():
        if response.ignored:
            message = f"The int8 model all but ignores the input {response.input}, which moves {response.output}."
            yield Notice(code="ignored_input", message=message, remedy="Scale the inputs to similar ranges.")


def _blind_spots(accuracy: Accuracy) -> list[str]:
    """Empty if any output could have shown a loss."""
    spots = [loss.blind_spot for loss in accuracy.estimate.losses] if accuracy.estimate else []
    return spots if all(spots) else []


def _constant_finding(constant: Sequence[LayerError], remedy: str) -> Notice:
    first, later = constant[0], dict.fromkeys(layer.layer for layer in constant if layer.layer != constant[0].layer)
    message = (
        f"{first.kind} in {first.layer} gives the same integers for every sample, on {first.levels} of 256 levels, "
        f"though its float values vary.{f' So do {few(later)}.' if later else ''}"
    )
    return Notice(code="constant_layer", message=message, remedy=f"Its range, or its input's, is too wide. {remedy}")


def starvation_finding(starved: Sequence[StarvedLayer]) -> Notice:
    named = few((f"{each.layer} ({each.starved} of {each.channels})" for each in starved), shown=_MOST_STARVED)
    return Notice(
        code="starved_weights",
        message=f"A few wide channels set the per-tensor scale of these layers' weights, and leave the others "
        f"{MOST_STEPS} LSB or less: {named}.",
        remedy="Build from the float model, or quantize its weights per channel. --requantize cannot restore "
        "lost weights.",
    )


def _output_findings(accuracy: Accuracy, layers: Sequence[LayerError], remedy: str) -> Iterator[Notice]:
    for output in accuracy.outputs:
        if output.collapsed:
            message = f"The output {output.name} has collapsed: the float model's answers vary, and these do not."
            if lost := next((layer for layer in layers if layer.levels <= 2 and layer.sqnr_db < 3), None):
                message += f" The signal is lost at {lost.layer}, which uses {lost.levels} of 256 levels."
            yield Notice(code="collapse", message=message, remedy=remedy)
        elif output.starved_levels:
            message = (
                f"The output {output.name} mixes ranges: channel(s) {few(output.starved_channels)} "
                f"are left with {output.starved_levels} level(s)."
            )
            advice = "Build with --tail split, which joins the ranges in float, or give each an output of its own."
            yield Notice(code="mixed_ranges", message=message, remedy=advice)


def _outlier_finding(outlier: Outlier, layers: Sequence[LayerError], healthy: bool, remedy: str) -> Notice:
    subject = f"the outlier channel{'s' if len(outlier.channels) > 1 else ''} {few(outlier.channels)}"
    message = f"In the float model, {outlier.layer} has {subject}, up to {outlier.ratio:.0f} times as wide as the rest."
    share = sum(
        layer.loss_share or 0 for layer in layers if layer.tensor in outlier.tensors or layer.layer == outlier.layer
    )
    if healthy or share < _NOTABLE_SHARE:
        return Notice(code="outlier_channel", message=f"{message} It costs this int8 model little.", level="info")
    advice = f"{remedy} Failing that, retrain with a bounded activation there, such as ReLU6."
    return Notice(code="outlier_channel", message=f"{message} It causes {share:.0%} of the loss.", remedy=advice)


def _layer_finding(layer: LayerError) -> Notice:
    start = f"{layer.kind} in {layer.layer} causes {layer.loss_share:.0%} of the loss"
    if layer.saturated_share >= _SATURATED_SHARE:
        message = f"{start}: {layer.saturated_share:.0%} of its values lie outside its range, and saturate."
        advice = "Calibrate on samples like these, with the preprocessing used in training."
        return Notice(code="saturation", message=message, remedy=advice)
    if layer.levels <= _FEW_LEVELS:
        message = f"{start}: its range is so wide that these samples use {layer.levels} of 256 levels."
        advice = "Look for stray or wrongly scaled calibration samples."
        return Notice(code="few_levels", message=message, remedy=advice)
    message = f"{start}: the outputs are sensitive to its rounding, whose SQNR is {layer.own_sqnr_db:.1f} dB."
    return Notice(code="sensitive_layer", message=message)
