"""Results as text for people, as JSON, and as files of tables."""

import json
import math
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayeshmm.atomic import replacing
from bayeshmm.cli.console import show, tell
from bayeshmm.cli.tables.escaping import escaped
from bayeshmm.cli.tables.numbers import whole_as_integers

_TOO_MANY = "There are too many parameters for a table. --json prints them, and --out saves them."


def aligned(table: pd.DataFrame, index: bool = False) -> str:
    return table.to_string(index=index, float_format="{:.6g}".format, na_rep="-")


def described(fit: Any, wants_json: bool) -> str:
    """A fit's estimates and verdict. One with too many parameters for standard errors has no summary."""
    summary = fit.summary() if fit._knowledge.is_uncertain else None
    log_likelihood = fit.log_likelihood()
    if wants_json:
        facts = {"log_likelihood": log_likelihood, "converged": fit.converged, "params": fit.params}
        facts |= {"method": fit.method, "states": fit.states}
        facts |= {"summary": None if summary is None else summary.to_dict("index")}
        return as_json(facts | {"diagnostics": [finding._asdict() for finding in fit.diagnostics.findings]})
    is_point = fit.method in ("em", "gradient")
    basis = f"(AIC {fit.aic:.2f}, BIC {fit.bic:.2f})" if is_point else "at the posterior mean"
    table = _TOO_MANY if summary is None else aligned(summary, index=True)
    verdict = f"converged: {'yes' if fit.converged else 'NO'}\n{fit.diagnostics!r}".strip()
    return f"{table}\n\nlog-likelihood: {log_likelihood:.4f} {basis}\n{verdict}"


def as_json(result: dict[str, Any]) -> str:
    return json.dumps(_plain(result), allow_nan=False)


def _plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become null."""
    if isinstance(value, pd.DataFrame):
        value = value.to_dict("records")
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if pd.isna(value) or (isinstance(value, float) and math.isinf(value)):
        return None
    return value if isinstance(value, str | int | float) else str(value)


def deliver(table: pd.DataFrame, out: Path | None, wants_json: bool, **facts: Any) -> None:
    """Write a table to `out`, or else show it: aligned on a terminal, and as CSV for another program."""
    if out is not None:
        _save(table, out)
    if wants_json:
        show(as_json(facts | {"rows": table}))
    elif out is None and sys.stdout.isatty():
        show(aligned(table.apply(whole_as_integers)))
    elif out is None:
        show(_delimited(table, ",").removesuffix("\n"))


def _save(table: pd.DataFrame, path: Path) -> None:
    suffix = path.suffix.lower()
    with replacing(path) as scratch:
        if suffix == ".parquet":
            mixed = [name for name in table if "mixed" in pd.api.types.infer_dtype(table[name])]
            table.astype(dict.fromkeys(mixed, "string")).to_parquet(scratch, index=False)
        else:
            scratch.write_text(_delimited(table, "\t" if suffix == ".tsv" else ","), encoding="utf-8")
    tell(f"Saved the table to {path}")


def _delimited(table: pd.DataFrame, delimiter: str) -> str:
    safe = table.apply(lambda column: escaped(column) if column.dtype.kind in "OU" else whole_as_integers(column))
    header = escaped(pd.Series(table.columns)).tolist()
    return safe.to_csv(sep=delimiter, index=False, header=header, lineterminator="\n")
