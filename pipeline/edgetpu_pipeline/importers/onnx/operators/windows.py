"""What convolutions and pools share: their windows, their borders, and the way to NHWC and back."""

from typing import NamedTuple

from edgetpu_pipeline.graph import Tensor
from edgetpu_pipeline.importers.onnx.emitter import Emitter
from edgetpu_pipeline.importers.onnx.node import Node, UnsupportedError
from edgetpu_pipeline.support import limits


class Window(NamedTuple):
    """How a window slides along one axis of length `size`. `overhang` is what ceil_mode adds to the border `after`."""

    size: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    overhang: int = 0

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def steps(self) -> int:
        return (self.before + self.size + self.after + self.overhang - self.extent) // self.stride + 1

    @property
    def border(self) -> tuple[int, int]:
        """The padding that some window reaches."""
        return self.before, max((self.steps - 1) * self.stride + self.extent - self.before - self.size, 0)

    @property
    def same_total(self) -> int:
        """The padding that leaves one result for each stride."""
        return max((-(-self.size // self.stride) - 1) * self.stride + self.extent - self.size, 0)

    @property
    def is_same(self) -> bool:
        """Whether TFLite's SAME padding does just this."""
        return self.before == self.same_total // 2 and self.steps == -(-self.size // self.stride)


def windows_of(node: Node, kernel: tuple[int, ...]) -> tuple[Window, Window]:
    """For the height and the width. A sequence is a map of one row."""
    sizes = spatial_sizes(node.input(0))
    count = len(sizes)
    strides, dilations = (node.get(name) or [1] * count for name in ("strides", "dilations"))
    pads = node.get("pads") or [0] * 2 * count
    if min(*kernel, *strides, *dilations) < 1 or min(pads) < 0:
        raise ValueError("its kernel, strides and dilations must be positive, and its pads not negative")
    axes = zip(sizes, kernel, strides, dilations, pads[:count], pads[count:], strict=True)
    windows = [_with_automatic_border(Window(*axis), node) for axis in axes]
    if any(window.steps < 1 for window in windows):
        raise ValueError("its window is larger than its input")
    limits.check_shape([window.steps for window in windows], f"The result of a {node.kind}")
    return windows[0] if count == 2 else Window(1), windows[-1]


def spatial_sizes(x: Tensor) -> tuple[int, ...]:
    if x.rank not in (3, 4):
        raise UnsupportedError(f"works on {x.rank - 2} spatial axes, and the Edge TPU on one or two")
    return x.shape[2:]


def to_nhwc(x: Tensor, new: Emitter) -> Tensor:
    x = new.with_axis_moved(x, 1, -1)
    return x if x.rank == 4 else new.shaped(x, (x.shape[0], 1, *x.shape[1:]))


def from_nhwc(y: Tensor, rank: int, new: Emitter) -> Tensor:
    return new.with_axis_moved(y if rank == 4 else new.shaped(y, (y.shape[0], *y.shape[2:])), -1, 1)


def bordered(x: Tensor, rows: Window, columns: Window, new: Emitter, value: float = 0.0) -> Tensor:
    """An NHWC map with the border that a VALID window needs."""
    return new.padded(x, [(0, 0), rows.border, columns.border, (0, 0)], value)


def pads_as_same(rows: Window, columns: Window) -> bool:
    return rows.is_same and columns.is_same and any((*rows.border, *columns.border))


def _with_automatic_border(window: Window, node: Node) -> Window:
    mode, total = node.get("auto_pad") or "NOTSET", window.same_total
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        before = total // 2 if mode == "SAME_UPPER" else total - total // 2
        return window._replace(before=before, after=total - before)
    if mode == "VALID":
        window = window._replace(before=0, after=0)
    elif mode != "NOTSET":
        raise UnsupportedError(f"has the auto_pad {mode!r}")
    if not node.get("ceil_mode"):
        return window
    longer = window._replace(overhang=window.stride - 1)
    starts_in_border = (longer.steps - 1) * window.stride >= window.before + window.size
    return window if starts_in_border else longer
