"""Places a graph's nodes in rows and lanes, so that no edge passes under a node.

A node keeps its lane until the row before its last consumer. Each edge runs down its producer's
lane, and crosses to its consumer's only in the gap between two rows:

    row 0   A
            |\\
    row 1   | B
            |/
    row 2   C
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import count
from typing import NamedTuple


class Cell(NamedTuple):
    row: int
    lane: int


def lay_out(producers: Sequence[Sequence[int]]) -> list[Cell]:
    """A cell for each node. `producers[i]` holds the nodes that feed node i, all of which come before it."""
    consumers: list[list[int]] = [[] for _ in producers]
    for node, feeding in enumerate(producers):
        for producer in feeding:
            consumers[producer].append(node)
    rows = _rows(producers, consumers)
    last_use = [max((rows[c] for c in fed), default=rows[node] + 1) for node, fed in enumerate(consumers)]
    return [Cell(row, lane) for row, lane in zip(rows, _lanes(producers, rows, last_use), strict=True)]


def _rows(producers: Sequence[Sequence[int]], consumers: Sequence[Sequence[int]]) -> list[int]:
    rows: list[int] = []
    for feeding in producers:
        rows.append(max((rows[producer] + 1 for producer in feeding), default=0))
    # Each node then sinks to just above its first consumer, which keeps an unrolled loop narrow.
    for node in reversed(range(len(rows))):
        rows[node] = min((rows[consumer] - 1 for consumer in consumers[node]), default=rows[node])
    return rows


def _lanes(producers: Sequence[Sequence[int]], rows: Sequence[int], last_use: Sequence[int]) -> list[int]:
    by_row = defaultdict(list)
    for node, row in enumerate(rows):
        by_row[row].append(node)
    lanes = [0] * len(rows)
    free_from: dict[int, int] = defaultdict(int)  # For each lane, the first row in which it is free.

    def take(node: int, lane: int) -> None:
        lanes[node], free_from[lane] = lane, last_use[node]

    for row, nodes in sorted(by_row.items()):
        branches = []
        for node in nodes:  # Those that can go straight down choose first.
            above = [lanes[producer] for producer in producers[node] if free_from[lanes[producer]] <= row]
            if above:
                take(node, min(above))
            else:
                branches.append(node)
        free_lanes = (lane for lane in count() if free_from[lane] <= row)
        for node, lane in zip(branches, free_lanes, strict=False):
            take(node, lane)
    return lanes
