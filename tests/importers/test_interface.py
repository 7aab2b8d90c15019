import pytest

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.interface import choose_inputs, choose_outputs, choose_signature, settle_shapes

OPEN, FIXED = (None, None, None, 3), (None, 4)


@pytest.mark.parametrize(
    ("declared", "asked", "settled"),
    [
        ({"x": FIXED}, {}, {"x": (1, 4)}),
        ({"x": (8, 4)}, {}, {"x": (8, 4)}),
        ({"x": (8, 4)}, {"": (1, 4)}, {"x": (1, 4)}),
        ({"x": None}, {"x": (1, 5, 5)}, {"x": (1, 5, 5)}),
        ({"a": FIXED, "z": OPEN}, {"": (1, 6, 7, 3)}, {"a": (1, 4), "z": (1, 6, 7, 3)}),
    ],
)
def test_shapes_are_settled(declared, asked, settled):
    assert settle_shapes(declared, asked) == settled


@pytest.mark.parametrize(
    ("declared", "asked", "words"),
    [
        ({"x": OPEN}, {}, r"\?,\?,\?,3.*--input-shape 1,224,224,3"),
        ({"a": FIXED, "z": OPEN}, {}, "--input-shape z=1,224,224,3"),
        ({"x": None}, {}, "--input-shape"),
        ({"x": OPEN}, {"": (1, 3, 224, 224)}, r"has the shape \?,\?,\?,3"),
        ({"x": OPEN}, {"": (224, 224, 3)}, "has the shape"),
        ({"x": OPEN}, {"y": (1, 8, 8, 3)}, "no input 'y'.*'x'"),
        ({"a": OPEN, "z": OPEN}, {"": (1, 8, 8, 3)}, "names no input"),
    ],
)
def test_shapes_that_cannot_be_settled_say_what_to_give(declared, asked, words):
    with pytest.raises(InputError, match=words):
        settle_shapes(declared, asked)


def test_the_signature_is_the_one_asked_for_or_the_default_or_the_only_one():
    assert choose_signature(["serve", "serving_default"], "serve") == "serve"
    assert choose_signature(["serve", "serving_default"], None) == "serving_default"
    assert choose_signature(["predict"], None) == "predict"
    for asked in (None, "detect"):
        with pytest.raises(InputError, match="'decode', 'encode'"):
            choose_signature(["encode", "decode"], asked)


def test_outputs_can_be_left_out_but_inputs_only_reordered():
    assert choose_outputs(["a", "b", "c"], ["c", "a"]) == ("c", "a")
    assert choose_inputs(["a", "b", "c"], ["c"]) == ("c", "a", "b")
