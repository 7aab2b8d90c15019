"""An Ultralytics checkpoint, loaded by that package and set up as its own export to ONNX is."""

import os
import shutil
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from edgetpu_pipeline.errors import InputError, ToolError
from edgetpu_pipeline.importers.pytorch.formats import ultralytics_export
from edgetpu_pipeline.importers.pytorch.loading.model import (
    Tensors,
    TorchModel,
    describe,
    make_examples,
    named_tensors,
)
from edgetpu_pipeline.importers.pytorch.loading.origins import Origins
from edgetpu_pipeline.recipe import Recipe

_DEFAULT_SIZE = 640


def load_ultralytics(recipe: Recipe) -> TorchModel:
    yolo = _read(recipe.model)
    network = yolo.model.float().eval().fuse()
    for module in network.modules():
        if hasattr(module, "export"):  # A head, which then returns its predictions alone.
            module.export, module.format, module.shape = True, "onnx", None

    def forward(inputs: Tensors) -> Tensors:
        outputs = named_tensors(network(inputs["images"]), "")
        return {f"output{place}": tensor for place, (_, tensor) in enumerate(outputs)}

    size = torch.tensor(yolo.overrides.get("imgsz") or _DEFAULT_SIZE).expand(2).tolist()
    declared = {"images": (1, network.yaml.get("channels", 3), *size)}
    examples = make_examples(declared, {}, recipe.source, resizable=True)
    metadata = {
        "author": "Ultralytics",
        "task": yolo.task,
        "names": yolo.names,
        "imgsz": [*examples["images"].shape[2:]],
    }
    return TorchModel(forward, examples, Origins.watching(network), {key: str(item) for key, item in metadata.items()})


def _read(checkpoint: Path) -> Any:
    if find_spec("ultralytics") is None:
        raise ToolError(
            f"{checkpoint} needs the ultralytics package, which this environment does not have.",
            f"Install it. {ultralytics_export(checkpoint)}",
        )
    with tempfile.TemporaryDirectory() as scratch:
        # No downloads, installs or usage reports, and the user's own settings stay as they are.
        os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": scratch}
        try:
            from ultralytics import YOLO

            # Under a plain name, since it takes some names as orders to fetch another file.
            return YOLO(shutil.copyfile(checkpoint, Path(scratch, "checkpoint.pt")))
        except Exception as error:
            raise InputError(
                f"Ultralytics cannot load {checkpoint}: {describe(error)}",
                f"Install the version that trained it. {ultralytics_export(checkpoint)}",
            ) from error
