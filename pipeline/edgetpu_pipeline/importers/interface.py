"""Settles a source's signature, inputs, outputs and shapes from what it declares and what the user asks."""

from collections.abc import Iterable, Mapping, Sequence

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support import limits

DEFAULT_SIGNATURE = "serving_default"
_IMAGE_CHANNELS = (1, 3)

Shape = tuple[int, ...]
# None stands for an open dimension, or as a whole for an unknown rank.
DeclaredShape = tuple[int | None, ...] | None


def declared_shape(sizes: Iterable[int | None]) -> DeclaredShape:
    return tuple(None if size is None or size < 0 else int(size) for size in sizes)


def choose_signature(available: Sequence[str], asked: str | None) -> str:
    if asked is None and len(available) == 1:
        return available[0]
    if (asked or DEFAULT_SIGNATURE) in available:
        return asked or DEFAULT_SIGNATURE
    if not available:
        raise InputError(f"The model has no signature {asked!r}, nor any other.", "Leave out --signature.")
    problem = f"has no signature {asked!r}" if asked else "has several signatures, and no default"
    raise InputError(f"The model {problem}.", f"Choose one with --signature: {_listed(sorted(available))}.")


def choose_outputs(available: Sequence[str], asked: Sequence[str]) -> tuple[str, ...]:
    _check_names("output", available, asked)
    return tuple(dict.fromkeys(asked or available))


def choose_inputs(available: Sequence[str], asked: Sequence[str]) -> tuple[str, ...]:
    """The inputs that were asked for, in that order, and then the others."""
    _check_names("input", available, asked)
    return tuple(dict.fromkeys((*asked, *available)))


def settle_shapes(
    declared: Mapping[str, DeclaredShape],
    asked: Mapping[str, Shape],
    size: Shape | None = None,
    *,
    resizable: bool = False,
) -> dict[str, Shape]:
    """A static shape for each input. Unless the model is `resizable`, only open sizes and the batch can be set.

    `size` is the height and width for each image in which they are open.
    """
    asked = dict(asked)
    if "" in asked:
        asked[_input_meant(declared)] = asked.pop("")
    _check_names("input", list(declared), list(asked))
    shapes = {}
    for name, shape in declared.items():
        if name not in asked:
            shapes[name] = _with_batch_of_one(name, _with_size(shape, size), named=len(declared) > 1)
        elif resizable or _fits(asked[name], shape):
            shapes[name] = asked[name]
        else:
            raise InputError(
                f"--input-shape gives {_text(asked[name])}, but the input {name!r} has the shape {_text(shape)}.",
                "Fill in the open dimensions (?) only. For another size, export the model again with that size.",
            )
        limits.check_shape(shapes[name], f"The input {name!r}")
    return shapes


def with_open_sides(shape: DeclaredShape) -> DeclaredShape:
    sides = _side_axes(shape)
    return shape and tuple(None if axis in sides else length for axis, length in enumerate(shape))


def _with_size(shape: DeclaredShape, size: Shape | None) -> DeclaredShape:
    sides = dict(zip(_side_axes(shape), size or (), strict=False))
    return shape and tuple(length or sides.get(axis) for axis, length in enumerate(shape))


def _side_axes(shape: DeclaredShape) -> tuple[int, ...]:
    """Where an image has its height and width."""
    if shape is None or len(shape) != 4:
        return ()
    return (1, 2) if shape[3] in _IMAGE_CHANNELS else (2, 3) if shape[1] in _IMAGE_CHANNELS else ()


def _input_meant(declared: Mapping[str, DeclaredShape]) -> str:
    """The input that a shape without a name is for: the only one, or the only one that needs a shape."""
    candidates = [name for name, shape in declared.items() if len(declared) == 1 or _is_open(shape)]
    if len(candidates) != 1:
        raise InputError(
            f"--input-shape names no input, and the model has several: {_listed(declared)}.",
            f"Write it as --input-shape {next(iter(declared))}=1,224,224,3, once for each input.",
        )
    return candidates[0]


def _is_open(shape: DeclaredShape) -> bool:
    return shape is None or None in shape[1:]


def _fits(asked: Shape, declared: DeclaredShape) -> bool:
    if declared is None:
        return True
    sizes = zip(asked[1:], declared[1:], strict=False)
    return len(asked) == len(declared) and all(fixed in (None, size) for size, fixed in sizes)


def _with_batch_of_one(name: str, shape: DeclaredShape, named: bool) -> Shape:
    if shape is None or _is_open(shape):
        example = (1, 224, 224, 3) if shape is None else (shape[0] or 1, *(size or 224 for size in shape[1:]))
        raise InputError(
            f"The input {name!r} has the open shape {_text(shape)}, and the Edge TPU needs fixed sizes.",
            f"Give the sizes that you will use, as in --input-shape {f'{name}=' if named else ''}{_text(example)}",
        )
    return tuple(size or 1 for size in shape)


def _check_names(role: str, available: Sequence[str], asked: Sequence[str]) -> None:
    for name in asked:
        if name not in available:
            raise InputError(f"The model has no {role} {name!r}.", f"Its {role}s are {_listed(available)}.")


def _text(shape: DeclaredShape) -> str:
    return "(unknown)" if shape is None else ",".join("?" if size is None else str(size) for size in shape)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
