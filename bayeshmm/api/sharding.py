"""Spreading the training sequences over devices, and over the processes of `jax.distributed`."""

import copy
import io
import json
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import process_allgather
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bayeshmm.data.table import Table, concatenate, factorize
from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.declared import Declared
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.packing import Packing, pack
from bayeshmm.errors import ModelError
from bayeshmm.inference.estimate import Estimate
from bayeshmm.inference.laplace import MOST_PARAMETERS, Laplace

_SAMPLE_ROWS = 20_000


def mesh_of(devices: Any) -> Mesh:
    chosen = jax.devices() if isinstance(devices, str) and devices == "all" else devices
    if not isinstance(chosen, list | tuple) or not chosen or not all(isinstance(item, jax.Device) for item in chosen):
        raise ModelError(f"devices is {devices!r}, but it must be 'all' or a list from jax.devices().")
    return Mesh(np.array(sorted(chosen, key=lambda device: device.process_index)), ("lanes",))


def spans_processes(mesh: Mesh) -> bool:
    return len(mesh.local_devices) < mesh.size


def _from_every_process(value: Any) -> list[Any]:
    from bayeshmm.storage.arrays import Shelf

    shelf, buffer = Shelf(), io.BytesIO()
    manifest = json.dumps(shelf.put(value))
    arrays: dict[str, Any] = {str(name): array.to_numpy() for name, array in shelf.dataset.items()}
    np.savez(buffer, manifest=manifest, **arrays)
    sizes = process_allgather(np.int32(buffer.tell()))
    payloads = process_allgather(np.frombuffer(buffer.getvalue().ljust(int(sizes.max())), np.uint8))
    received = (
        dict(np.load(io.BytesIO(payload[:size].tobytes()))) for payload, size in zip(payloads, sizes, strict=True)
    )
    return [Shelf(arrays).get(json.loads(str(arrays["manifest"]))) for arrays in received]


def pooled_sample(model: HMM, table: Table) -> Table:
    """The same few sequences on every process, which priors, centres, alphabets and starts are learned from.

    Each process gives an even spread of its own, and whichever others first show one of its categories.
    """
    chosen = np.arange(len(table.lengths)) % -(-table.num_rows * jax.process_count() // _SAMPLE_ROWS) == 0
    symbols = {column for columns, family in model.outputs.values() if hasattr(family, "symbols") for column in columns}
    for name in table.columns.keys() - {*model.sequence, model.time}:
        if name in symbols or name == model.known_states or table[name].dtype.kind == "O":
            chosen[table.sequence[np.unique(factorize(table[name].ravel())[0], return_index=True)[1]]] = True
    return concatenate(_from_every_process(table.take(np.flatnonzero(chosen[table.sequence]))))


def sharded(binding: DeclaredBinding, table: Table, mesh: Mesh) -> DeclaredBinding:
    """The binding, with training rows that lie across the mesh. `table` is this process's share of them."""
    lanes = len(mesh.local_devices)
    packing = Packing(lanes=lanes, parallel=binding.packing.parallel, mesh=mesh)
    bound = pack(binding, table, packing)
    if spans_processes(mesh):
        bound = pack(binding, table, packing._replace(size=int(process_allgather(np.int32(bound.layout.size)).max())))
    problem = bound.problem
    assert isinstance(problem, Declared)
    rows = problem.rows
    unusual = not problem.is_by_slot or bool(problem.integrated)
    if spans_processes(mesh) and process_allgather(np.array(unusual)).any():
        raise ModelError(
            "Several processes cannot share a model with random effects, continuous time, partly missing vectors, "
            "or a start that depends on covariates. Fit it on the devices of one process."
        )

    def place(array: np.ndarray) -> Any:
        if len(array) != bound.layout.size:
            return array
        array = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        return jax.make_array_from_process_local_data(NamedSharding(mesh, PartitionSpec("lanes")), array)

    result = copy.copy(binding)
    problem = replace(
        problem, rows=jax.tree.map(place, rows), schedule=problem.schedule._replace(lanes=mesh.size), labelled=False
    )
    result.training, result.unsharded = replace(bound, problem=problem, processes=mesh.size // lanes), binding
    return result


def shared_results(binding: DeclaredBinding, estimate: Estimate) -> dict[str, Any]:
    """What a `Fit` works out on first use, but which needs every process."""
    bound, problem = binding.training, binding.training.problem
    totals = process_allgather(np.array([bound.observed.sum(), len(bound.table.lengths)], np.int32)).sum(0, np.int64)
    shared: dict[str, Any] = dict(zip(("observations", "sequences"), totals.tolist(), strict=True))
    if estimate.draws is None and problem.size <= MOST_PARAMETERS:
        shared["laplace"] = Laplace(problem, problem.recover(estimate.params)).to_arrays()
    return shared
