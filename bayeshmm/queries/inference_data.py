"""A fit as the groups of arrays that ArviZ reads."""

from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax import Array

from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.packing import Packing, pack
from bayeshmm.declare.problem import Binding, Params, Problem, Values
from bayeshmm.declare.traced import Traced
from bayeshmm.inference.mixing import unwrapped
from bayeshmm.inference.nuts import MAX_TREE_DEPTH
from bayeshmm.inference.objective import on_host, report
from bayeshmm.inference.posterior import random_keys
from bayeshmm.kernels.compiling import program
from bayeshmm.queries.checks import compute_output_log_densities, pointwise_log_likelihood
from bayeshmm.queries.drawing import draw_fresh
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.subject import Subject, check_draws_size

if TYPE_CHECKING:
    import xarray as xr

_PRIOR_DRAWS = 1000
_MOST_NUMBERS = 2e7  # in one group of draws times rows


def netcdf_name(name: str) -> str:
    return name.replace("/", "_per_")


def _labels(values: list[Any]) -> np.ndarray:
    """Labels become text unless one plain netCDF type holds them all exactly."""
    if len(set(map(type, values))) == 1 and isinstance(values[0], str | int | float):
        labels = np.array(values)
        if labels.dtype.kind != "O" and labels.tolist() == values:
            return labels
    return np.array(list(map(str, values)))


def dataset(arrays: dict[str, tuple[tuple[str, ...], np.ndarray]], coords: dict[str, Any]) -> "xr.Dataset":
    """A variable whose name is taken, by a dimension or another variable, gets a trailing underscore."""
    import xarray as xr

    sizes = {dim: size for dims, values in arrays.values() for dim, size in zip(dims, values.shape, strict=True)}
    labels = {
        netcdf_name(dim): _labels(coords[dim])
        if isinstance(coords.get(dim), list)
        else coords.get(dim, np.arange(size))
        for dim, size in sizes.items()
    }
    variables: dict[str, tuple[tuple[str, ...], np.ndarray]] = {}
    for name, (dims, values) in arrays.items():
        key = netcdf_name(name)
        while key in variables or key in labels or key in ("chain", "draw"):
            key += "_"
        variables[key] = (tuple(map(netcdf_name, dims)), values)
    return xr.Dataset(variables, labels, {"inference_library": "bayeshmm"})


def parameter_group(binding: Binding, draws: Params, every: bool = False) -> "xr.Dataset":
    """Parameters that are wholly fixed are left out unless `every`: ArviZ cannot plot a constant."""
    varying = {name: values for name, values in draws.items() if every or (values != values[0, 0]).any()}
    arrays = {
        name: (
            ("chain", "draw", *binding.reported[name].dims),
            unwrapped(values, binding.reported[name].scale),
        )
        for name, values in varying.items()
    }
    return dataset(arrays, binding.coords)


def _find_complete_rows(binding: Binding, output: str) -> np.ndarray:
    return np.flatnonzero(~np.isnan(binding.training.outputs[output]).any(1) & binding.training.observed)


def _output_group(binding: Binding, outputs: dict[str, np.ndarray], leading: tuple[str, ...]) -> "xr.Dataset":
    """Only rows that were observed, since ArviZ's checks take no gaps. Symbols are their codes."""
    arrays, coords = {}, {}
    for name, values in outputs.items():
        seen = _find_complete_rows(binding, name)
        whole = name in binding.whole_outputs and np.isfinite(values[..., seen, :]).all()
        values = values[..., seen, :].astype(int if whole else float)
        dims = (*leading, f"{name}_row", f"{name}_column")
        arrays[name] = (dims, values) if values.shape[-1] > 1 else (dims[:-1], values[..., 0])
        coords[f"{name}_row"] = seen
    return dataset(arrays, coords)


@program
def _from_prior(problem: Problem, keys: Array) -> Values:
    return jax.lax.map(problem.sample_prior, keys)


def prior_draws(binding: Binding, count: int, rng: np.random.Generator) -> Values:
    check_draws_size(count, binding.training.layout.size, 1, {})
    return on_host(_from_prior(binding.training.problem.for_drawing(), random_keys(rng, count)))


def _predictive(binding: Binding, draws: Values, chains: int, rng: np.random.Generator) -> "xr.Dataset":
    """Fresh states and outputs for the training rows. Lags stay at their observed values."""
    bound = binding.training
    if isinstance(binding, DeclaredBinding):
        bound = pack(binding, bound.table, Packing(draw="observed"), bound.outputs)
    per_chain = len(next(iter(draws.values()))) // chains
    size = sum(values.size for values in bound.outputs.values())
    kept = int(np.clip(_MOST_NUMBERS // (chains * size + 1), 1, per_chain))
    chosen = np.arange(kept) * per_chain // kept
    some = {name: value[(np.arange(chains)[:, None] * per_chain + chosen).ravel()] for name, value in draws.items()}
    subject = Subject(binding, bound, {name: value[0] for name, value in some.items()}, some)
    outputs = draw_fresh(subject, random_keys(rng, chains * kept)).outputs
    group = _output_group(
        binding,
        {name: values.reshape(chains, kept, *values.shape[1:]) for name, values in outputs.items()},
        ("chain", "draw"),
    )
    return group.assign_coords(draw=chosen) if outputs else group


def prior_groups(binding: Binding, count: int, rng: np.random.Generator) -> dict[str, "xr.Dataset"]:
    values = prior_draws(binding, count, rng)
    params = report(binding, values)
    return {
        "prior": parameter_group(binding, {name: value[None] for name, value in params.items()}),
        "prior_predictive": _predictive(binding, values, 1, rng),
    }


def observed_group(binding: Binding) -> dict[str, "xr.Dataset"]:
    return {"observed_data": _output_group(binding, binding.training.outputs, ())}


def core_groups(knowledge: Knowledge) -> dict[str, "xr.Dataset"]:
    """The draws, the sampler's statistics and the data."""
    binding, statistics = knowledge.trained("idata"), knowledge.estimate.statistics
    if "tree_depth" in statistics:
        statistics = statistics | {"reached_max_treedepth": statistics["tree_depth"] >= MAX_TREE_DEPTH}
    groups = {"posterior": parameter_group(binding, knowledge.draws)} | observed_group(binding)
    return groups | (
        {"sample_stats": dataset({name: (("chain", "draw"), values) for name, values in statistics.items()}, {})}
        if statistics
        else {}
    )


def log_likelihood_group(knowledge: Knowledge, by_sequence: bool, num_draws: int | None = None) -> "xr.Dataset":
    binding = knowledge.trained("loo()")
    chains = len(next(iter(knowledge.draws.values())))
    subject = knowledge.subject(None, averaged=True, num_draws=num_draws and max(num_draws // chains, 1) * chains)
    values = pointwise_log_likelihood(subject, by_sequence)
    observed = binding.training.observed
    outputs = binding.training.outputs
    name = next(iter(outputs)) if len(outputs) == 1 else "outputs"
    unit, labels = (
        ("sequence", np.unique(binding.training.table.sequence[observed]))
        if by_sequence
        else (f"{name}_row", np.flatnonzero(observed))
    )
    return dataset({name: (("chain", "draw", unit), values.reshape(chains, -1, values.shape[1]))}, {unit: labels})


def _make_output_density_group(binding: Binding, subject: Subject, num_chains: int) -> "xr.Dataset":
    """For each output, its log density on each row given all other data, adjusted to add up as the likelihood does.

    ArviZ reads this one group in two ways: `loo` takes each entry as a leave-one-out density, and `psense` takes their
    sum as the log-likelihood, up to a constant. In an HMM the two differ. Each draw's difference, less its mean, is
    shared equally between the n entries: the sum becomes exact, and an entry moves by O(1 / n).
    """
    by_row, joint = compute_output_log_densities(subject)
    rows = {name: _find_complete_rows(binding, name) for name in by_row}
    densities = {name: values[:, rows[name]] for name, values in by_row.items() if len(rows[name])}
    difference = joint - sum(values.sum(1) for values in densities.values())
    share = (difference - difference.mean())[:, None] / max(sum(map(len, rows.values())), 1)
    arrays: dict[str, tuple[tuple[str, ...], np.ndarray]] = {
        name: (("chain", "draw", f"{name}_row"), (values + share).reshape(num_chains, -1, values.shape[1]))
        for name, values in densities.items()
    }
    return dataset(arrays, {f"{name}_row": index for name, index in rows.items()})


def _compute_log_priors(problem: Problem, values: Values) -> Values:
    """Random effects are left out: power-scaling applies to the top level of a hierarchy only."""
    if isinstance(problem, Declared):
        priors = {name: block.log_prior(values[name]) for name, block in problem.blocks.items() if block.site.size}
    else:
        assert isinstance(problem, Traced)
        priors = problem.evaluate(values).priors
    return {name: prior for name, prior in priors.items() if name not in problem.integrated}


def _make_log_prior_group(subject: Subject, num_chains: int) -> "xr.Dataset":
    priors = subject.stack(_compute_log_priors)
    return dataset({name: (("chain", "draw"), prior.reshape(num_chains, -1)) for name, prior in priors.items()}, {})


def all_groups(knowledge: Knowledge) -> dict[str, "xr.Dataset"]:
    binding, rng = knowledge.trained("idata"), np.random.default_rng(knowledge.seed)
    groups, draws = core_groups(knowledge), knowledge.thinned(None)
    chains = len(next(iter(knowledge.draws.values())))
    groups["posterior_predictive"] = _predictive(binding, draws, chains, rng)
    if binding.target != "likelihood":
        groups |= prior_groups(binding, _PRIOR_DRAWS, rng)
    if knowledge.estimate.draws is None:
        return groups
    subject = knowledge.subject(None, averaged=True)
    groups["log_prior"] = _make_log_prior_group(subject, chains)
    size = binding.training.observed.sum() * len(binding.training.outputs) * subject.num_draws
    if not binding.feeds_back and 0 < size <= _MOST_NUMBERS:
        groups["log_likelihood"] = _make_output_density_group(binding, subject, chains)
    return groups


def for_arviz(groups: dict[str, "xr.Dataset"]) -> "xr.DataTree":
    import xarray as xr

    return xr.DataTree.from_dict({name: group for name, group in groups.items() if group.data_vars})
