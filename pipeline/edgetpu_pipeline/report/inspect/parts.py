"""The pieces that the views share."""

from collections.abc import Iterable, Sequence

from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from edgetpu_pipeline.records.mapping import Port
from edgetpu_pipeline.support.wording import printable, shape_text

GOOD, DOUBTFUL, BAD, QUIET = "green", "yellow", "red", "dim"
Row = tuple[str, RenderableType]

_PORTS_SHOWN = 4
_LABEL_WIDTH = 10


def text(*parts: str | tuple[str, str]) -> Text:
    """Join strings, or pairs of a string and its style, into printable text."""
    styled = ((part, "") if isinstance(part, str) else part for part in parts)
    return Text.assemble(*((printable(content), style) for content, style in styled))


def title(name: str, *facts: str) -> Text:
    return text((name, "bold"), ("  " + ", ".join(facts), QUIET))


def labelled(rows: Iterable[Row]) -> RenderableType:
    """Lay out rows with a dim label on the left, and the content wrapped beside it."""
    table = Table.grid(padding=(0, 1))
    table.add_column(style=QUIET, min_width=_LABEL_WIDTH, no_wrap=True)
    table.add_column(overflow="fold")
    for label, content in rows:
        table.add_row(label, text(content) if isinstance(content, str) else content)
    return Padding(table, (0, 0, 0, 2), expand=False)


def columns(rows: Iterable[Sequence[Text]]) -> Table:
    table = Table.grid(padding=(0, 2))
    for row in rows:
        while len(table.columns) < len(row):
            table.add_column(overflow="fold")
        table.add_row(*row)
    return table


def at_most(most: int, lines: Sequence[RenderableType]) -> Group:
    rest = [text((f"and {len(lines) - most} more; --json has them all", QUIET))] if len(lines) > most else []
    return Group(*lines[:most], *rest)


def sections(*blocks: RenderableType | None) -> Group:
    """Stack the blocks with an empty line between them."""
    present = [block for block in blocks if block is not None]
    return Group(*[part for block in present for part in (Text(), block)][1:])


def port_rows(inputs: Sequence[Port], outputs: Sequence[Port]) -> list[Row]:
    sides = (("Input", inputs), ("Output", outputs))
    return [(label, at_most(_PORTS_SHOWN, [_port(port) for port in ports])) for label, ports in sides if ports]


def _port(port: Port) -> Text:
    qparams = f", scale {port.scale:.4g}, zero point {port.zero_point}" if port.scale else ""
    return text(f"{port.dtype} {shape_text(port.shape)}", (f"  {port.name.partition(';')[0]}{qparams}", QUIET))
