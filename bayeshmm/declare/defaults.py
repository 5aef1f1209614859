"""A record of the priors, bounds and scales that a fit used, so that later changes of default leave it as it was."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from bayeshmm.data.table import Table
from bayeshmm.declare.blocks.block import Block
from bayeshmm.declare.collinearity import Dependence, measure_dependence
from bayeshmm.declare.formulas.design import Encoding
from bayeshmm.declare.priors import is_standard, named
from bayeshmm.declare.roles import Role, Summary

_BLOCK_FIELDS = ("typical", "unit", "lower", "upper", "floor", "basis", "sticky")
_SHIFTED_FIELDS = ("typical", "lower", "upper")


class Defaults:
    """Each `resolve_*` method records what was computed from the data, or replaces it with the saved record.

    Args:
        saved: the result of `to_json` when the fit was made, or None for a new fit.
    """

    def __init__(self, saved: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self.is_saved = saved is not None
        self._saved = saved or {}
        self._used: dict[str, dict[str, Any]] = {}

    def to_json(self) -> dict[str, dict[str, Any]]:
        return jax.tree.map(lambda leaf: np.asarray(leaf).tolist(), self._used)

    def resolve_role(self, role: Role, summary: Summary) -> tuple[Role, Summary]:
        return role, summary

    def measure_dependence(self, summary: Summary) -> Dependence | None:
        return measure_dependence(summary)

    def resolve_array(self, name: str, key: str, value: Any) -> Any:
        saved = self._saved.get(name, {})
        if key in saved:
            value = None if saved[key] is None else np.asarray(saved[key], float)
        self._used.setdefault(name, {})[key] = value
        return value

    def measure_terms(self, encoding: Encoding, table: Table, needed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the centers and sizes of a formula's terms without outliers, which would narrow the priors."""
        summary = Summary(encoding.design(table, needed, False)[0].fixed[needed])
        has_outliers = summary.is_distant.any(0)
        means = np.where(has_outliers & (encoding.intercept is not None), summary.mean, encoding.means)
        return means, np.where(has_outliers, np.hypot(summary.sd, summary.mean - means), encoding.sizes)

    def scale_terms(self, name: str, encoding: Encoding, table: Table, needed: np.ndarray) -> None:
        means, encoding.sizes = self.measure_terms(encoding, table, needed)
        encoding.means = self.resolve_array(name, "term_means", means)

    def resolve_block[B: Block](self, block: B) -> B:
        saved = self._saved.get(block.name, {})
        offset = getattr(block, "offset", None)
        # The saved numbers are relative to the center that was subtracted from the data at the time.
        shift = np.asarray(saved.get("offset") or 0.0) - (0.0 if offset is None else offset)
        changes: dict[str, Any] = {}
        for key in _BLOCK_FIELDS:
            if key in saved and hasattr(block, key):
                changes[key] = None if saved[key] is None else np.asarray(saved[key], float)
                if key in _SHIFTED_FIELDS and changes[key] is not None and shift.any():
                    changes[key] = changes[key] + shift
        if "prior" in saved:
            kind, arguments = saved["prior"]["kind"], dict(saved["prior"]["arguments"])
            if not is_standard(kind):
                raise ValueError(f"{kind!r} is not a NumPyro distribution")
            if shift.any() and getattr(block, "default_prior", False):
                arguments["loc"] = arguments["loc"] + shift
            changes["prior"] = named(kind, **arguments)
        block = replace(block, **changes)

        used = {key: getattr(block, key) for key in (*_BLOCK_FIELDS, "offset") if hasattr(block, key)}
        if block.prior.custom is None:
            used["prior"] = {"kind": block.prior.kind, "arguments": list(block.prior.arguments.items())}
        self._used.setdefault(block.name, {}).update(used)
        return block
