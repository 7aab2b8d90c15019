"""Cuts sound files into the windows that a waveform input takes."""

import math
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from edgetpu_pipeline.data.inputs import InputSpec
from edgetpu_pipeline.data.listing import Listing, capped_notice, evenly
from edgetpu_pipeline.data.parts import ArrayRow
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support import limits
from edgetpu_pipeline.support.wording import counted, few

_MIN_WINDOW = 64
_MIN_LAST_WINDOW = 0.5  # A shorter end of a file is dropped, since it would be mostly padding.


def list_sounds(origin: Path, files: Mapping[str, Path], spec: InputSpec, scratch: Path, limit: int) -> Listing:
    """Store windows of the files under `scratch`, about `limit` at most. `files` go by their names in the listing."""
    length, names = _window_length(spec, origin), evenly(list(files), limit)
    listing, rates, short, available = Listing(origin), set[int](), [], 0
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as store:
        for name in names:
            wave, rate = _read(files[name], spec.sample_rate)
            rates.add(rate)
            short += [name] if len(wave) < length else []
            starts = range(0, max(1, len(wave) - int(_MIN_LAST_WINDOW * length) + 1), length)
            available += len(starts)
            for start in evenly(starts, math.ceil(limit / len(names))):
                window = _scaled(wave[start : start + length], spec)
                row = ArrayRow(Path(store.name), store.tell(), window.dtype.str, (length,))
                store.write(np.pad(window, (0, length - len(window))).tobytes())
                listing.entries.append(Entry(name if len(starts) == 1 else f"{name}[{start // length}]", (row,)))
    listing.notices += _assumptions(origin, sorted(rates), spec)
    if short:
        message = f"Silence is added to {counted(len(short), 'sound file')} shorter than the input: {few(short)}."
        listing.notices.append(Notice(code="sounds_padded", message=message, level="info"))
    if len(names) < len(files) or len(listing.entries) < available:
        listing.notices.append(capped_notice(f"{len(listing.entries)} windows are used, spread over {origin.name}."))
    return listing


def _window_length(spec: InputSpec, origin: Path) -> int:
    sizes = [size for size in spec.shape[1:] or spec.shape if size > 1]
    if spec.image or len(sizes) != 1 or sizes[0] < _MIN_WINDOW:
        raise InputError(
            f"{origin} holds sound, but the input {spec.name} {spec.source_shape} is not a waveform of one channel.",
            "If it takes a spectrogram or other features, compute them as in training, and give them as .npy or .npz.",
        )
    return sizes[0]


def _read(file: Path, wanted_rate: int | None) -> tuple[np.ndarray, int]:
    """Return the mean of the channels, from -1 to 1 and at `wanted_rate` if there is one, and the file's own rate."""
    import soundfile

    try:
        with file.open("rb") as stream, soundfile.SoundFile(stream) as sound:
            rate = sound.samplerate
            if max(sound.channels, (wanted_rate or rate) / rate) * sound.frames > limits.TENSOR_SIZE.most:
                raise InputError(f"{file} has over {limits.TENSOR_SIZE.most:,} values.", "Cut it into shorter files.")
            wave = sound.read(dtype="float32", always_2d=True).mean(axis=1)
    except (soundfile.SoundFileError, OSError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is damaged, or not a sound file"
        raise InputError(f"Cannot read {file}: {reason}.", "Replace the file, or remove it.") from error
    if not len(wave):
        raise InputError(f"{file} holds no sound.", "Replace the file, or remove it.")
    return (_resampled(wave, rate, wanted_rate) if wanted_rate and wanted_rate != rate else wave), rate


def _resampled(wave: np.ndarray, rate: int, wanted_rate: int) -> np.ndarray:
    import av

    frame = av.AudioFrame.from_ndarray(wave[np.newaxis], format="flt", layout="mono")
    frame.sample_rate = rate
    resampler = av.AudioResampler("flt", "mono", wanted_rate)
    pieces = [piece.to_ndarray()[0] for piece in (*resampler.resample(frame), *resampler.resample(None))]
    return np.concatenate([wave[:0], *pieces])


def _amplitude(spec: InputSpec) -> float:
    return spec.amplitude or (1 if spec.dtype == "float32" else 32768)


def _scaled(wave: np.ndarray, spec: InputSpec) -> np.ndarray:
    values = wave * np.float32(_amplitude(spec))
    if spec.dtype == "float32":
        return values
    return np.rint(values).clip(max=np.iinfo(spec.dtype).max)  # The loudest value is one beyond the type.


def _assumptions(origin: Path, rates: list[int], spec: InputSpec) -> list[Notice]:
    """A model states neither its rate nor its scale, and a wrong one harms the source too, so no drop would show it."""
    notices = []
    if spec.sample_rate is None:
        if len(rates) > 1:
            raise InputError(
                f"The sound files in {origin} have several sample rates: {few(rates)} Hz.",
                "State the model's own with --sample-rate, and they are resampled to it.",
            )
        message = f"No sample rate is stated, so {spec.name} is given sound at the files' own {rates[0]} Hz."
        remedy = "State the rate that the model was trained on with --sample-rate."
        notices.append(Notice(code="sample_rate_assumed", message=message, remedy=remedy))
    elif others := [rate for rate in rates if rate != spec.sample_rate]:
        message = f"Sound in {origin.name} is resampled from {few(others)} Hz to {spec.sample_rate} Hz."
        notices.append(Notice(code="sounds_resampled", message=message, level="info"))
    if spec.amplitude is None:
        most = _amplitude(spec)
        message = f"No amplitude is stated, so {spec.name} is given sound from -{most:g} to {most:g}."
        remedy = "Pass --amplitude 32768 if the model was trained on 16-bit integers, or --amplitude 1 if on -1 to 1."
        notices.append(Notice(code="amplitude_assumed", message=message, remedy=remedy))
    return notices
