"""Finding the models, sharing them out, and what a merge refuses."""

import pytest

from edgetpu_pipeline.commands.regress.freshness import baseline_hashes, input_hashes
from edgetpu_pipeline.commands.regress.history import read_history
from edgetpu_pipeline.commands.regress.merge import merge
from edgetpu_pipeline.commands.regress.plan import Options, find_models, parse_shard, plan_digest, share_of
from edgetpu_pipeline.commands.regress.publish import publish
from edgetpu_pipeline.commands.regress.results import Run, Sources
from edgetpu_pipeline.errors import InputError
from tests.helpers.baselines import result
from tests.helpers.small_project import write_project


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("")
    return folder


def write_shard(out, shard, plan="same", name=None):
    run = Run(shard=parse_shard(shard), plan=plan, results=(result(name or f"model{shard[0]}"),))
    publish(run, out, out / "history.jsonl")


def test_models_are_found_nested_linked_or_without_their_recipe_but_not_hidden(tmp_path):
    folder = touch(tmp_path / "models", "b/recipe.toml", "a/x/recipe.toml", "lost/baseline.json", ".old/recipe.toml")
    (folder / "linked").symlink_to(touch(tmp_path / "elsewhere", "recipe.toml"))
    (folder / "a" / "loop").symlink_to(folder)
    assert [model.name for model in find_models(folder)] == ["a/x", "b", "linked", "lost"]
    assert [model.name for model in find_models(folder / "b")] == ["b"]


@pytest.mark.parametrize(("name", "message"), [("models", "There is no folder"), (".", r"There is no recipe\.toml")])
def test_a_folder_without_models_is_an_error(tmp_path, name, message):
    with pytest.raises(InputError, match=f"{message}.*--folder"):
        find_models(tmp_path / name)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_each_model_is_in_exactly_one_shard(count):
    shares = [share_of("abcde", parse_shard(f"{index}/{count}")) for index in range(1, count + 1)]
    assert sorted("".join(shares)) == list("abcde")


def test_the_plan_follows_the_recipes_and_not_their_place(tmp_path):
    here, there = (touch(tmp_path / name, "a/recipe.toml") for name in ("here", "there"))
    assert plan_digest(find_models(here)) == plan_digest(find_models(there))
    (there / "a" / "recipe.toml").write_text("task = 'other'")
    assert plan_digest(find_models(here)) != plan_digest(find_models(there))


@pytest.mark.parametrize(
    ("flags", "merging"),
    [
        *(({"shard": text}, False) for text in ("0/2", "3/2", "1", "1/0", "one/two", "1/" + "9" * 5000)),
        ({"drop_unmeasured": True}, False),
        ({"update_baseline": True}, True),
    ],
)
def test_flags_that_make_no_sense_are_refused(flags, merging):
    with pytest.raises(InputError, match=next(iter(flags)).replace("_", "-")):
        Options.from_flags(flags, merging)


@pytest.mark.parametrize(
    ("shards", "message"),
    [
        ([("1/3",), ("3/3",)], "Shard 2/3 is missing"),
        ([("1/2",), ("1/2",), ("2/2",)], "Shard 1/2 is there more than once"),
        ([("1/2",), ("2/3",)], "not from one run"),
        ([("1/2",), ("2/2", "other recipes")], "not from one run"),
        ([("1/1", "same", "../../outside")], "does not hold a shard's results"),
        ([], "no shards' results"),
    ],
)
def test_a_merge_refuses_anything_but_one_of_each_shard(tmp_path, shards, message):
    for number, shard in enumerate(shards):
        write_shard(tmp_path / "shards" / str(number), *shard)
    with pytest.raises(InputError, match=message):
        merge([tmp_path / "shards"], Options(out=tmp_path / "merged"))


def test_merging_twice_records_each_model_once(tmp_path):
    write_shard(tmp_path, "1/2")
    write_shard(tmp_path, "2/2")
    for _ in range(2):
        merge([tmp_path], Options(out=tmp_path))
    assert [entry.model for entry in read_history(tmp_path / "history.jsonl").entries] == ["model1", "model2"]


@pytest.mark.parametrize("file", ["colours.tflite", "calibration/000.png", "evaluation/labels.csv", "baseline.json"])
def test_a_merge_refuses_a_shard_whose_inputs_have_changed(tmp_path, file):
    (folder := tmp_path / "models" / "model1").mkdir(parents=True)
    models = find_models(write_project(folder).parent)
    sources = Sources(folders=(str(folder.parent),), inputs=input_hashes(models), baselines=baseline_hashes(models))
    run = Run(shard=parse_shard("1/1"), plan=plan_digest(models), results=(result("model1"),), sources=sources)
    publish(run, tmp_path / "shard", tmp_path / "history.jsonl")
    assert merge([tmp_path / "shard"], Options(out=tmp_path / "merged")).exit_code == 0
    with (folder / file).open("ab") as edited:
        edited.write(b"\n")
    with pytest.raises(InputError, match=r"out of date.*model1"):
        merge([tmp_path / "shard"], Options(out=tmp_path / "merged"))


@pytest.mark.parametrize(
    ("samples", "file"),
    [
        ("set/data.yaml", "set/images/val/a.png"),
        ("set/data.yaml", "set/labels/val/a.txt"),
        ("set/data.yaml", "set/data.yaml"),
        ("set/val.txt", "set/images/val/a.png"),
        ("set/images/val", "set/labels/val/a.txt"),
        ("set/images/val", "set/classes.txt"),
        ("set/images/val", "set/val_labels.csv"),
        (".", "calibration/000.png"),
    ],
)
def test_the_hash_follows_the_files_that_the_samples_lead_to_and_no_others(tmp_path, samples, file):
    folder = touch(write_project(tmp_path), "set/images/val/a.png", "set/labels/val/a.txt", file)
    (folder / "set/data.yaml").write_text("val: images/val\n")
    (folder / "set/val.txt").write_text("images/val/a.png\n")
    (folder / "recipe.toml").write_text(f'model = "colours.tflite"\n[data]\ncalibration = "{samples}"')
    before = input_hashes(models := find_models(folder))
    touch(folder, "baseline.json", "build/report.json")
    assert input_hashes(models) == before
    with (folder / file).open("a") as edited:
        edited.write("# edited")
    after = input_hashes(models)
    assert after.keys() == before.keys() and after != before


def test_without_the_recipes_a_merge_compares_the_shards_with_one_another(tmp_path):
    for index in "12":
        sources = Sources(folders=(str(tmp_path / "gone"),), inputs={"model1": index, "model2": "same"}, baselines={})
        run = Run(shard=parse_shard(f"{index}/2"), plan="same", results=(result(f"model{index}"),), sources=sources)
        publish(run, tmp_path / index, tmp_path / "history.jsonl")
    with pytest.raises(InputError, match="samples of model1 differ"):
        merge([tmp_path], Options(out=tmp_path / "merged"))
