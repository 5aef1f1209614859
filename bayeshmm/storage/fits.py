"""A fit in an archive: its declaration, its training data, and its results in the data's own units.

Loading binds the declaration to that data again, with the priors, bounds and scales that the fit was made with.
"""

import os
from typing import Any

import jax

from bayeshmm.declare.binding import DeclaredBinding
from bayeshmm.declare.defaults import Defaults
from bayeshmm.declare.handwritten import HandwrittenBinding
from bayeshmm.declare.hmm import HMM
from bayeshmm.declare.problem import Binding
from bayeshmm.errors import ModelError
from bayeshmm.inference.estimate import Estimate, Finding
from bayeshmm.queries.inference_data import core_groups
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.known import KnownParameters
from bayeshmm.storage.archive import Archive, write_archive
from bayeshmm.storage.arrays import Shelf
from bayeshmm.storage.declaration import from_json, to_json
from bayeshmm.storage.format_1 import Format1Defaults


def shelve_fit(knowledge: Knowledge, shelf: Shelf) -> dict[str, Any]:
    """The header of one fit, whose arrays go on the shelf."""
    estimate, binding = knowledge.estimate, knowledge.binding
    header = {"model": to_json(knowledge.model), "dtype": knowledge.dtype}
    if isinstance(knowledge, KnownParameters):
        return header | {"given": shelf.put(knowledge.given)}
    if isinstance(binding, DeclaredBinding):
        setting = {
            "data": binding.training.table,
            "given": binding.given,
            "zeros": binding.zeros,
            "longest_stay": binding.longest_stay,
            "revision": binding.revision,
        }
        header["defaults"] = binding.defaults.to_json()
    else:
        assert isinstance(binding, HandwrittenBinding)
        setting = {"data": binding.data, "state_axes": binding.state_axes, "integrate": binding.integrate}
    return header | {
        "binding": shelf.put(setting | {"target": binding.target}),
        "estimate": shelf.put(vars(estimate)),
        "seed": knowledge.seed,
        "options": knowledge.options,
    }


def unshelve_fit(header: dict[str, Any], shelf: Shelf, model: Any) -> Knowledge:
    if header["model"] is not None:
        model = from_json(header["model"])
    elif model is None:
        raise ModelError(
            "This fit's model holds your own code, which is never saved. Pass it: bh.load(path, model=...)."
        )
    if "given" in header:
        return KnownParameters(model, shelf.get(header["given"]))
    setting, fields = shelf.get(header["binding"]), shelf.get(header["estimate"])
    if isinstance(model, HMM) != ("zeros" in setting):
        raise ModelError("model= is not the kind of model that this fit was made with.")
    if isinstance(model, HMM) and shelf.version == 1:
        setting |= {"defaults": Format1Defaults(), "revision": 1}
    elif isinstance(model, HMM):
        setting["defaults"] = Defaults(header["defaults"])
    with jax.enable_x64(header["dtype"] == "float64"):
        binding: Binding = (DeclaredBinding if isinstance(model, HMM) else HandwrittenBinding)(model, **setting)
    estimate = Estimate(**fields | {"findings": [Finding(*finding) for finding in fields["findings"]]})
    expected = {name: tuple(len(binding.coords[dim]) for dim in item.dims) for name, item in binding.reported.items()}
    found = {name: value.shape for name, value in estimate.params.items()}
    if found != expected:
        raise ModelError(f"The saved parameters are {found}, but the model has {expected}.")
    return Knowledge(model, binding, estimate, header["seed"], header["dtype"], header["options"])


def save_fit(knowledge: Knowledge, path: str | os.PathLike[str]) -> None:
    """The groups that ArviZ reads go beside the shelf, where there are draws to put in them."""
    shelf = Shelf()
    header = shelve_fit(knowledge, shelf)
    groups = core_groups(knowledge) if knowledge.is_uncertain else {}
    write_archive(path, Archive("fit", header, groups | {"bayeshmm": shelf.dataset}))
