"""What is left for the user to do about an operator of a built model.

A rule's own remedy is for a file that has not been built, and often says what the build will do. By now it has tried.
"""

from edgetpu_pipeline.records.mapping import Mapping, Placement

_REPLACE = "Replace that layer, or end the model before it with --outputs and do the rest in your code."
_SMALLER = "Use a smaller input, or fewer channels or classes in that layer."
_WHOLE_FACTOR = "Resize by a whole factor, without aligned corners, or use a smaller input."
_NEWER_COMPILER = "Use compiler 16."

_REMEDIES = {
    "data-type": f"That layer, or the one after it, has no 8-bit form. {_REPLACE}",
    "indices-or-booleans": f"Comparisons, masks and indices cannot be quantized. {_REPLACE}",
    "outer-dimension": "Change that layer so that at most three axes of its tensors are longer than 1.",
    "computed-parameter": "Change that layer so that its weights and sizes do not depend on the input's values.",
    "dense-version": _NEWER_COMPILER,
    "grouped-convolution": "Use a depthwise or a plain convolution in that layer.",
    "unequal-dilation": "Use the same dilation for the height and the width.",
    "wide-dense": "Pool before the Dense layer.",
    "wide-lstm": "Narrow the features with a Dense layer first.",
    **dict.fromkeys(("large-mean", "wide-average", "large-dense", "wide-softmax", "large-reshape"), _SMALLER),
    **dict.fromkeys(("large-flat-tensor", "borderline-flat-tensor"), _SMALLER),
    **dict.fromkeys(("large-transpose", "borderline-transpose"), _SMALLER),
    **dict.fromkeys(("large-bilinear-factor", "large-bilinear-output", "large-nearest-output"), _WHOLE_FACTOR),
    **dict.fromkeys(("unproven-resize-factor", "unproven-resize-size"), _WHOLE_FACTOR),
}


def after_a_build(mapping: Mapping) -> Mapping:
    operators = tuple(each.model_copy(update={"remedy": _remedy(each)}) for each in mapping.operators)
    return mapping.model_copy(update={"operators": operators})


def _remedy(placement: Placement) -> str:
    if placement.expected_on_cpu:
        return ""
    promises_the_build = "the build" in placement.remedy.lower()
    return _REMEDIES.get(placement.rule, _REPLACE if promises_the_build else placement.remedy)
