"""The family for symbols."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.distributions import constraints

from bayeshmm.data.columns import find_levels
from bayeshmm.data.table import Table, is_missing, listed
from bayeshmm.declare.families.family import Arrays, Family, Update, parameter
from bayeshmm.declare.param import Setting
from bayeshmm.errors import DataError, ModelError
from bayeshmm.kernels.fusion import stored_if_large
from bayeshmm.kernels.semirings import safe_log


class Categorical(Family):
    """`symbols` lists the alphabet in the order of the last axis of `probs`; a count n means 0 to n-1.

    By default it is the categories of a categorical dtype, in their order; otherwise the training data's values in
    sorted order, or 0 to the largest for codes that start at 0.
    """

    probs: Setting = parameter("simplex", axes=("symbol",))
    symbols: Any = None

    support = constraints.nonnegative_integer
    closed_forms: ClassVar = {"probs": "Dirichlet"}

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.symbols is None:
            return
        symbols = range(self.symbols) if isinstance(self.symbols, int | np.integer) else self.symbols
        if not isinstance(symbols, Iterable):
            raise ModelError(f"symbols is {symbols!r}, but it must be a list of symbols, or their number.")
        symbols = tuple(symbol.item() if isinstance(symbol, np.generic) else symbol for symbol in symbols)
        if len(set(symbols)) < max(len(symbols), 1):
            raise ModelError(f"symbols must list each symbol once, but it is [{listed(symbols)}].")
        object.__setattr__(self, "symbols", symbols)

    def bare(self) -> Self:
        return replace(super().bare(), symbols=None)

    def alphabet(self, table: Table, column: str, size: int | None) -> Sequence[Any]:
        """The symbols, where `size` is the length of any probabilities that the user gave."""
        if self.symbols is not None:
            return range(len(self.symbols)) if self.symbols == tuple(range(len(self.symbols))) else self.symbols
        found = find_levels(table, column)
        if size is None and len(found) > 1000 and len(found) > 0.9 * (~is_missing(table[column])).sum():
            raise DataError(
                f"Column {column!r} has {len(found):,} different values in {table.num_rows:,} rows, so it looks like "
                "an ID or a measurement. Choose another family, or list its alphabet with symbols=."
            )
        if column in table.categories:
            declared = find_levels(table, column, keep_unused=True)
            if size in (None, len(declared)):
                return declared
        codes = all(type(symbol) is int for symbol in found)
        if size is not None:
            return range(size) if codes and len(found) != size else found
        return range(found[-1] + 1) if codes and found and found[0] == 0 and found[-1] < 4 * len(found) else found

    @staticmethod
    def _at_codes(table: Array, values: Array) -> Array:
        """Look each row's symbol up in a table of shape (1 or rows, cells, symbols). A missing one finds zeros."""
        codes = jnp.where(jnp.isnan(values[:, 0]), table.shape[-1], values[:, 0]).astype(jnp.uint32)
        table = jnp.pad(table, ((0, 0), (0, 0), (0, 1)))
        if len(table) > 1:
            return table[jnp.arange(len(codes)), :, codes]
        return stored_if_large(stored_if_large(table[0].T)[codes])

    def log_density(self, values: Array, params: Arrays) -> Array:
        probs = params["probs"]
        if len(probs) == 1:
            return self._at_codes(safe_log(probs), values)
        # With a formula, selecting first leaves one logarithm a cell, and the gradient needs no scatter.
        codes, by_symbol = values[:, 0], probs.T
        selected = jnp.where(codes == np.arange(len(by_symbol))[:, None, None], by_symbol, 0).sum(0)
        return safe_log(jnp.where(jnp.isnan(codes), 1, selected)).T

    def estimate(self, update: Update, values: Array, weights: Array) -> None:
        codes = jnp.nan_to_num(values[:, 0], nan=-1).astype(jnp.int32)
        update("probs", jax.ops.segment_sum(weights, codes, update.params["probs"].shape[-1]).T)

    def sample(self, key: Array, values: Array, params: Arrays) -> Array:
        cumulative = params["probs"].cumsum(-1)
        levels = (1 - jax.random.uniform(key, (len(values), 1), cumulative.dtype)) * cumulative[..., -1]
        if len(cumulative) == 1:
            return jax.vmap(jnp.searchsorted, (0, 1), 1)(cumulative[0], levels)[..., None]
        return (cumulative < levels[..., None]).sum(-1, keepdims=True)

    def cdfs(self, values: Array, params: Arrays) -> tuple[Array, Array]:
        upper = self._at_codes(params["probs"].cumsum(-1), values)[..., None]
        return upper - self._at_codes(params["probs"], values)[..., None], upper
