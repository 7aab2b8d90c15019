"""Reads a video's frames, and chooses varied ones as samples."""

import math
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from edgetpu_pipeline.data.listing import Listing, evenly
from edgetpu_pipeline.data.parts import ImageFile
from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.errors import InputError
from edgetpu_pipeline.records.base import Notice
from edgetpu_pipeline.support.progress import track
from edgetpu_pipeline.support.wording import counted

if TYPE_CHECKING:
    import av

MOST_FRAMES = 300

_THUMBNAIL_SIDE = 24
_CHANGED_LEVELS = 16  # More than sensor noise and compression change a cell of the thumbnail.
_CHANGED_CELLS = 0.02  # More than a clock in the corner covers.


@dataclass(frozen=True)
class Frame:
    """One decoded frame. It is converted to RGB only when its picture is asked for."""

    seconds: float | None
    decoded: "av.VideoFrame"

    def picture(self) -> Image.Image:
        """Return the frame in RGB, upright as a player shows it."""
        return self.decoded.to_image().rotate(self.decoded.rotation, expand=True)

    def thumbnail(self) -> np.ndarray:
        small = self.decoded.reformat(_THUMBNAIL_SIDE, _THUMBNAIL_SIDE, "rgb24", interpolation="AREA")
        return small.to_ndarray().astype(np.int16)


def read_frames(file: Path, *, key_frames_only: bool = False) -> Iterator[Frame]:
    """Yield a video file's frames in order, one at a time."""
    with _video_stream(file) as (container, stream):
        stream.thread_type = "AUTO"
        for packet in container.demux(stream):
            if packet.is_keyframe or not key_frames_only or not packet.size:  # An empty one flushes the decoder.
                yield from (Frame(frame.time, frame) for frame in packet.decode())


def list_frames(origin: Path, files: Mapping[str, Path], scratch: Path, limit: int) -> Listing:
    """Store varied frames of the videos under `scratch`. `files` go by their names in the listing."""
    listing, folder = Listing(origin), Path(tempfile.mkdtemp(dir=scratch))
    most, names = min(limit, MOST_FRAMES), evenly(list(files), limit)
    seen: list[np.ndarray] = []
    for done, name in enumerate(track(names, "Choosing video frames", len(names))):
        share = max(1, (most - len(seen)) // (len(names) - done))
        for number, frame in _varied_frames(files[name], share, seen):
            stored = folder / f"{len(seen)}.jpg"
            frame.picture().save(stored, quality=97, subsampling=0)
            position = number if frame.seconds is None else f"{frame.seconds:.3f} s"
            listing.entries.append(Entry(f"{name}[{position}]", (ImageFile(stored),)))
    message = (
        f"Using {counted(len(seen), 'frame')} of {counted(len(names), 'video')} in {origin.name}, "
        "spread over time and without near-duplicates."
    )
    listing.notices.append(Notice(code="frames_chosen", message=message, level="info"))
    return listing


def _varied_frames(file: Path, count: int, seen: list[np.ndarray]) -> Iterator[tuple[int, Frame]]:
    """Divide the video into `count` stretches, and yield from each the first frame that is unlike all `seen`."""
    with _video_stream(file) as (container, stream):
        are_keys = [packet.is_keyframe for packet in container.demux(stream) if packet.size]
    if not are_keys:
        raise InputError(f"{file} has no frames.", "Replace the file, or remove it.")
    key_frames_only = sum(are_keys) >= count  # They are much quicker to decode.
    total, next_stretch = sum(are_keys) if key_frames_only else len(are_keys), 0
    for number, frame in enumerate(read_frames(file, key_frames_only=key_frames_only)):
        stretch = math.floor(number * count / total)
        if stretch >= next_stretch and _is_new(thumbnail := frame.thumbnail(), seen):
            seen.append(thumbnail)
            yield number, frame
            if (next_stretch := stretch + 1) >= count:
                return


def _is_new(thumbnail: np.ndarray, seen: list[np.ndarray]) -> bool:
    changes = (np.abs(thumbnail - other).max(axis=2) > _CHANGED_LEVELS for other in reversed(seen))
    return all(changed.mean() > _CHANGED_CELLS for changed in changes)


@contextmanager
def _video_stream(file: Path) -> Iterator[tuple["av.container.InputContainer", "av.VideoStream"]]:
    import av

    try:
        # A playlist may pose as a video, and must not make FFmpeg open an address.
        with av.open(f"file:{file}", options={"protocol_whitelist": "file"}, metadata_errors="replace") as container:
            if not container.streams.video:
                raise InputError(f"{file} has no video stream.", "Replace the file, or remove it.")
            yield container, container.streams.video[0]
    except av.FFmpegError as error:
        raise InputError(
            f"Cannot read the video {file}: {error.strerror}.", "Replace the file, or remove it."
        ) from error
