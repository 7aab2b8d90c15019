"""Models that keep a state, judged in a closed loop."""

import numpy as np
import pytest

from edgetpu_pipeline.commands.deploy import benchmark
from edgetpu_pipeline.commands.evaluate import score_file
from edgetpu_pipeline.data.dataset import open_dataset
from edgetpu_pipeline.data.state import find_state
from edgetpu_pipeline.data.streams import in_order
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.graph import Builder, Tensor, load_graph
from edgetpu_pipeline.graph.interpreter import Interpreter
from tests.helpers import front_models as models
from tests.helpers.tiny_builds import imported


def streamed(graph, frames):
    run, state = Interpreter(graph), [np.zeros(x.shape, "f") for x in graph.inputs[1:]]
    for frame in frames:
        y, *state = run([frame[None], *state])
        yield y, state


@pytest.mark.parametrize("packed", [True, False])
def test_a_stream_stays_close_to_the_source_and_is_reported_as_it_runs(packed, tmp_path):
    graph, arrays = case = models.lstm(packed)
    report = models.build(tmp_path, case)
    assert report.passed and not report.mapping.cpu_op_indices
    assert report.interface.state == (((1, 1),) if packed else ((1, 1), (2, 2)))
    assert "front-state-bound" in [rewrite.name for rewrite in report.rewrites]
    model, frames = imported(tmp_path / "build").Model(tmp_path / "build", device="cpu"), arrays["x"][-60:]
    wanted, given = [y for y, _ in streamed(graph, frames)], [model(frame[None]).outputs["y"] for frame in frames]
    assert models.centred_db(wanted, given) > 20
    (output,) = report.accuracy.outputs
    sqnrs = [
        models.centred_db(wanted, given),
        10 * np.log10(np.square(wanted).sum() / np.square(np.subtract(given, wanted)).sum()),
    ]
    assert min(abs(output.sqnr.value - sqnr) for sqnr in sqnrs) < 0.1
    if packed:
        recipe = models.recipe_for(tmp_path, case, **{"board.device": "cpu", "board.runs": 3})
        score = score_file(tmp_path / "build" / "small_quant.tflite", None, {"model": recipe.model})
        assert score.accuracy.outputs[0].sqnr == output.sqnr
        device = benchmark(recipe, report).device
        assert device.passed and device.accuracy.outputs[0].sqnr.value == pytest.approx(output.sqnr.value, abs=1.5)


def test_samples_hold_the_sources_own_state_which_starts_anew_with_each_file(tmp_path):
    graph, arrays = models.lstm()
    (tmp_path / "takes").mkdir()
    for name, frames in ("a", arrays["x"][:10]), ("b", arrays["x"][10:30]):
        np.savez(tmp_path / "takes" / name, x=frames, a=np.ones((len(frames), 2, 8)))
    recipe = models.recipe_for(tmp_path, (graph, arrays), **{"data.calibration": tmp_path / "takes"})
    dataset = open_dataset(recipe, graph, tmp_path / "scratch")
    assert [sample.name for sample in dataset.evaluation] == [f"b.npz[{at}]" for at in range(14, 20)]
    states = [sample.arrays[1] for sample in in_order(dataset.calibration)]
    assert not (states[0].any() or states[10].any())
    np.testing.assert_allclose(states[11:], [state[0] for _, state in streamed(graph, arrays["x"][10:23])], atol=1e-5)


def two_inputs(make, names=("x", "other", "y", "z")):
    b, x, other = Builder("net"), Tensor(names[0], (1, 2)), Tensor(names[1], (1, 4))
    y = b.dense(b.concat([x, other], 1), np.ones((3, 6)), out=Tensor(names[2], (1, 3)))
    z = make(b, x, other)
    graph = b.graph([x, other], [y, z])
    return graph.substitute({z: z.but(name=names[3])})


def mixed(b, x, other):
    return b.dense(other, np.ones((4, 4)))


@pytest.mark.parametrize(
    ("graph", "state"),
    [
        (two_inputs(lambda b, x, other: b.slice(b.concat([other, x], 1), 1, 2, 6)), ((1, 1),)),
        (two_inputs(lambda b, x, other: b.concat([b.slice(other, 1, 2, 4), x], 1)), ((1, 1),)),
        (two_inputs(mixed, ("x", "state", "y", "stateN")), ((1, 1),)),
        (two_inputs(mixed, ("x", "h0", "y", "hn")), ((1, 1),)),
        (two_inputs(mixed), ()),
        (two_inputs(mixed, ("x", "mask_in", "y", "mask_out")), ()),
        (two_inputs(lambda b, x, other: b.binary("MUL", other, b.unary("LOGISTIC", mixed(b, x, other)))), ()),
    ],
)
def test_a_state_is_found_only_where_it_is_plain(graph, state):
    assert find_state(graph, ())[0] == state
    assert find_state(graph, ["none"])[0] == ()


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (["a"], "--state is 'a'"),
        (["next=a"], "no input of the model"),
        (["a=b"], "no output of the model"),
        (["a=y"], "has the shape"),
        (["a=next", "a=next"], "twice"),
        (["a=next", "x=y"], "no input for the samples"),
    ],
)
def test_a_wrong_pair_is_refused(stated, message):
    with pytest.raises(InputError, match=message):
        find_state(models.lstm()[0], stated)


def test_a_term_that_saturates_a_gate_does_not_coarsen_it(tmp_path):
    graph, arrays = models.lstm()
    steep = {
        op: [op.with_input(1, op.input(1).but(data=op.input(1).values * 40))] for op in graph.consumers(graph.inputs[0])
    }
    report = models.build(tmp_path, (graph.splice(steep), arrays))
    assert "gate-ranges" in [rewrite.name for rewrite in report.rewrites]
    body = load_graph(tmp_path / "build" / "small_quant.tflite")
    terms = [x for op in body.operators if op.kind == "ADD" for x in op.computed_inputs]
    assert max(x.quantization.scale for x in terms) < 0.1  # Their whole range would give them about 1.
