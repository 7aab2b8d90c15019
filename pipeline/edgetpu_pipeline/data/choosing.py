"""Seeded choices among samples. They go by hashes, so adding a sample leaves the others where they were."""

from collections import Counter
from collections.abc import Sequence

from edgetpu_pipeline.data.samples import Entry
from edgetpu_pipeline.files import sha256


def at_most(entries: Sequence[Entry], limit: int, seed: int) -> list[Entry]:
    """A fair choice, by name, in the order given."""
    if len(entries) <= limit:
        return list(entries)
    ranked = sorted(range(len(entries)), key=lambda index: _rank(entries[index].name, seed))
    return [entries[index] for index in sorted(ranked[:limit])]


def shuffled(entries: Sequence[Entry], seed: int) -> list[Entry]:
    """In an order that depends on contents alone, so that any first few are a fair sample."""
    return sorted(entries, key=lambda entry: _rank(entry.digest, seed))


def set_aside(entries: Sequence[Entry], count: int, seed: int) -> tuple[list[Entry], list[Entry]]:
    """Those kept, and about `count` set aside, labelled ones if there are any. Duplicates stay together."""
    copies = Counter(entry.digest for entry in entries)
    candidates = [entry for entry in entries if entry.label is not None] or entries
    aside: set[str] = set()
    for digest in dict.fromkeys(entry.digest for entry in reversed(shuffled(candidates, seed))):
        if count <= 0 or len(aside) == len(copies) - 1:
            break
        aside.add(digest)
        count -= copies[digest]
    return [e for e in entries if e.digest not in aside], [e for e in entries if e.digest in aside]


def _rank(text: str, seed: int) -> str:
    return sha256(f"{seed} {text}".encode(errors="replace"))
