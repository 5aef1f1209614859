"""Out-of-sample densities by Pareto-smoothed importance sampling: of steps, of sequences, or of the future."""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayeshmm.api.fitting import learn
from bayeshmm.errors import ModelError, check_choice
from bayeshmm.inference.mixing import mixing
from bayeshmm.queries.inference_data import log_likelihood_group, parameter_group
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.states import log_scores_by_draw

_GOOD_K = 0.7


def default_kind(knowledge: Knowledge) -> str:
    binding = knowledge.with_data("loo()")
    return "step" if not binding.feeds_back else "sequence" if len(binding.training.table.lengths) >= 10 else "future"


def loo(knowledge: Knowledge, kind: str | None, num_draws: int | None, start: int | None) -> Any:
    import arviz_stats
    import xarray as xr

    binding = knowledge.with_data("loo()")
    kind = kind or default_kind(knowledge)
    check_choice("kind", kind, ("step", "sequence", "future"))
    if knowledge.estimate.draws is None:
        raise ModelError("loo() needs a posterior. Fit with method='nuts', or compare point fits by aic and bic.")
    if kind == "future":
        return _leave_future_out(knowledge, start, num_draws)
    if kind == "step" and binding.feeds_back:
        raise ModelError(
            "A row that later rows use as a lag cannot be left out alone. Use kind='sequence' or kind='future'."
        )
    if kind == "sequence" and len(binding.training.table.lengths) < 2:
        raise ModelError(
            "kind='sequence' needs several sequences, and the data is one. Use kind='step' or kind='future'."
        )
    group = log_likelihood_group(knowledge, kind == "sequence", num_draws)
    (values,) = group.data_vars.values()
    # ArviZ refuses a density that is the same in every draw, so that one gets a hair's variation.
    constant = values.max(("chain", "draw")) - values.min(("chain", "draw")) < 1e-9
    group = (
        group + constant * 1e-9 * values.copy(data=np.random.default_rng(0).normal(size=values.shape))
        if constant.any()
        else group
    )
    efficiency = (
        np.nanmean(mixing(values.to_numpy()[..., :: values.shape[-1] // 20 + 1] + 0.0).ess_bulk) / values[..., 0].size
    )
    tree = xr.DataTree.from_dict(
        {
            "posterior": parameter_group(binding, knowledge.draws).isel(draw=slice(values.shape[1])),
            "log_likelihood": group,
        }
    )
    return arviz_stats.loo(tree, pointwise=True, reff=float(np.clip(np.nan_to_num(efficiency, nan=1), 0.05, 1)))


def _leave_future_out(knowledge: Knowledge, start: int | None, num_draws: int | None) -> Any:
    """Each row's density given only the earlier rows (Buerkner, Gabry and Vehtari, 2020).

    A posterior fitted to the rows before `start` is reweighted as rows arrive, and refitted once that fails.
    """
    import xarray as xr
    from arviz_stats.base import array_stats
    from arviz_stats.utils import ELPDDataLFO

    binding = knowledge.declared("loo(kind='future')")
    table, observed = binding.training.table, binding.training.observed
    start = table.num_rows // 2 if start is None else start
    if not 0 < start < table.num_rows:
        raise ModelError(f"start is {start}, but it must leave some of the {table.num_rows} rows on each side.")
    densities, shapes, fitted_rows, row = {}, {}, [], start
    while row < table.num_rows:
        fitted_rows.append(row)
        options: dict[str, Any] = knowledge.options | {"progress": False}
        refit = learn(
            knowledge.model,
            table.take(np.arange(row)),
            knowledge.estimate.method,
            seed=knowledge.seed,
            dtype=knowledge.dtype,
            **options,
        )
        scores = log_scores_by_draw(refit.subject(table, averaged=True, num_draws=num_draws))
        log_ratios = np.zeros(scores.shape[1])
        for row in range(row, table.num_rows + 1):  # noqa: B020
            weights, shape = array_stats.psislw(-log_ratios) if np.ptp(log_ratios) > 1e-9 else (log_ratios, 0.0)
            if row == table.num_rows or shape > _GOOD_K:
                break
            if observed[row]:
                densities[row], shapes[row] = (logsumexp(weights + scores[row]) - logsumexp(weights), float(shape))
            log_ratios = log_ratios + scores[row]
    pointwise, pareto_k = (xr.DataArray(list(values.values()), {"row": list(values)}) for values in (densities, shapes))
    in_sample = logsumexp(
        log_scores_by_draw(knowledge.subject(None, averaged=True, num_draws=num_draws))[list(densities)], 1
    ) - np.log(scores.shape[1])
    return ELPDDataLFO(
        elpd=float(pointwise.sum()),
        se=float(np.sqrt(len(pointwise)) * pointwise.std()),
        p=float(in_sample.sum() - pointwise.sum()),
        n_samples=scores.shape[1],
        n_data_points=len(pointwise),
        scale="log",
        warning=False,
        good_k=_GOOD_K,
        elpd_i=pointwise,
        pareto_k=pareto_k,
        forecast_horizon=1,
        min_observations=start,
        refits=np.array(fitted_rows[1:], int),
        n_refits=len(fitted_rows) - 1,
        p_lfo_i=in_sample - pointwise,
    )
