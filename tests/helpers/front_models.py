"""Small models that need a front or keep a state, each with samples."""

import numpy as np

from edgetpu_pipeline import Recipe, build_edgetpu
from edgetpu_pipeline.graph import Builder, Tensor, write_graph
from edgetpu_pipeline.rewrites.versions import set_versions

MEAN, STD = np.array([5.5, 195, 105, 2990, 15.5, 0.076]), np.array([1.7, 104, 38, 850, 2.8, 0.0037])


def _dense(b, x, units, seed, gain=1.0, **options):
    weights = np.random.default_rng(seed).normal(size=(units, x.shape[-1])) * gain / np.sqrt(x.shape[-1])
    return b.dense(x, weights, **options)


def _head(b, x):
    hidden = _dense(b, b.reshape(x, (1, x.size)), 16, 1, activation="RELU")
    return _dense(b, hidden, 3, 2, out=Tensor("y", (1, 3)))


def features(mean=MEAN, std=STD, folded=True):
    """With the normalization in the first layer's weights, as a converter leaves it, or spelled out."""
    b, x, rng = Builder("scaled"), Tensor("x", (1, 6)), np.random.default_rng(0)
    weights = rng.normal(size=(16, 6))
    if folded:
        hidden = b.dense(x, weights / std, -weights @ (mean / std), activation="RELU")
    else:
        hidden = b.dense(b.binary("DIV", b.binary("SUB", x, mean), std), weights, activation="RELU")
    b.origin = "second"
    hidden = _dense(b, hidden, 16, 1, activation="RELU")
    b.origin = "last"
    y = _dense(b, hidden, 3, 2, out=Tensor("y", (1, 3)))
    return b.graph([x], [y]), {"x": (mean + std * rng.normal(size=(150, 6))).astype("f")}


def _looked_up(b, ids):
    table = b.constant(np.random.default_rng(0).normal(size=(1000, 4)))
    return b.emit("GATHER", [table, ids], (1, 5, 4), Tensor("embedded", (1, 5, 4)), axis=0)


def tokens():
    b, ids = Builder("embedding"), Tensor("ids", (1, 5), "int32")
    y = _head(b, _looked_up(b, ids))
    return b.graph([ids], [y]), {"ids": np.random.default_rng(1).integers(0, 1000, (100, 5)).astype("int32")}


def image_and_tokens():
    b, image, ids = Builder("both"), Tensor("image", (1, 8, 8, 3)), Tensor("ids", (1, 5), "int32")
    seen = b.conv(image, np.random.default_rng(0).normal(size=(2, 3, 3, 3)) / 3, stride=(4, 4))
    y = _head(b, b.concat([b.reshape(seen, (1, 8)), b.reshape(_looked_up(b, ids), (1, 20))], 1))
    return b.graph([image, ids], [y]), {"image": _pictures(), **tokens()[1]}


def image_through(kind):
    b, image = Builder("start"), Tensor("image", (1, 8, 8, 3))
    y = _head(b, b.conv(b.unary(kind, image), np.random.default_rng(0).normal(size=(2, 3, 3, 3)), stride=(2, 2)))
    return b.graph([image], [y]), {"image": _pictures()}


def _pictures():
    return np.random.default_rng(2).integers(0, 256, (100, 8, 8, 3)).astype("uint8")


def spectrogram(by="fft", network=True):
    """A log-mel spectrogram of four frames, by RFFT2D or by convolutions with cosines and sines."""
    b, wave, rng = Builder("mel"), Tensor("wave", (1, 128)), np.random.default_rng(0)
    if by == "fft":
        frames, spectrum = b.reshape(wave, (4, 1, 32)), Tensor("spectrum", (4, 1, 17), "complex64")
        b.emit("RFFT2D", [frames, b.constant([1, 32], "int32")], spectrum.shape, spectrum)
        power = b.unary("COMPLEX_ABS", spectrum, Tensor("magnitude", spectrum.shape))
    else:
        angles, line = np.outer(np.arange(17), np.arange(32)) * np.pi / 16, b.reshape(wave, (1, 1, 128, 1))
        parts = [b.conv(line, f(angles)[:, None, :, None], stride=(1, 32), padding="VALID") for f in (np.cos, np.sin)]
        power = b.binary("ADD", *(b.binary("MUL", part, part) for part in parts))
    bands = b.dense(b.reshape(power, (4, 17)), np.eye(8, 17) + np.eye(8, 17, 8))
    y = b.unary("LOG", b.binary("ADD", bands, 1e-6))
    b.origin = "network"
    y = _head(b, y) if network else y
    return b.graph([wave], [y]), {
        "wave": (rng.normal(size=(100, 128)) * 10 ** rng.uniform(-2, 0, (100, 1))).astype("f")
    }


def lstm(packed=True, names=("x", "a", "b", "y", "p", "q")):
    """One step of an LSTM. Its first cell counts up without end, and the input's shape is that of the output."""
    b, x, units = Builder("lstm"), Tensor(names[0], (1, 6)), 8
    if packed:
        given = [Tensor(names[1], (2, units))]
        hidden, cell = b.slice(given[0], 0, 0, 1), b.slice(given[0], 0, 1, 2)
    else:
        given = hidden, cell = Tensor(names[1], (1, units)), Tensor(names[2], (1, units))

    def gate(kind, seed, bias=0.0):
        own = _dense(b, x, units, seed, bias=bias + 12 * np.eye(units)[0])
        return b.unary(kind, b.binary("ADD", own, _dense(b, hidden, units, seed + 10, 0.5)))

    kept, added = b.binary("MUL", gate("LOGISTIC", 1, 1.5), cell), b.binary("MUL", gate("LOGISTIC", 2), gate("TANH", 3))
    new_cell = b.binary("ADD", kept, added, Tensor(names[5], (1, units)))
    shown = b.binary("MUL", gate("LOGISTIC", 4), b.unary("TANH", new_cell), Tensor(names[4], (1, units)))
    y = _dense(b, shown, 6, 5, out=Tensor(names[3], (1, 6)))
    state = [b.concat([shown, new_cell], 0, Tensor("next", (2, units)))] if packed else [shown, new_cell]
    return b.graph([x, *given], [y, *state]), {names[0]: np.random.default_rng(0).normal(size=(300, 6)).astype("f")}


def recipe_for(folder, case, **keys):
    graph, arrays = case
    (folder / "small.tflite").write_bytes(write_graph(set_versions(graph.with_unique_names())))
    np.savez(folder / "samples.npz", **arrays)
    stated = {"model": folder / "small.tflite", "data.calibration": folder / "samples.npz", "quantize.effort": "fast"}
    return Recipe.from_keys(stated | {"output.folder": folder / "build"} | keys)


def build(folder, case, **keys):
    return build_edgetpu(recipe_for(folder, case, **keys))


def centred_db(wanted, given):
    wanted, given = np.array(wanted), np.array(given)
    return 10 * np.log10(np.square(wanted - wanted.mean(0)).sum() / np.square(given - wanted).sum())
