"""A fit as text and as HTML. Nothing here loads matplotlib."""

import base64
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from bayeshmm.plots.records import Block, Code, Overview, Picture, Sheet


def short_number(value: float, digits: int = 2) -> str:
    """To a few significant digits, with more where a value just short of one would round to it."""
    if 0.9 < value < 1 - 1e-6:
        digits = max(digits, 1 + int(-np.log10(1 - value)))
    return f"{value:,.0f}" if 10**digits - 0.5 <= abs(value) < 1e9 else f"{value:.{digits}g}"


def printable(name: Any) -> str:
    """A name as it is; or quoted, where it is blank or holds control characters."""
    text = str(name)
    return text if text.strip() and text.isprintable() else repr(text)


def state_title(state: Any) -> str:
    return state if isinstance(state, str) else f"state {state}"


def overview_text(overview: Overview) -> str:
    lines = [overview.title, " · ".join(overview.facts), overview.verdict]
    lines += [f"  {severity}: {message}" for severity, message, _ in overview.findings]
    for sheet in overview.sheets:
        rows = [sheet.header, *sheet.rows]
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        lines += [
            "",
            *("  ".join([name.ljust(first), *map(str.rjust, cells, widths, strict=True)]) for name, *cells in rows),
        ]
        lines += [sheet.note] if sheet.note else []
    return "\n".join(line.rstrip() for line in lines)


@cache
def _templates() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("bayeshmm.plots")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    for kind in (Code, Picture, Sheet):
        templates.tests[kind.__name__] = lambda block, kind=kind: isinstance(block, kind)
    return templates


def overview_html(overview: Overview) -> str:
    return _templates().get_template("overview.html").render(overview=overview)


def report_html(overview: Overview, sections: Mapping[str, Sequence[Block]]) -> str:
    """One page that needs no other file, no script and no network."""
    return _templates().get_template("report.html").render(overview=overview, sections=sections)
