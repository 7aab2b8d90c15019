"""Finds a Caffe2 model's two nets by their names. Nothing is opened."""

import re
from pathlib import Path

from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.support.wording import listed

SHAPES_FILE = "value_info.json"  # Caffe2's model zoo gives the inputs' shapes in it.

_SUFFIXES = (".pb", ".pbtxt", ".prototxt")  # Where a net is there in several forms, the first of these is read.
_INIT = re.compile(r"(?<![a-z])(init(_?net)?|exec_net)(?![a-z])")
_PREDICT = re.compile(r"(?<![a-z])((predict|pred|deploy)(_?net)?|run_net)(?![a-z])")
_SURELY_CAFFE2 = re.compile(r"(predict|init)_net")


def find_nets(path: Path) -> tuple[Path, Path] | None:
    """The predict_net and the init_net, given their folder or either of them. None if it is no Caffe2 model."""
    is_folder = path.is_dir()
    if not is_folder and not _may_be_a_net(path):
        return None
    files = _candidates(path) if is_folder else _candidates(path.parent) | {path.stem.lower(): path}
    pairs = [(files[predict], files[init]) for predict, init in _pairs(list(files))]
    pairs = [pair for pair in pairs if is_folder or path in pair]
    if len(pairs) > 1:
        raise InputError(
            f"{path} could stand for several Caffe2 models: {listed(predict.name for predict, _ in pairs)}.",
            f"Give the one that you mean, as in --model {pairs[0][0]}.",
        )
    if pairs:
        return pairs[0]
    for file in files.values() if is_folder else [path]:
        if _SURELY_CAFFE2.search(file.stem.lower()):
            partner = "predict_net" if _INIT.search(file.stem.lower()) else "init_net"
            raise InputError(
                f"{file} is half of a Caffe2 model: its {partner} is not beside it.",
                "Put both nets in one folder, as predict_net.pb and init_net.pb.",
            )
    return None


def caffe2_files(path: Path) -> tuple[Path, ...]:
    """Every file that reading the model may open."""
    nets = find_nets(path) or ()
    return (*nets, *(file for net in nets[:1] if (file := net.with_name(SHAPES_FILE)).is_file()))


def _may_be_a_net(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES and not file.name.startswith(".") and file.is_file()


def _candidates(folder: Path) -> dict[str, Path]:
    """By stem, each in its preferred form."""
    found: dict[str, Path] = {}
    files = filter(_may_be_a_net, folder.glob("*"))
    for file in sorted(files, key=lambda file: (_SUFFIXES.index(file.suffix.lower()), file.name)):
        found.setdefault(file.stem.lower(), file)
    return found


def _pairs(stems: list[str]) -> list[tuple[str, str]]:
    """Partners differ only in their role: `a_predict_net` and `a_init_net`, or `model` and `model_init`."""
    inits = [stem for stem in stems if _INIT.search(stem)]
    others = [stem for stem in stems if stem not in inits]
    pairs = [(other, init) for other in others for init in inits if _family(other) == _family(init)]
    predicts = [stem for stem in others if _PREDICT.search(stem)]
    if not pairs and len(predicts) == len(inits) == 1:
        return [(predicts[0], inits[0])]
    return pairs


def _family(stem: str) -> str:
    return re.sub(r"[\W_]+", "", _PREDICT.sub("", _INIT.sub("", stem)))
