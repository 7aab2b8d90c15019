"""Renders the templates. Every value is escaped, so users' names stay text."""

import functools
import re
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup, escape

from edgetpu_pipeline.records.base import PROVENANCE_WORDS, figure_text, rough_span
from edgetpu_pipeline.report.charts import Axis
from edgetpu_pipeline.support import wording

_TEMPLATES = Path(__file__).with_name("templates")
_COMMAND_OR_FLAG = re.compile(r"`([^`]+)`|(?<![^ (])(--[a-z][a-z-]+)")


def render_page(template: str, **values: Any) -> str:
    page = _environment().get_template(template).render(values)
    return page.encode(errors="replace").decode()  # A file's name may hold bytes that are not UTF-8.


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(PROVENANCE_WORDS=PROVENANCE_WORDS, Axis=Axis, asset=_asset)
    environment.filters.update(
        amount=wording.amount,
        byte_size=wording.byte_size,
        counted=wording.counted,
        figure_text=figure_text,
        listed=wording.listed,
        number=wording.number,
        rough_span=rough_span,
        shape_text=wording.shape_text,
        spaced=wording.spaced,
        sentence=lambda text: text[:1].upper() + text[1:],
        moment=lambda iso: f"{iso[:10]} {iso[11:16]} UTC",
        with_code=_with_code,
    )
    return environment


def _asset(name: str) -> Markup:
    return Markup((_TEMPLATES / name).read_text(encoding="utf-8"))


def _with_code(text: str) -> Markup:
    return Markup(_COMMAND_OR_FLAG.sub(r"<code>\1\2</code>", str(escape(text))))
