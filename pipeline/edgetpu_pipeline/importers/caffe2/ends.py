"""Finds where a net begins and ends, and the operators between. A NetDef says little of either."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from edgetpu_pipeline.data.text import read_json
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.caffe2.fills import is_blank, is_fill
from edgetpu_pipeline.importers.caffe2.netdef import Net, Op
from edgetpu_pipeline.importers.interface import Shape, choose_inputs, choose_outputs, settle_shapes
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support.wording import few

_JOINS = ("Sum", "Add", "Sub", "Mul", "Div", "Concat")
_MIXED_UP = "Check that it is the right file, and that the two nets have not changed places."


def output_names(net: Net, asked: Sequence[str]) -> tuple[str, ...]:
    """Those asked for, else those declared, else those that nothing reads. Any computed blob may be asked for."""
    computed = {op.layer for op in net.ops if op.outputs and not is_fill(op)}
    unread: dict[str, None] = {}
    for op in net.ops:
        for name in op.inputs:
            unread.pop(name, None)
        unread |= dict.fromkeys(op.outputs[:1])
    usual = [name for name in net.outputs if name in computed] or [name for name in unread if name in computed]
    if not usual and not asked:
        raise InputError("The predict_net computes nothing.", _MIXED_UP)
    return choose_outputs([*usual, *(name for name in asked if name in computed)], asked)


def needed_ops(ops: Sequence[Op], wanted: Collection[str]) -> tuple[list[Op], set[str]]:
    """The operators behind the last value of each wanted blob, and the blobs that they read but do not write."""
    missing, needed = set(wanted), []
    for op in reversed(ops):
        if not missing.isdisjoint(op.outputs):
            needed.append(op)
            missing.difference_update(op.outputs)
            missing.update(op.inputs)
    return needed[::-1], missing


def input_names(ops: Sequence[Op], given: Collection[str], init: Mapping[str, Op], section: SourceSection) -> list[str]:
    """Among the blobs that the predict_net is `given`, those that are no weights.

    `external_input` lists both kinds, and exporters fill inputs too, with dummy values, so that every blob exists.
    """
    named = {*section.inputs, *section.input_shapes}
    inputs: dict[str, None] = {}
    unfilled_weights = []
    for op in ops:
        for position, name in enumerate(op.inputs):
            if name not in given:
                continue
            is_data = position == 0 or op.kind in _JOINS
            if name in named or (is_data and (name not in init or _is_dummy(init[name], op, position))):
                inputs[name] = None
            elif name not in init:
                unfilled_weights.append(name)
    if unfilled_weights := [name for name in unfilled_weights if name not in inputs]:
        raise InputError(
            f"The init_net does not fill weights that the predict_net reads: {few(dict.fromkeys(unfilled_weights))}.",
            "Give the init_net that was exported together with this predict_net.",
        )
    return list(choose_inputs(list(inputs) or _trunk_start(ops, given), section.inputs))


def _is_dummy(fill: Op, reader: Op, position: int) -> bool:
    if not is_fill(fill) or not is_blank(fill):
        return False
    is_one_value = math.prod(fill.integers("shape")[:8]) == 1
    return (is_one_value and "broadcast" not in reader.arguments) or (position == 0 and reader.kind not in _JOINS)


def _trunk_start(ops: Sequence[Op], given: Collection[str]) -> list[str]:
    """Where everything is filled with real values, the input is where first operands lead from the output."""
    name = ops[-1].layer
    for op in reversed(ops):
        if name in op.outputs and op.inputs:
            name = op.inputs[0]
    if name not in given:
        raise InputError("The predict_net has no input.", _MIXED_UP)
    return [name]


def input_shapes(
    names: Sequence[str], ops: Sequence[Op], init: Mapping[str, Op], shapes_file: Path, section: SourceSection
) -> dict[str, Shape]:
    """From --input-shape, else from the model zoo's file of shapes, else from a dummy fill of the full size."""
    filled = {name: init[name].integers("shape") for name in names if name in init}
    stated = {name: shape for name, shape in filled.items() if max(shape[1:], default=1) > 1} | _listed_in(shapes_file)
    declared = {name: (None, *stated[name][1:]) if name in stated else None for name in names}
    unknown = [name for name in names if name not in stated and name not in section.input_shapes]
    if unknown and "" not in section.input_shapes:
        example = "1,224,224,3" if _begins_channels_last(ops) else "1,3,224,224"
        raise InputError(
            f"Caffe2's nets do not say what shape the input {unknown[0]!r} has.",
            f"Give it in the net's own layout, as in --input-shape {f'{unknown[0]}=' * (len(names) > 1)}{example}",
        )
    return settle_shapes(declared, section.input_shapes, resizable=True)


def _listed_in(file: Path) -> dict[str, Shape]:
    """The file holds `{"data": [1, [1, 3, 224, 224]]}`: a data type and a shape for each input."""
    if not file.is_file():
        return {}
    try:
        return {name: tuple(map(int, shape)) for name, (_, shape) in read_json(file).items()}
    except (AttributeError, TypeError, ValueError, OverflowError) as error:
        raise InputError(
            f"{file} does not list a type and a shape for each input.",
            "Correct it, or remove it and give --input-shape.",
        ) from error


def _begins_channels_last(ops: Sequence[Op]) -> bool:
    for op in ops:
        if op.kind in ("NCHW2NHWC", "NHWC2NCHW"):
            return op.kind == "NHWC2NCHW"
        if "order" in op.arguments:
            return op.arguments["order"].s.upper() == b"NHWC"
    return False
