"""Reads what a Keras file says about itself, without Keras: who wrote it, and whether loading it would run code."""

import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.importers.checks import WITHOUT_STATE
from edgetpu_pipeline.importers.keras_code import KNOWN_PACKAGES, code_in
from edgetpu_pipeline.importers.source import Format
from edgetpu_pipeline.importers.wrong_format import damaged
from edgetpu_pipeline.recipe.source import SourceSection
from edgetpu_pipeline.support import limits

_EXPORT_INSTEAD = "Or export a SavedModel where the model was trained, which seldom needs any code."


@dataclass(frozen=True)
class KerasFile:
    is_keras_3: bool
    config: dict[str, Any]

    def objects(self) -> Iterator[dict[str, Any]]:
        """The model and each layer, initializer and function in it. How it was compiled is left out."""
        pending: list[Any] = [{**self.config, "compile_config": None}]
        while pending:
            item = pending.pop()
            if isinstance(item, dict) and isinstance(item.get("class_name"), str):
                yield item
            if isinstance(item, dict | list):
                pending.extend(reversed(item.values() if isinstance(item, dict) else item))

    def class_names(self) -> set[str]:
        return {item["class_name"].rpartition(">")[2] for item in self.objects()}


def read_keras_file(path: Path, format: Format) -> KerasFile:
    try:
        version, config = _read_hdf5(path) if format == "h5" else _read_archive(path)
        text = config.decode() if isinstance(config, bytes) else config
        return KerasFile(not version.startswith(("1.", "2.")), dict(limits.parse_nested(json.loads, text, path)))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise damaged(path, "an HDF5 file" if format == "h5" else "a .keras file") from error


def check_code_is_allowed(path: Path, file: KerasFile, options: SourceSection) -> None:
    """Keras runs the bytecode of Lambda layers, imports the modules that a file names, and calls its functions."""
    if options.trust_code:
        return
    for item in file.objects():
        if code := code_in(item):
            raise InputError(
                f"Loading {path} would run code that it stores or names: {code}.",
                f"If you trust the file, add --trust-code. {_EXPORT_INSTEAD}",
            )
        if _is_custom(item) and not options.custom_objects:
            raise missing_definition(path, _name(item) if item["class_name"] == "function" else item["class_name"])


def check_is_defined(path: Path, file: KerasFile, look_up: Callable[[str], object]) -> None:
    """For an object that `look_up` does not find among the user's own, Keras imports the module that the file names."""
    for item in filter(_is_custom, file.objects()):
        name = str(item.get("config") if item["class_name"] == "function" else _registered_name(item))
        if look_up(name) is None:
            raise InputError(
                f"{path} uses {name!r} from the module {item['module']}, and --custom-objects does not provide it.",
                "Define or import it in that file. If you trust the model to import modules, add --trust-code.",
            )


def check_is_stateless(file: KerasFile) -> None:
    for item in file.objects():
        if isinstance(item.get("config"), dict) and item["config"].get("stateful"):
            raise InputError(
                f"The {item['class_name']} layer {_name(item)!r} is stateful: it writes to variables as it runs, "
                "which the Coral's runtime cannot do.",
                WITHOUT_STATE,
            )


def missing_definition(path: Path, name: str) -> InputError:
    return InputError(
        f"{path} uses {name!r}, a custom layer or function whose code is not in the file.",
        f"Give the Python file that defines it as --custom-objects FILE.py; it will be run. {_EXPORT_INSTEAD}",
    )


def _is_custom(item: dict[str, Any]) -> bool:
    package = str(item.get("module") or "keras").partition(".")[0]
    is_named_function = package == "builtins" and item["class_name"] == "function"
    return package not in KNOWN_PACKAGES and not is_named_function


def _registered_name(item: dict[str, Any]) -> object:
    return item.get("registered_name", item["class_name"])


def _name(item: dict[str, Any]) -> str:
    config = item.get("config")
    return str(config.get("name") if isinstance(config, dict) else config)


def _read_hdf5(path: Path) -> tuple[str, str | bytes]:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        # A tiny file can claim huge data sets.
        file.visititems(lambda name, item: limits.check_shape(getattr(item, "shape", None) or (), f"{name} in {path}"))
        if "model_config" in file.attrs:
            version = file.attrs.get("keras_version", "2.")
            return version.decode() if isinstance(version, bytes) else str(version), file.attrs["model_config"]
        has_weights = "layer_names" in file.attrs or any(group in file for group in ("layers", "vars", "model_weights"))
    if has_weights:
        raise InputError(
            f"{path} holds weights only, without the model that they belong to.",
            'Build the model in your own code, call load_weights, and then model.save("model.keras").',
        )
    raise InputError(f"{path} is an HDF5 file with no Keras model in it.", "Give a file that model.save wrote.")


def _read_archive(path: Path) -> tuple[str, str | bytes]:
    root = path if path.is_dir() else zipfile.Path(path)
    metadata = json.loads((root / "metadata.json").read_bytes())
    return str(metadata["keras_version"]), (root / "config.json").read_bytes()
