"""A timm or Hugging Face model folder, loaded offline by its own library, with its preprocessing and class names."""

import importlib
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from edgetpu_pipeline.errors import InputError, PipelineError, ToolError
from edgetpu_pipeline.importers.pytorch.loading.model import Tensors, TorchModel, describe, make_examples
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins
from edgetpu_pipeline.importers.source import CLASS_NAMES_KEY, PREPROCESS_KEY
from edgetpu_pipeline.recipe import Recipe
from edgetpu_pipeline.support.wording import few

_INTERPOLATIONS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic", 4: "area"}  # By Pillow's numbers.
_PROBE_SIDE = 512
_SHARE_SLACK = 0.01
_OWN_FUNCTION = "Or load it in a function of your own, and give that as --model file.py:function."


def load_timm(recipe: Recipe) -> TorchModel:
    timm = _library("timm", recipe.model)
    with _loading(recipe.model, "timm"):
        network = timm.create_model(f"local-dir:{recipe.model}", pretrained=True).float().eval()
        config = timm.data.resolve_model_data_config(network)
        names = _timm_class_names(timm, network)
    preprocess = {
        "mean": 255 * np.array(config["mean"]),
        "std": 255 * np.array(config["std"]),
        "interpolation": config["interpolation"] if config["interpolation"] in _INTERPOLATIONS.values() else "bilinear",
    }
    if config["crop_mode"] == "center":
        side = config["input_size"][-1]  # timm resizes to a whole number of pixels, and then crops.
        preprocess |= {"resize": "crop", "crop_share": round(side / max(side, int(side / config["crop_pct"])), 4)}
    examples = make_examples({"x": (1, *config["input_size"])}, {}, recipe.source, resizable=True)
    return _described(
        TorchModel(lambda inputs: network(inputs["x"]), examples, Origins.watching(network)), preprocess, names
    )


def load_transformers(recipe: Recipe) -> TorchModel:
    folder, transformers = recipe.model, _library("transformers", recipe.model)
    offline = {"local_files_only": True, "trust_remote_code": False}
    with _loading(folder, "transformers"):
        config = transformers.AutoConfig.from_pretrained(folder, **offline)
        kind = getattr(transformers, config.architectures[0]) if config.architectures else transformers.AutoModel
        network, loaded = kind.from_pretrained(folder, output_loading_info=True, attn_implementation="eager", **offline)
        _check_image_model(folder, network, loaded["missing_keys"])
        shape, preprocess = _measured(_image_processor(transformers, folder, offline))
    network.float().eval()

    def forward(inputs: Tensors) -> Any:
        return network(**inputs, return_dict=True)

    examples = make_examples({"pixel_values": shape}, {}, recipe.source, resizable=True)
    names = [config.id2label[number] for number in sorted(config.id2label or ())]
    are_made_up = all(str(name).startswith("LABEL_") for name in names)
    return _described(
        TorchModel(forward, examples, Origins.watching(network)), preprocess, () if are_made_up else names
    )


def _library(name: str, folder: Path) -> Any:
    os.environ["HF_HUB_OFFLINE"] = "1"
    try:
        return importlib.import_module(name)
    except Exception as error:
        raise ToolError(
            f"{folder} needs the {name} package, which cannot be imported here. {describe(error)}",
            f"Run: pip install {name} torchvision. The torchvision release has to match torch {torch.__version__}.",
        ) from error


@contextmanager
def _loading(folder: Path, library: str) -> Iterator[None]:
    try:
        yield
    except PipelineError:
        raise
    except Exception as error:
        raise InputError(
            f"{library} cannot load {folder}: {describe(error)}",
            f"Download the whole folder again, or upgrade {library}. {_OWN_FUNCTION}",
        ) from error


def _described(model: TorchModel, preprocess: dict[str, Any], names: Sequence[str]) -> TorchModel:
    keys = {
        key: ",".join(f"{round(number, 3) + 0:g}" for number in value) if isinstance(value, np.ndarray) else str(value)
        for key, value in preprocess.items()
    }
    return replace(model, metadata={PREPROCESS_KEY: json.dumps(keys), CLASS_NAMES_KEY: json.dumps([*map(str, names)])})


def _timm_class_names(timm: Any, network: Any) -> Sequence[str]:
    """A folder that names no classes is ImageNet's, unless its head was replaced, as timm's own scripts assume."""
    if names := network.pretrained_cfg.get("label_names"):
        return list(names.values()) if isinstance(names, dict) else names
    if not (subset := timm.data.infer_imagenet_subset(network)):
        return ()
    imagenet = timm.data.ImageNetInfo(subset)
    return [f"{name} {imagenet.label_name_to_description(name, detailed=False)}" for name in imagenet.label_names()]


def _check_image_model(folder: Path, network: Any, missing: Sequence[str]) -> None:
    if network.main_input_name != "pixel_values":
        raise InputError(
            f"{folder} takes {network.main_input_name}, and only folders of image models can be read.",
            f"Export it to ONNX. {_OWN_FUNCTION}",
        )
    if random := sorted(name for name in missing if not name.endswith("num_batches_tracked")):
        raise InputError(
            f"{folder} lacks weights that {type(network).__name__} needs, which would be random: {few(random)}.",
            "Save the trained model again with save_pretrained.",
        )


def _image_processor(transformers: Any, folder: Path, offline: dict[str, bool]) -> Any:
    if not any(folder.glob("*processor_config.json")):
        return None
    return transformers.AutoImageProcessor.from_pretrained(folder, **offline)


def _measured(processor: Any) -> tuple[tuple[int, ...] | None, dict[str, Any]]:
    """Find a processor's input shape and recipe keys by running it, since each class reads its settings its own way."""
    if processor is None:
        return None, {}

    def run(pixels: np.ndarray) -> np.ndarray:
        return (
            processor(Image.fromarray(pixels.astype(np.uint8)), return_tensors="pt")["pixel_values"][0].double().numpy()
        )

    black, white, red = (run(np.full((_PROBE_SIDE, _PROBE_SIDE, 3), colour)) for colour in (0, 255, (255, 0, 0)))
    low, high, tinted = (np.median(values, axis=(1, 2)) for values in (black, white, red))
    std = 255 / (high - low)
    keys: dict[str, Any] = {"mean": -low * std, "std": std}
    keys["interpolation"] = _INTERPOLATIONS.get(getattr(processor, "resample", 2), "bilinear")
    if np.argmax((tinted - low) * std) == 2:
        keys["bgr"] = True
    # Grey ramps along each side of a wide picture show how much of that side is kept.
    down, across = np.meshgrid(np.linspace(0, 255, _PROBE_SIDE), np.linspace(0, 255, 2 * _PROBE_SIDE), indexing="ij")
    dither = np.random.default_rng(0).random(down.shape)  # Rounding to bytes would bend the ramps.
    rows, columns = (run((ramp + dither)[..., np.newaxis].repeat(3, 2))[0] * std[0] for ramp in (down, across))
    height_share, width_share = _share_kept(rows.mean(axis=1)), _share_kept(columns.mean(axis=0))
    if width_share < height_share - _SHARE_SLACK:
        keys |= {"resize": "crop", "crop_share": height_share if height_share < 1 - _SHARE_SLACK else 1}
    return (1, *black.shape), keys


def _share_kept(levels: np.ndarray) -> float:
    slope = np.polyfit(np.arange(len(levels)), levels, 1)[0]
    return round(float(slope * len(levels) / 255 * (_PROBE_SIDE - 1) / _PROBE_SIDE), 3)
