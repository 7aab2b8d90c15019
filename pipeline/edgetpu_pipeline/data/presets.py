"""Named preprocessing conventions, and the checks of a stated mean and std."""

from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.recipe.data import InputSection
from edgetpu_pipeline.records.base import Notice

_MAX_SCALE_FACTOR = 0.02  # 1/255, 1/128 and 1/57 are factors. No data set's std is so small.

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


def check_pixel_units(section: InputSection) -> None:
    """Refuse a mean or std that was written for pixels from 0 to 1. The preset `raw` confirms that it was not."""
    mean, std = section.mean or (), section.std or ()
    small_mean = any(mean) and all(abs(value) < 1 for value in mean)
    small_std = bool(std) and max(std) < 1
    if section.preset == "raw" or not (small_mean or small_std):
        return
    right = {"mean": tuple(255 * value for value in mean) if small_mean else mean, "std": std}
    if small_std and max(std) < _MAX_SCALE_FACTOR:
        right["std"] = tuple(1 / value for value in std)
    elif max(std, default=0) <= 1 and (std or not section.preset):
        right["std"] = tuple(255 * value for value in std or (1,))
    raise InputError(
        f"The source would see (pixel - mean) / std with pixels from 0 to 255, and {_flags({'mean': mean, 'std': std})}"
        " does not suit that scale.",
        f"Pass {_flags(right)} instead. If you do mean these values, add --preset raw.",
    )


def overridden_preset_notices(section: InputSection) -> list[Notice]:
    if section.preset in (None, "raw"):
        return []
    preset, stated = {"bgr": False} | PRESETS[section.preset], stated_keys(section)
    if not (lost := [key for key, value in preset.items() if not _same(stated.get(key, value), value)]):
        return []
    changes = "; ".join(f"`{key}` is {_text(stated[key])}, not {_text(preset[key])}" for key in lost)
    message = f"Other settings override the preset {section.preset}: {changes}."
    return [Notice(code="preset_overridden", message=message, remedy="Leave out the preset, or those settings.")]


def _same(first: Any, second: Any) -> bool:
    """One value stands for the same value in each channel."""
    return first == second or (isinstance(first, tuple) and len({*first, *second}) == 1)


def _flags(values: dict[str, tuple[float, ...]]) -> str:
    return " ".join(f"--{key} {_text(numbers)}" for key, numbers in values.items() if numbers)


def _text(value: Any) -> str:
    return ",".join(f"{number:g}" for number in value) if isinstance(value, tuple) else str(value).lower()
