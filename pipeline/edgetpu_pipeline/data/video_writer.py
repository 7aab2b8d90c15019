"""Writes pictures as a video."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from PIL import Image

_TICK = Fraction(1, 1000)
_USUAL_RATE = 25  # For frames that carry no time.


@contextmanager
def writing_video(file: Path) -> Iterator[Callable[[Image.Image, float | None], None]]:
    """Yield a function that appends a picture at its time in seconds. The first one sets the video's size."""
    import av

    with av.open(f"file:{file}", "w") as container:
        stream = container.add_stream("libx264", _USUAL_RATE, {"preset": "veryfast"}, time_base=_TICK)
        ticks: list[int] = []

        def write(picture: Image.Image, seconds: float | None) -> None:
            if not ticks:  # H.264 keeps colour at half the resolution, so both sides have to be even.
                stream.width, stream.height = (side + side % 2 for side in picture.size)
                stream.codec_context.time_base = _TICK
            tick = round((len(ticks) / _USUAL_RATE if seconds is None else seconds) / _TICK)
            ticks.append(max(tick, ticks[-1] + 1 if ticks else 0))
            frame = av.VideoFrame.from_image(picture)
            frame.pts, frame.time_base = ticks[-1] - ticks[0], _TICK
            container.mux(stream.encode(frame))

        yield write
        if ticks:
            container.mux(stream.encode())
