"""Judges one operator: it maps, it is refused, or nobody knows."""

from functools import cache

from edgetpu_pipeline.edgetpu.target.checks import arithmetic, layout, resizing, tensors
from edgetpu_pipeline.edgetpu.target.evidence import Rule, Verdict
from edgetpu_pipeline.edgetpu.target.kinds import KINDS, OTHER_KINDS
from edgetpu_pipeline.edgetpu.target.settings import Target
from edgetpu_pipeline.graph import Operator

__all__ = ["ABSORBED", "RULES", "Verdict", "judge"]

# The order matters: a check may count on what those before it have ruled out, such as a computed axis.
RULES = tuple(
    value
    for module in (tensors, arithmetic, layout, resizing)
    for value in vars(module).values()
    if isinstance(value, Rule)
)

_GONE_ONCE_QUANTIZED = ("DENSIFY", "DEQUANTIZE", "FAKE_QUANT", "QUANTIZE")
ABSORBED = Verdict("maps", "absorbed", "quantization absorbs it", "Inferred: it only converts.", basis="inferred")
_REASONS = {
    "maps": "it is supported, within every known limit",
    "refused": "the Edge TPU has no such operator",
    "unknown": "it has not been seen on the Edge TPU",
}


def judge(op: Operator, target: Target, as_quantized: bool = False) -> Verdict:
    """The verdict on `op` by itself. `as_quantized` judges it as the int8 operator that it will become."""
    if as_quantized and op.kind in _GONE_ONCE_QUANTIZED and any(t.is_float for t in (*op.operands, *op.outputs)):
        return ABSORBED
    doubt = None
    for rule in _rules_for(op.kind, as_quantized):
        if verdict := rule.verdict(op, target):
            if verdict.status == "refused":
                return verdict
            doubt = doubt or verdict
    by_kind = _verdict_on_kind(op.kind)
    return doubt if doubt and by_kind.status == "maps" else by_kind


@cache
def _rules_for(kind: str, as_quantized: bool) -> tuple[Rule, ...]:
    relevant = (rule for rule in RULES if kind in rule.kinds or not rule.kinds)
    return tuple(rule for rule in relevant if not (as_quantized and rule.as_stored))


@cache
def _verdict_on_kind(name: str) -> Verdict:
    kind = KINDS.get(name, OTHER_KINDS)
    return Verdict(kind.status, "operator", _REASONS[kind.status], str(kind.evidence), kind.remedy, kind.evidence.basis)
