import re

import pytest

from edgetpu_pipeline import Recipe
from edgetpu_pipeline.recipe.messages import dotted_keys
from edgetpu_pipeline.tasks.collection import namespace
from tests.helpers.requirements import PROJECT

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_recipe_key_is_listed():
    text = (PROJECT / "docs/recipes.md").read_text()
    names = (key.rpartition(".")[2] for key in dotted_keys(Recipe))
    assert [name for name in names if f"`{name}`" not in text and f"`[{name}]`" not in text] == []


def test_every_flag_is_documented():
    text = "".join(page.read_text() for page in PAGES)
    contexts = namespace.to_contexts()
    positional = {f"--{argument.name}" for context in contexts for argument in context.positional_args}
    flags = {flag for context in contexts for flag in context.flags} - positional
    assert sorted(flag for flag in flags if not re.search(rf"{flag}(?![\w-])", text)) == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
