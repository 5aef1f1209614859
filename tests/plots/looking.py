"""Models that the tests share, and ways to read back what a figure shows."""

import io
from xml.etree import ElementTree

import jax.numpy as jnp
import matplotlib
import numpy as np
import numpyro
import numpyro.distributions as dist
from matplotlib.collections import PathCollection
from matplotlib.patches import StepPatch

import bayeshmm as bh

KNOWN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]], "y_mean": [0, 4], "y_sd": [1, 0.5]}
ODD_COLUMN, ODD_STATES = r"<i>$\bad$ & co", ["_calm", "<b>$x^$"]


def counting(data):
    transition = numpyro.sample("transition", dist.Dirichlet(jnp.ones((2, 2))).to_event(1))
    rate = numpyro.sample("rate", dist.Gamma(2.0, 0.1).expand([2]).to_event(1))
    chain = bh.HiddenMarkov(jnp.full(2, 0.5), transition, dist.Poisson(rate), num_steps=len(data["count"]))
    numpyro.sample("count", chain, obs=data["count"])


def texts(figure):
    """Each line of text as it is rendered."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        figure.savefig(file, format="svg")
    return [node.text for node in ElementTree.fromstring(file.getvalue()).iterfind(".//{*}text")]


def dots(axes):
    """The places of a panel's dots, and their colours."""
    (scatter,) = (item for item in axes.collections if isinstance(item, PathCollection))
    return np.ma.filled(scatter.get_offsets(), np.nan), scatter.get_facecolors()[:, :3]


def strips(axes):
    """The (bins, states) probabilities in the last panel, scaled so that they add up to one."""
    steps = [patch.get_data() for patch in axes.patches if isinstance(patch, StepPatch)]
    heights = np.stack([step.baseline - step.values for step in steps], 1)
    return heights / heights[0].sum()
