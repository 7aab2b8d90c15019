"""Rules for resizing, which the compiler refuses by size and to keep precision."""

from edgetpu_pipeline.edgetpu.target import limits
from edgetpu_pipeline.edgetpu.target.evidence import lacking, reported, rule, seen
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Operator
from edgetpu_pipeline.support.wording import shape_text

_RESIZES = "RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR"
_LEGALIZED = (
    "Resize by a whole factor, without aligned corners: the build splits that into steps that map. "
    "At the end of a model, it moves any resize to the tail."
)


def _factors(op: Operator) -> set[float]:
    return {after / max(before, 1) for before, after in zip(op.input(0).shape[1:3], op.output.shape[1:3], strict=True)}


def _change(op: Operator) -> str:
    return f"{shape_text(op.input(0).shape)} to {shape_text(op.output.shape)}"


@rule(
    "refused",
    _RESIZES,
    when="Version 3, before compiler 16. Half-pixel centres need it, and so do aligned corners for nearest neighbour.",
    evidence=seen("nearest neighbour on compilers 14.1 and 15. Bilinear is reported on 14.1."),
    remedy="Use compiler 16.",
)
def resize_version(op: Operator, target: Target) -> str | None:
    aligned_nearest = op.kind == "RESIZE_NEAREST_NEIGHBOR" and op.options.get("align_corners")
    if target.compiler_version < 16 and (op.version >= 3 or op.options.get("half_pixel_centers") or aligned_nearest):
        return f"compiler {target.compiler_version} does not map version 3 of it"
    return None


@rule(
    "refused",
    "RESIZE_BILINEAR",
    when=f"It enlarges {limits.REFUSED_BILINEAR_FACTOR} times or more.",
    evidence=seen("1x1 to 33x33, and 33x33 to 513x513, in DeepLab."),
    remedy=_LEGALIZED,
)
def large_bilinear_factor(op: Operator, target: Target) -> str | None:
    return f"{_change(op)} is too great a step" if max(_factors(op)) >= limits.REFUSED_BILINEAR_FACTOR else None


@rule(
    "refused",
    "RESIZE_BILINEAR",
    when=f"It enlarges to {limits.REFUSED_BILINEAR_ELEMENTS:,} elements or more.",
    evidence=reported("doubling to 512x512x32 was refused, and to 128x128x32 mapped."),
    remedy=_LEGALIZED,
)
def large_bilinear_output(op: Operator, target: Target) -> str | None:
    if max(_factors(op)) > 1 and op.output.size >= limits.REFUSED_BILINEAR_ELEMENTS:
        return f"its output, {shape_text(op.output.shape)}, is too large"
    return None


@rule(
    "refused",
    "RESIZE_NEAREST_NEIGHBOR",
    when=f"It enlarges to {limits.REFUSED_NEAREST_ELEMENTS:,} elements or more.",
    evidence=seen("compiler 14.1 refuses an output of 256x256x64, and maps 128x128x128."),
    remedy=_LEGALIZED,
)
def large_nearest_output(op: Operator, target: Target) -> str | None:
    if max(_factors(op)) > 1 and op.output.size >= limits.REFUSED_NEAREST_ELEMENTS:
        return f"its output, {shape_text(op.output.shape)}, is too large"
    return None


@rule(
    "unknown",
    _RESIZES,
    when="It neither doubles nor keeps the size, or it doubles with aligned corners.",
    evidence=lacking("only these have been seen to map. Google says that others may be refused, to keep precision."),
    remedy=_LEGALIZED,
)
def unproven_resize_factor(op: Operator, target: Target) -> str | None:
    if _factors(op) == {1} or (_factors(op) == {2} and not op.options.get("align_corners")):
        return None
    return f"{_change(op)} is not a plain doubling"


@rule(
    "unknown",
    _RESIZES,
    when=f"The output has more than {limits.PROVEN_BILINEAR_ELEMENTS:,} elements (bilinear) or "
    f"{limits.PROVEN_NEAREST_ELEMENTS:,} (nearest neighbour, with an axis over {limits.PROVEN_NEAREST_SIDE}).",
    evidence=lacking("these are the most known to map."),
    remedy=_LEGALIZED,
)
def unproven_resize_size(op: Operator, target: Target) -> str | None:
    if op.kind == "RESIZE_NEAREST_NEIGHBOR" and max(op.output.shape) <= limits.PROVEN_NEAREST_SIDE:
        return None
    proven = limits.PROVEN_BILINEAR_ELEMENTS if op.kind == "RESIZE_BILINEAR" else limits.PROVEN_NEAREST_ELEMENTS
    return (
        f"its output, {shape_text(op.output.shape)}, is larger than any known to map"
        if op.output.size > proven
        else None
    )
