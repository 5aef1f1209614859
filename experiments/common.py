"""What the experiments share: where data and results live, and how a figure is set against its reference."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from bayeshmm.atomic import replacing

ROOT = Path(__file__).resolve().parents[1]
DATA = Path(os.environ.get("BAYESHMM_DATA", ROOT.parent / "shared" / "data"))
RESULTS = ROOT / "results"
_MOST_SHOWN = 8


class MissingData(Exception):
    """A file that is not distributed with bayeshmm is absent."""


def data_path(*parts: str) -> Path:
    """The path under the data folder, which may be a glob pattern."""
    path = next(DATA.glob("/".join(parts)), None)
    if path is None:
        raise MissingData(f"{'/'.join(parts)} is not in {DATA}. Set BAYESHMM_DATA to the folder that has it.")
    return path


def reference(name: str) -> dict[str, Any]:
    return json.loads(data_path(name, "reference.json").read_text())


@dataclass(frozen=True)
class Row:
    """A number or an array beside its reference, which is the truth for simulated data and None if there is none."""

    quantity: str
    published: Any
    reproduced: Any
    tolerance: float = 0.0
    rule: Literal["within", "relative", "at least", "at most"] = "within"

    @property
    def gap(self) -> float:
        """The worst entry's distance from its reference. Under a one-sided rule, a better value has none."""
        published, reproduced = np.asarray(self.published, float), np.asarray(self.reproduced, float)
        if published.shape != reproduced.shape:
            return np.inf
        excess = reproduced - published
        if self.rule == "relative":
            excess = excess / published
        return float(np.max({"at least": -excess, "at most": excess}.get(self.rule, np.abs(excess)), initial=0))

    @property
    def is_mismatch(self) -> bool:
        return self.published is not None and not self.gap <= self.tolerance

    def cells(self) -> list[str]:
        if self.published is None:
            return [self.quantity, "none", _text(self.reproduced), "", ""]
        gap = f"{self.gap:.2%}" if self.rule == "relative" else f"{abs(self.gap):.1g}"
        tolerance = f"{self.tolerance:.0%}" if self.rule == "relative" else f"{self.tolerance:g}"
        bound = f"{self.rule} " if self.rule.startswith("at") else ""
        verdict = " **MISMATCH**" if self.is_mismatch else ""
        return [self.quantity, bound + _text(self.published), _text(self.reproduced), gap + verdict, tolerance]


def _text(value: Any) -> str:
    values = np.ravel(value).astype(float)
    if len(values) > _MOST_SHOWN:
        return f"{len(values)} values"
    return ", ".join(np.format_float_positional(number, 4, trim="-") for number in values)


def r_hat_row(fit: Any) -> Row:
    return Row("NUTS: largest R-hat (a target)", 1.01, np.max(fit.summary()["r_hat"].to_numpy()), rule="at most")


def table(rows: Iterable[Row]) -> str:
    """The rows in Markdown."""
    lines = [["quantity", "published", "reproduced", "gap", "tolerance"], ["---"] * 5, *(row.cells() for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def result_path(name: str) -> Path:
    RESULTS.mkdir(exist_ok=True)
    return RESULTS / name


def save_picture(figure: Any, name: str) -> None:
    with replacing(result_path(f"{name}.png")) as scratch:
        figure.savefig(scratch, dpi=150)
    print(f"Saved results/{name}.png")


def run(main: Callable[[], list[Row]]) -> None:
    """Run one experiment as a command, which fails on a mismatch or where its data is absent."""
    try:
        rows = main()
    except MissingData as error:
        sys.exit(str(error))
    print(f"\n{table(rows)}")
    sys.exit(any(row.is_mismatch for row in rows))
