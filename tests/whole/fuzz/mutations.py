"""Ways to damage a file. Each takes a `random.Random` and gives new bytes; most know the file's structure."""

import struct

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as tflite

INTEGERS = (0, 0, 1, 1, -1, -1, 2, -2, 3, 4, 5, 7, 9, 64, 127, 255, 256, 1 << 15, 1 << 20, 2**31 - 1, -(2**31))
REALS = (0.0, -1.0, 0.5, 1e-45, 1e-20, 1e9, 3e38, float("inf"), float("nan"))
_WORDS = (b"", b" ", b"\n", b"\r", b"\0", b"\xff", b"\x1b[", b"9" * 400, b"-1", b"1e999", b"{", b"}", b'"', b"\\", b":")


def in_bytes(random, content):
    damaged = bytearray(content)
    for _ in range(random.choice((1, 1, 2, 4, 16))):
        place = random.randrange(max(1, len(damaged) - 4))
        match random.randrange(8):
            case 0:
                del damaged[place : place + random.choice((1, 4, len(damaged)))]
            case 1:
                start = random.randrange(len(content))
                damaged[place : place + 16] = content[start : start + 16]
            case 2 | 3 | 4:
                damaged[place & ~3 : (place & ~3) + 4] = struct.pack("<i", random.choice(INTEGERS))
            case _:
                damaged[place : place + 1] = random.randbytes(1)
    return bytes(damaged)


def in_text(random, content):
    """Long repeats are what expose a pattern or a loop that takes quadratic time."""
    for _ in range(random.choice((1, 2, 4))):
        lines = content.splitlines(keepends=True) or [b""]
        place, start = random.randrange(len(content) + 1), random.randrange(len(content) + 1)
        match random.randrange(5):
            case 0:
                content = b"".join(random.choices(lines, k=min(len(lines), 200)))
            case 1:
                del lines[random.randrange(len(lines))]
                content = b"".join(lines)
            case 2:
                content = content[:place] + random.choice(_WORDS) + content[place + random.randrange(4) :]
            case 3:
                content = content[:place] + content[start : start + 60] + content[place:]
            case _:
                piece = content[place : place + random.randint(1, 12)] or b" "
                count = random.choice((10, 100, 100, 100, 60_000 // len(piece)))
                content = content[:place] + piece * count + random.choice(_WORDS) + content[place:]
        content = content[:200_000]
    return content


def in_tflite(random, content):
    """A sound flatbuffer that holds an unsound model."""
    model = tflite.ModelT.InitFromPackedBuf(content, 0)
    for _ in range(random.choice((1, 1, 2, 3))):
        if random.random() < 0.3 and model.operatorCodes:
            code = random.choice(model.operatorCodes)
            code.builtinCode, code.deprecatedBuiltinCode = random.randrange(170), 0
        else:
            table = random.choice(list(_tables(model)))
            name = random.choice(list(vars(table)) or ["none"])
            setattr(table, name, _other(random, getattr(table, name, None)))
    builder = flatbuffers.Builder()
    try:
        builder.Finish(model.Pack(builder), b"TFL3")
    except (TypeError, OverflowError, struct.error):  # The value does not fit its field.
        return in_tflite(random, content)
    return bytes(builder.Output())


def _tables(table):
    yield table
    for value in vars(table).values():
        for child in value if isinstance(value, list) else [value]:
            if hasattr(child, "Pack"):
                yield from _tables(child)


def _other(random, value):
    if isinstance(value, np.ndarray):
        numbers = REALS if value.dtype.kind == "f" else INTEGERS
        return np.array(_other_list(random, value.tolist(), lambda _: random.choice(numbers))).astype(value.dtype)
    if isinstance(value, list):
        return _other_list(random, list(value), lambda _: random.choice(value)) if value else None
    if isinstance(value, bytes):
        return random.choice((*_WORDS, value * 50))
    if isinstance(value, float):
        return random.choice(REALS)
    return random.choice(INTEGERS) if isinstance(value, int) else None


def _other_list(random, items, replacement):
    place = random.randrange(len(items) or 1)
    changed = [*items[:place], replacement(items[place] if items else None), *items[place + 1 :]]
    return random.choice((changed, changed, changed, items[:place], items[place + 1 :], items + changed, items[::-1]))


def in_protobuf(random, message, words):
    """A copy with a few fields changed. A text becomes another of the message's own, or one of `words`."""
    copy = type(message).FromString(message.SerializeToString())
    for _ in range(random.choice((1, 1, 2, 3))):
        if not (fields := list(_fields(copy))):
            break
        texts = [value for _, _, value in fields if isinstance(value, str | bytes) and len(value) < 40]
        owner, field, value = random.choice(fields)

        def other(_, field=field, texts=texts):
            if field.cpp_type == field.CPPTYPE_STRING:
                text = random.choice(random.choice((texts or words, words)))
                text = text.decode(errors="replace") if isinstance(text, bytes) else text
                return text.encode() if field.type == field.TYPE_BYTES else text
            return random.choice(REALS if field.cpp_type in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE) else INTEGERS)

        _change(random, owner, field, value, other)
    return copy


def _fields(message):
    for field, value in message.ListFields():
        yield message, field, value
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _fields(child)


def _change(random, owner, field, value, other):
    if field.is_repeated:
        items = list(value)
        changed = _other_list(random, items, (lambda _: random.choice(items)) if field.message_type else other)
        owner.ClearField(field.name)
        getattr(owner, field.name).extend(changed)
    elif field.message_type or field.enum_type or random.random() < 0.1:
        owner.ClearField(field.name)
    else:
        setattr(owner, field.name, other(value))
