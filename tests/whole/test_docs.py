import re

import pytest

from edgetpu_pipeline import Recipe
from edgetpu_pipeline.recipe.messages import dotted_keys
from edgetpu_pipeline.tasks.collection import namespace
from tests.helpers.requirements import PROJECT

README = PROJECT / "README.md"
PAGES = [README, *sorted(PROJECT.glob("docs/*.md"))]
SOURCES = (
    *("pipeline/**/*.py", "pipeline/**/*.html", "tests/**/*.py", "benchmarks/**/*.py", "examples/*.py"),
    *("models/*/*.toml", "pyproject.toml", "Dockerfile", "Makefile", "make/*", ".github/workflows/*"),
)


def prose(page):
    """The page without its code blocks, whose comments look like headings."""
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def resolves(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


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
    links = re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page))
    assert [link for link in links if not resolves(link, page)] == []


def test_the_pages_that_the_source_names_exist():
    mentions = {
        (str(file.relative_to(PROJECT)), link)
        for pattern in SOURCES
        for file in PROJECT.glob(pattern)
        for link in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", file.read_text())
    }
    assert mentions
    assert sorted((file, link) for file, link in mentions if not resolves(link, README)) == []


def test_the_readme_links_to_every_page():
    text = README.read_text()
    assert [page.name for page in PAGES if page != README and f"(docs/{page.name})" not in text] == []
