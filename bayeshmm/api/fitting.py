"""From a model, data and options to what is known of the parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax

from bayeshmm.api.arguments import checked_dtype, checked_options
from bayeshmm.data.table import Table
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.given import as_params, structural_zeros
from bayeshmm.declare.handwritten import HandwrittenBinding
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.packing import Packing
from bayeshmm.declare.problem import Binding, Params, Target
from bayeshmm.errors import ModelError
from bayeshmm.inference.estimate import Estimate, Finding, Options
from bayeshmm.inference.point import fit_point
from bayeshmm.inference.posterior import fit_posterior
from bayeshmm.inference.room import make_room
from bayeshmm.inference.stays import LONGEST_STAY, cut_off_findings, rows_at_cut_off
from bayeshmm.inference.workers import one_at_a_time
from bayeshmm.queries.alignment import carried_over
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.known import KnownParameters

_KEPT_FOR_REFITS = (
    "num_chains",
    "num_warmup",
    "num_samples",
    "target_accept",
    "num_starts",
    "batch_size",
    "max_iter",
    "progress",
)

Start = Params | Knowledge | None


def learn(
    model: Any,
    data: Any,
    method: str,
    *,
    init: Any = None,
    dtype: Any = "float64",
    state_axes: Any = None,
    integrate: Any = None,
    devices: Any = None,
    parallel_in_time: bool | None = None,
    packing: Packing | None = None,
    **settings: Any,
) -> Knowledge:
    """`init` is a dict of parameters, or the `Knowledge` of an earlier fit."""
    options, dtype = checked_options(method, settings), checked_dtype(dtype)
    if init is not None and (options.num_starts or 1) > 1:
        raise ModelError("init= is one start, so num_starts= cannot ask for more. Leave one of them out.")
    targets: dict[str, Target] = {"mle": "likelihood", "map": "posterior"}
    target = "sampler" if method in ("nuts", "svi") else targets[options.estimate]
    init = init.given if isinstance(init, KnownParameters) else init
    init = init if init is None or isinstance(init, Knowledge) else as_params(init, "init")
    make_room()
    with jax.enable_x64(dtype == "float64"):
        binding: Binding
        if isinstance(model, HMM):
            if state_axes is not None or integrate is not None:
                raise ModelError("state_axes= and integrate= are for hand-written models: a bh.HMM knows its own.")
            packing = (packing or Packing())._replace(parallel=parallel_in_time)
            bind = partial(DeclaredBinding, model, target=target, packing=packing, **_inherited(init))
            fit = _fit_declared if devices is None else partial(_fit_sharded, model=model, devices=devices)
            binding, estimate = fit(bind, model.reader.read(data), method, init, options)
        elif callable(model):
            if devices is not None or parallel_in_time is not None:
                raise ModelError("devices= and parallel_in_time= need a bh.HMM, whose rows bayeshmm lays out.")
            binding = HandwrittenBinding(model, data, target, state_axes=state_axes, integrate=integrate)
            binding.check_priors()
            with one_at_a_time(not binding.is_thread_safe):
                estimate = _run(binding, method, init, options)
        else:
            raise ModelError(f"The model must be a bh.HMM or a NumPyro model function, not a {type(model).__name__}.")
    estimate = _with_findings(estimate, [Finding("doubt", note) for note in binding.notes])
    kept = {name: getattr(options, name) for name in _KEPT_FOR_REFITS if name in settings}
    return Knowledge(model, binding, estimate, options.seed, dtype, kept)


def _with_findings(estimate: Estimate, findings: list[Finding]) -> Estimate:
    return replace(estimate, findings=estimate.findings + findings)


def _inherited(init: Start) -> dict[str, Any]:
    """What a start says of the model's structure."""
    if isinstance(init, Knowledge):
        return {name: getattr(init.binding, name, None) for name in ("given", "zeros", "longest_stay")}
    return {"given": init, "zeros": structural_zeros(init or {})}


def _run(binding: Binding, method: str, init: Start, options: Options) -> Estimate:
    start = None
    if init is not None:
        start = carried_over(init, binding) if isinstance(init, Knowledge) else binding.given_values(init)
    estimate = (fit_point if method in ("em", "gradient") else fit_posterior)(binding, method, start, options)
    return _with_findings(estimate, cut_off_findings(binding, estimate.params))


def _fit_declared(
    bind: Callable[..., DeclaredBinding], table: Table, method: str, init: Start, options: Options
) -> tuple[Binding, Estimate]:
    binding = _with_long_enough_stays(bind, table, init, options)
    return binding, _run(binding, method, init, options)


def _with_long_enough_stays(
    bind: Callable[..., DeclaredBinding], table: Table, init: Start, options: Options
) -> DeclaredBinding:
    """For a semi-Markov model, rough fits try ever longer cut-offs until the cut-off no longer matters."""
    binding = bind(table)
    while binding.may_lengthen_stays and binding.longest_stay < min(LONGEST_STAY, table.lengths.max()):
        rough = _run(binding, "em", init, Options(options.seed, options.num_starts, max_iter=100, tol=1e-3))
        if not cut_off_findings(binding, rough.params):
            break
        far_off = rows_at_cut_off(binding, rough.params) > 0.25 * table.num_rows
        binding = bind(table, longest_stay=binding.longest_stay * (4 if far_off else 2))
    return binding


def _fit_sharded(
    bind: Callable[..., DeclaredBinding],
    table: Table,
    method: str,
    init: Start,
    options: Options,
    model: HMM,
    devices: Any,
) -> tuple[Binding, Estimate]:
    from bayeshmm.api import sharding

    mesh = sharding.mesh_of(devices)
    spans_processes = sharding.spans_processes(mesh)
    if method == "svi" or options.batch_size or (spans_processes and options.checkpoint):
        raise ModelError("devices= cannot go with minibatches or method='svi', nor with checkpoint= across processes.")
    known = sharding.pooled_sample(model, table) if spans_processes else table
    binding = _with_long_enough_stays(bind, known, init, options)
    with one_at_a_time():
        spread = sharding.sharded(binding, table, mesh)
        estimate = _run(spread, method, init, options)
        return binding, replace(estimate, shared=sharding.shared_results(spread, estimate) if spans_processes else {})
