"""The manual's examples run, its links lead somewhere, and its reference leaves no public name out."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import matplotlib.pyplot as plt
import pytest
from markdown_it import MarkdownIt

import bayeshmm as bh

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens(page):
    blocks = MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))
    return [token for block in blocks for token in (block, *(block.children or ()))]


def examples(page):
    return [token for token in tokens(page) if token.type == "fence" and token.info == "python"]


def anchors(page):
    found = tokens(page)
    titles = (found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def resolves(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or target.suffix != ".md" or link.fragment in anchors(target))


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    request.addfinalizer(lambda: plt.close("all"))
    namespace = {"__name__": "__main__"}
    for example in examples(page):
        # Leading blank lines make a traceback name the page's own line.
        exec(compile("\n" * (example.map[0] + 1) + example.content, page, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = [urlsplit(token.attrs[key]) for token in tokens(page) for key in ("href", "src") if key in token.attrs]
    assert [link.geturl() for link in links if not link.scheme and not resolves(page, link)] == []


def test_the_reference_has_every_public_name():
    spans = (token.content for token in tokens(ROOT / "docs" / "reference.md") if token.type == "code_inline")
    documented = {span.partition("(")[0] for span in spans}
    public = {f"bh.{name}" for name in bh.__all__} | {f"bh.kernels.{name}" for name in bh.kernels.__all__}
    for prefix, kind in {"fit": bh.Fit, "classifier": bh.Classifier}.items():
        public |= {f"{prefix}.{name}" for name in dir(kind) if not name.startswith("_")}
    assert sorted(public - documented) == []
