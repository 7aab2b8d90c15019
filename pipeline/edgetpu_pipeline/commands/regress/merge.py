"""Joins the shards of a run into what one whole run would have written."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pydantic import ValidationError

from edgetpu_pipeline.commands.regress import history
from edgetpu_pipeline.commands.regress.freshness import baseline_hashes, input_hashes
from edgetpu_pipeline.commands.regress.plan import Options, build_folder, find_models, plan_digest
from edgetpu_pipeline.commands.regress.publish import SHARD_FILES, clear, publish
from edgetpu_pipeline.commands.regress.results import ModelResult, Run, Shard
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.stages.publish import remove_build
from edgetpu_pipeline.support.files import read_bytes
from edgetpu_pipeline.support.wording import listed


class _Part(NamedTuple):
    file: Path
    shard: Shard
    run: Run


def merge(places: Sequence[Path], options: Options) -> Run:
    """`places` are shards' result files, or folders with such files anywhere inside."""
    clear(options.out, None)
    parts = [_load(file) for file in sorted({file.resolve() for place in places for file in _shard_files(place)})]
    _check_complete(parts)
    _check_current(parts)
    results = [_with_build(result, part.file.parent, options.out) for part in parts for result in part.run.results]
    run = Run(plan=parts[0].run.plan, results=tuple(sorted(results, key=lambda result: result.name)))
    # Shards that shared this history have written their lines already, as has an earlier merge.
    recorded = {(entry.model, entry.time) for entry in history.read_history(options.history_file).entries}
    history.append(options.history_file, (r for r in run.results if (r.name, r.time) not in recorded))
    publish(run, options.out, options.history_file)
    return run


def _shard_files(place: Path) -> list[Path]:
    files = [place] if place.is_file() else list(place.rglob(SHARD_FILES))
    if not files:
        raise InputError(f"There are no shards' results in {place}.", "Give --merge the --out folder of a --shard run.")
    return files


def _load(file: Path) -> _Part:
    unusable = InputError(f"{file} does not hold a shard's results.", "Run that shard again, with this release.")
    try:
        run = Run.model_validate_json(read_bytes(file))
    except ValidationError as error:
        raise unusable from error
    names = [PurePosixPath(result.name) for result in run.results]
    if run.shard is None or any(name.is_absolute() or ".." in name.parts for name in names):
        raise unusable
    return _Part(file, run.shard, run)


def _check_complete(parts: Sequence[_Part]) -> None:
    first = parts[0]
    for part in parts:
        if (part.shard.count, part.run.plan) != (first.shard.count, first.run.plan):
            raise InputError(
                f"{first.file} and {part.file} are not from one run: the recipes or the number of shards differ.",
                "Delete the older run's files, or run all shards again.",
            )
    seen = Counter(part.shard.index for part in parts)
    if repeated := [part for part in parts if seen[part.shard.index] > 1]:
        files = listed(str(part.file) for part in repeated if part.shard == repeated[0].shard)
        raise InputError(f"Shard {repeated[0].shard} is there more than once: {files}.", "Keep one of them.")
    if missing := [f"{i}/{first.shard.count}" for i in range(1, first.shard.count + 1) if i not in seen]:
        which = f"Shard {missing[0]} is" if len(missing) == 1 else f"Shards {listed(missing)} are"
        raise InputError(f"{which} missing, so some models were not checked.", "Run what is missing, and merge again.")


def _check_current(parts: Sequence[_Part]) -> None:
    """The shards saw the same files as one another, and as this machine does, if it has the recipes."""
    known = [(part, part.run.sources) for part in parts if part.run.sources]
    if not known:
        return
    if older := [part for part in parts if not part.run.sources]:
        raise InputError(f"{older[0].file} does not say what it was built from.", "Run that shard again.")
    if folder := next((Path(name) for _, seen in known for name in seen.folders if Path(name).is_dir()), None):
        models = find_models(folder)
        if plan_digest(models) != parts[0].run.plan:
            raise InputError(f"The recipes in {folder} have changed since the shards ran.", "Run all shards again.")
        inputs, baselines = input_hashes(models), baseline_hashes(models)
        for part, seen in known:
            if name := _changed(part, seen.inputs, inputs) or _changed(part, seen.baselines, baselines):
                cause = f"{part.file} is out of date: the model, samples or baseline of {name} have changed since."
                raise InputError(cause, f"Run shard {part.shard} again.")
    for part, seen in known:  # This machine may lack a model's files, or the packages that read them.
        for other, seen_there in known:
            if name := _changed(part, seen.inputs, seen_there.inputs):
                cause = f"{part.file} and {other.file} are not from one run: the model or samples of {name} differ."
                raise InputError(cause, "Run the older shard again.")


def _changed(part: _Part, then: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    names = (result.name for result in part.run.results)
    return next((name for name in names if name in then and name in now and then[name] != now[name]), None)


def _with_build(result: ModelResult, shard_out: Path, out: Path) -> ModelResult:
    """Bring a model's build along, so that the index's link to it holds."""
    source, target = build_folder(shard_out, result.name), build_folder(out, result.name)
    if not (result.has_report and source.is_dir()):
        return result.model_copy(update={"has_report": False})
    if source.resolve() != target.resolve():
        remove_build(target)  # An earlier merge's files must not pass for this run's.
        shutil.copytree(source, target, dirs_exist_ok=True)
    return result
