"""Named preprocessing conventions."""

from typing import Any

from edgetpu_pipeline.recipe.data import InputSection

_SYMMETRIC = {"mean": (127.5,), "std": (127.5,)}
_IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}

PRESETS: dict[str, dict[str, Any]] = {
    "raw": {"mean": (0.0,), "std": (1.0,)},
    "unit": {"mean": (0.0,), "std": (255.0,)},
    "mobilenet": _SYMMETRIC,
    "inception": _SYMMETRIC,
    "efficientnet-lite": {"mean": (127.0,), "std": (128.0,)},
    "imagenet": _IMAGENET,
    "torchvision": {**_IMAGENET, "resize": "crop", "crop_share": 0.875},
    "caffe": {"mean": (103.939, 116.779, 123.68), "std": (1.0,), "bgr": True},
    "yolo": {"mean": (0.0,), "std": (255.0,), "resize": "letterbox"},
}


def stated_keys(section: InputSection) -> dict[str, Any]:
    """Return what a section says, itself or through its preset."""
    own = section.model_dump(exclude_none=True, exclude={"preset", "inputs"})
    return PRESETS.get(section.preset or "", {}) | own
