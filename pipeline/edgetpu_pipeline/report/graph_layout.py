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
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple


class Cell(NamedTuple):
    row: int
    lane: int


@dataclass(eq=False)
class _Track:
    """Nodes that follow each other straight down, from the row `start` to the one before `end`."""

    parent: "_Track | None"
    start: int
    end: int = 0
    nodes: list[int] = field(default_factory=list)


def lay_out(producers: Sequence[Sequence[int]]) -> list[Cell]:
    """Give each node a cell. `producers[i]` holds the nodes that feed node i, all of which come before it."""
    consumers: list[list[int]] = [[] for _ in producers]
    for node, feeding in enumerate(producers):
        for producer in feeding:
            consumers[producer].append(node)
    rows = _rows(producers, consumers)
    last_use = [max((rows[c] for c in fed), default=rows[node] + 1) for node, fed in enumerate(consumers)]
    lanes = _lanes(_tracks(producers, rows, last_use))
    return [Cell(row, lanes[node]) for node, row in enumerate(rows)]


def _rows(producers: Sequence[Sequence[int]], consumers: Sequence[Sequence[int]]) -> list[int]:
    rows: list[int] = []
    for feeding in producers:
        rows.append(max((rows[producer] + 1 for producer in feeding), default=0))
    # Each node then sinks to just above its first consumer, which keeps an unrolled loop narrow.
    for node in reversed(range(len(rows))):
        rows[node] = min((rows[consumer] - 1 for consumer in consumers[node]), default=rows[node])
    return rows


def _tracks(producers: Sequence[Sequence[int]], rows: Sequence[int], last_use: Sequence[int]) -> list[_Track]:
    """Chain nodes into tracks. A node continues the oldest track that ends in it, or starts one by its producer's."""
    tracks: list[_Track] = []
    track_of: dict[int, _Track] = {}
    for node in sorted(range(len(rows)), key=rows.__getitem__):
        feeding = [track_of[producer] for producer in producers[node]]
        if ended := [track for track in feeding if track.end <= rows[node]]:
            track = min(ended, key=lambda track: (track.start, tracks.index(track)))
        else:
            track = _Track(parent=min(feeding, key=tracks.index, default=None), start=rows[node])
            tracks.insert(tracks.index(track.parent) + 1 if track.parent else len(tracks), track)
        track.nodes.append(node)
        track.end, track_of[node] = last_use[node], track
    return tracks


def _lanes(tracks: Sequence[_Track]) -> dict[int, int]:
    """Give each node a lane. A track takes the first lane after its parent's that is free for its whole length."""
    busy_rows: dict[int, set[int]] = defaultdict(set)
    lanes: dict[int, int] = {}
    for track in tracks:
        rows = range(track.start, track.end)
        first = lanes[track.parent.nodes[0]] + 1 if track.parent else 0
        lane = next(lane for lane in count(first) if busy_rows[lane].isdisjoint(rows))
        busy_rows[lane].update(rows)
        lanes |= dict.fromkeys(track.nodes, lane)
    return lanes
