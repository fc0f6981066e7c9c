"""The manual's links lead somewhere, and its reference has every option."""

import re
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from specbranch.app.cli.commands import commands_for

ROOT = Path(__file__).parents[1]
PAGES = sorted(page for pattern in ("*.md", "docs/*.md", "tests/**/*.md") for page in ROOT.glob(pattern))


def tokens_of(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def anchors_of(page):
    """As GitHub derives them from the headings."""
    tokens = tokens_of(page)
    headings = (tokens[at + 1].content for at, token in enumerate(tokens) if token.type == "heading_open")
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    for token in (child for block in tokens_of(page) for child in block.children or ()):
        link = token.attrs.get("href") or token.attrs.get("src")
        if link and "://" not in link:
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                yield link


def test_a_missing_file_or_heading_is_a_broken_link(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `plan`'s day\n\n[a](#the-plans-day) [b](page.md#day)\n\n| ![c](gone.png) |\n|---|")
    assert list(broken_links(page)) == ["page.md#day", "gone.png"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


def test_the_reference_names_every_command_and_option():
    reference = ROOT / "docs" / "reference.md"
    commands = typer.main.get_command(commands_for()).commands
    assert set(commands) <= anchors_of(reference)
    named = set(re.findall(r"--[a-z][a-z0-9-]*", reference.read_text(encoding="utf-8")))
    options = {(*one.opts, *one.secondary_opts) for command in commands.values() for one in command.params}
    assert [flags for flags in options if flags[0].startswith("--") and named.isdisjoint(flags)] == []
