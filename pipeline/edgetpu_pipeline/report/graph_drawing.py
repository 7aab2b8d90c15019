"""The geometry of the graph's two pictures: a map of all of it, and labelled boxes to scroll through."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from edgetpu_pipeline.records.mapping import Placement
from edgetpu_pipeline.records.report import Report
from edgetpu_pipeline.report.graph_layout import Cell, lay_out

Place = Literal["edgetpu", "unknown", "refused", "stranded", "expected"]

PLACE_WORDS: dict[Place, str] = {
    "edgetpu": "On the Edge TPU",
    "unknown": "Not proven to map",
    "refused": "Refused, on the CPU",
    "stranded": "Stranded on the CPU",
    "expected": "On the CPU by design",
}

BOX_WIDTH, BOX_HEIGHT = 196, 42
_BOX_LANE, _BOX_ROW = BOX_WIDTH + 14, BOX_HEIGHT + 20

_MAP_STEP = 16
_MAP_BAND_ROWS = 84  # The map wraps like text after this many rows, or after more if it would pass `_MAP_BANDS`.
_MAP_BANDS = 8
_MAP_BAND_HEIGHT = 160


class DrawnNode(NamedTuple):
    operator: Placement
    place: Place
    is_cut: bool
    left: int
    top: int


class Dot(NamedTuple):
    node: DrawnNode
    x: float
    y: float
    radius: float


class Band(NamedTuple):
    view_box: str
    dots: list[Dot]


@dataclass(frozen=True)
class Drawing:
    nodes: list[DrawnNode]
    counts: dict[Place, int]  # Of the file's operators, without the node that stands for a split tail.
    cuts: list[Placement]  # The one that strands the most comes first.
    tail: Placement | None
    first_shown: int
    width: int
    height: int
    box_edges: dict[Place, str]  # An SVG path for the edges that end in each place.
    map_edges: dict[Place, str]
    bands: list[Band]


def place_of(operator: Placement) -> Place:
    if operator.runs_on == "edgetpu":
        return "unknown" if operator.verdict == "unknown" else "edgetpu"
    if operator.expected_on_cpu:
        return "expected"
    return "refused" if operator.verdict == "refused" else "stranded"


def draw_graph(report: Report) -> Drawing:
    tail = _split_tail(report)
    operators = (*report.mapping.operators, *filter(None, [tail]))
    producers = [sorted({p for p in operator.fed_by if 0 <= p < at}) for at, operator in enumerate(operators)]
    cells = lay_out(producers)
    cuts = sorted(report.mapping.cut_op_indices, key=lambda index: index != report.mapping.culprit_index)
    nodes = [
        DrawnNode(operator, place_of(operator), operator.index in cuts, cell.lane * _BOX_LANE, cell.row * _BOX_ROW)
        for operator, cell in zip(operators, cells, strict=True)
    ]
    counts = Counter(node.place for node in nodes[: len(report.mapping.operators)])
    lane_step = min(_MAP_STEP, _MAP_BAND_HEIGHT / (max((cell.lane for cell in cells), default=0) + 1))

    def paths(edge: Callable[[Cell, Cell], str]) -> dict[Place, str]:
        by_place: dict[Place, list[str]] = {}
        for node, cell, feeding in zip(nodes, cells, producers, strict=True):
            by_place.setdefault(node.place, []).extend(edge(cells[producer], cell) for producer in feeding)
        return {place: "".join(edges) for place, edges in by_place.items()}

    return Drawing(
        nodes=nodes,
        counts={place: counts[place] for place in PLACE_WORDS if counts[place]},
        cuts=[operators[index] for index in cuts],
        tail=tail,
        first_shown=(*cuts, *report.mapping.unknown_op_indices, 0)[0],
        width=max((node.left for node in nodes), default=0) + BOX_WIDTH,
        height=max((node.top for node in nodes), default=0) + BOX_HEIGHT,
        box_edges=paths(_box_edge),
        map_edges=paths(lambda start, end: _map_edge(start, end, lane_step)),
        bands=_bands(nodes, cells, lane_step),
    )


def _split_tail(report: Report) -> Placement | None:
    """A split tail is a file of its own. It is drawn as one node, after the body's last operators."""
    operators, files = report.mapping.operators, report.files_of("tail")
    if not files:
        return None
    consumed = {producer for operator in operators for producer in operator.fed_by}
    return Placement(
        index=len(operators),
        kind="Float tail",
        layer=files[0].name,
        fed_by=tuple(operator.index for operator in operators if operator.index not in consumed),
        verdict="refused",
        runs_on="cpu",
        expected_on_cpu=True,
        reason="The end of the model was split off, and runs on the CPU after the body.",
    )


def _box_edge(start: Cell, end: Cell) -> str:
    from_x, to_x = (cell.lane * _BOX_LANE + BOX_WIDTH // 2 for cell in (start, end))
    top, bottom = start.row * _BOX_ROW + BOX_HEIGHT, end.row * _BOX_ROW
    if from_x == to_x:
        return f"M{from_x} {top}V{bottom}"
    gap = bottom - (_BOX_ROW - BOX_HEIGHT)
    return f"M{from_x} {top}V{gap}C{from_x} {bottom} {to_x} {gap} {to_x} {bottom}"


def _map_edge(start: Cell, end: Cell, lane_step: float) -> str:
    from_y, to_y = (round(cell.lane * lane_step, 1) for cell in (start, end))
    left, right = start.row * _MAP_STEP, end.row * _MAP_STEP
    if from_y == to_y:
        return f"M{left} {from_y}H{right}"
    middle = right - _MAP_STEP // 2
    return f"M{left} {from_y}H{right - _MAP_STEP}C{middle} {from_y} {middle} {to_y} {right} {to_y}"


def _bands(nodes: Sequence[DrawnNode], cells: Sequence[Cell], lane_step: float) -> list[Band]:
    rows = max((cell.row for cell in cells), default=0) + 1
    band_count = min(math.ceil(rows / _MAP_BAND_ROWS), _MAP_BANDS)
    band_rows = max(math.ceil(rows / band_count), _MAP_BAND_ROWS // 2)
    most_macs = max((node.operator.macs for node in nodes), default=0) or 1
    dots: list[list[Dot]] = [[] for _ in range(math.ceil(rows / band_rows))]
    for node, cell in zip(nodes, cells, strict=True):
        radius = 7 if node.is_cut else round(3 + 3.5 * math.sqrt(node.operator.macs / most_macs), 1)
        dots[cell.row // band_rows].append(Dot(node, cell.row * _MAP_STEP, round(cell.lane * lane_step, 1), radius))
    margin = _MAP_STEP * 3 // 4
    bands = []
    for number, band in enumerate(dots):
        left, height = (number * band_rows - 0.5) * _MAP_STEP, max((dot.y for dot in band), default=0) + 2 * margin
        bands.append(Band(f"{left} {-margin} {band_rows * _MAP_STEP} {height}", band))
    return bands
