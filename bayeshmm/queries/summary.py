"""The table of estimates."""

from typing import TYPE_CHECKING

import numpy as np

from bayeshmm.data.frames import as_frame
from bayeshmm.inference.diagnostics import free_entries, unwrapped_entries
from bayeshmm.inference.entries import entry_names, flattened
from bayeshmm.inference.mixing import mixing
from bayeshmm.queries.knowledge import Knowledge

if TYPE_CHECKING:
    import pandas as pd


def summary(knowledge: Knowledge, level: float) -> "pd.DataFrame":
    """One row for each entry that was estimated; for known parameters, for every entry."""
    binding, estimate = knowledge.binding, knowledge.estimate
    if binding is None:
        entries = {
            f"{name}{list(index)}": value[index]
            for name, value in estimate.params.items()
            for index in np.ndindex(value.shape)
        }
        return as_frame({"estimate": np.array(list(entries.values()))}, list(entries))
    names, estimates = entry_names(binding), flattened(binding, estimate.params)
    if estimate.method == "known":
        return as_frame({"estimate": estimates}, names)
    free = free_entries(binding)
    if estimate.draws is None:
        columns = {name: values[free] for name, values in knowledge.entry_uncertainty.compute_columns(level).items()}
    else:
        draws = unwrapped_entries(binding, estimate.draws)[..., free]
        lower, upper = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], (0, 1))
        columns = {"sd": draws.std((0, 1), ddof=1), "lower": lower, "upper": upper}
        r_hat, bulk, tail = mixing(draws)
        columns |= (
            {"ess_bulk": bulk.round(), "ess_tail": tail.round(), "r_hat": r_hat} if estimate.method == "nuts" else {}
        )
    return as_frame({"estimate": estimates[free]} | columns, names[free])
