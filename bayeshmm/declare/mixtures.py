"""Which axes of which sites run over the components of a mixture."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from bayeshmm.declare.blocks.block import Block
from bayeshmm.declare.problem import Reported, Values


class ComponentAxes(NamedTuple):
    state: int | None  # None where all states share the site
    component: int


class Mixture(NamedTuple):
    """The parameters of one mixture emission."""

    axes: dict[str, ComponentAxes]  # by site
    num_components: int
    state_groups: np.ndarray  # for each state, an index that it shares with the states that share its components
    is_symmetric: Callable[[np.ndarray], bool]  # whether the target is the same after this permutation in any group


def permute_components(values: Values, axes: Mapping[str, ComponentAxes], orders: np.ndarray) -> Values:
    """Return the values, with new component c of state k in draw d being old component `orders[d, k, c]`.

    Args:
        values: arrays with one leading axis, of draws.
        axes: the sites to permute.
        orders: (draws or 1, states, components).
    """
    permuted = {}
    for name, (state_axis, component_axis) in axes.items():
        index = orders[:, 0] if state_axis is None else orders
        destination = [axis + 1 for axis in (state_axis, component_axis) if axis is not None]
        source = list(range(1, index.ndim))
        index = index.reshape(index.shape + (1,) * (values[name].ndim - index.ndim))
        permuted[name] = np.take_along_axis(values[name], np.moveaxis(index, source, destination), component_axis + 1)
    return values | permuted


def find_declared_mixtures(
    blocks: Mapping[str, Block], reported: Mapping[str, Reported], num_states: int
) -> list[Mixture]:
    """Return one mixture for each output whose parameters have a `component` dimension."""
    axes_by_dimension: dict[str, dict[str, ComponentAxes]] = {}
    for name, block in blocks.items():
        for axis, dimension in enumerate(reported[name].dims):
            if dimension.endswith("_component"):
                # On arcs there are two state axes, and all arcs are permuted together.
                state_axis = block.site.state_axes[0] if len(block.site.state_axes) == 1 else None
                axes_by_dimension.setdefault(dimension, {})[name] = ComponentAxes(state_axis, axis)
    mixtures = []
    for axes in axes_by_dimension.values():
        name, (_, component_axis) = next(iter(axes.items()))
        is_linked = sum(_link_states(blocks[name], own, num_states) for name, own in axes.items())
        state_groups = connected_components(is_linked, directed=False)[1]
        is_symmetric = partial(_are_blocks_symmetric, blocks, axes)
        mixtures.append(Mixture(axes, blocks[name].site.shape[component_axis], state_groups, is_symmetric))
    return mixtures


def _link_states(block: Block, axes: ComponentAxes, num_states: int) -> np.ndarray:
    """Return whether each pair of states shares a free entry of the block."""
    if axes.state is None:
        return np.ones((num_states, num_states), bool)
    ties = np.moveaxis(block.leader.array, axes.state, 0).reshape(num_states, -1)
    return ((ties[:, None] == ties) & (ties >= 0)).any(-1)


def _are_blocks_symmetric(blocks: Mapping[str, Block], axes: Mapping[str, ComponentAxes], order: np.ndarray) -> bool:
    """A block checks its priors, fixed entries and ties along whichever axis it is told runs over states."""
    return all(
        replace(blocks[name], site=blocks[name].site._replace(state_axes=(own.component,))).is_symmetric(order)
        for name, own in axes.items()
    )
