import itertools

import numpy as np
import pytest
from scipy.stats import multivariate_normal

import bayeshmm as bh

STRINGS = ["".join(letters) for n in range(1, 5) for letters in itertools.product("ABC", repeat=n)]


def stopping(seed, size, symbols, emit_on="states"):
    rng, arcs = np.random.default_rng(seed), emit_on == "arcs"
    rows = rng.dirichlet(np.ones(size + 1), size)
    params = {
        "initial": np.eye(size)[-1] if arcs else rng.dirichlet(np.ones(size)),
        "transition": rows[:, :-1],
        "stop": rows[:, -1],
        "y_probs": rng.dirichlet(np.ones(len(symbols)), (size,) * (1 + arcs)),
    }
    model = bh.HMM(size, bh.Categorical(symbols=symbols), final="stop", emit_on=emit_on)
    return bh.from_params(model, params)


def ending(seed, symbols, last_row=(0, 0, 1)):
    rng = np.random.default_rng(seed)
    params = {
        "initial": [1, 0, 0],
        "transition": [*rng.dirichlet(np.ones(3), 2), last_row],
        "y_probs": rng.dirichlet(np.ones(len(symbols)), (3, 3)),
    }
    return bh.from_params(bh.HMM(3, bh.Categorical(symbols=symbols), final=[2], emit_on="arcs"), params)


def piece_probability(fit, piece, is_last):
    """By the textbook recursion. A part with a final state hands over on first reaching it."""
    params, model = fit.params, fit.model
    family, alpha = model.emissions["y"], params["initial"]
    if not len(piece) and not model.on_arcs:
        return 0.0
    for step, y in enumerate(piece):
        if "y_cov" in params:
            output = [multivariate_normal(*own).pdf(y) for own in zip(params["y_mean"], params["y_cov"], strict=True)]
        else:
            output = params["y_probs"] @ [symbol == y for symbol in family.symbols]
        if model.on_arcs:
            alpha = (alpha if model.stops or is_last else alpha * [1, 1, 0]) @ (params["transition"] * output)
        else:
            alpha = (alpha @ params["transition"] if step else alpha) * output
    return alpha @ params["stop"] if model.stops else alpha[2]


def convolution(parts, x):
    if len(parts) == 1:
        return piece_probability(parts[0], x, True)
    return sum(
        piece_probability(parts[0], x[:cut], False) * convolution(parts[1:], x[cut:]) for cut in range(len(x) + 1)
    )


PHONEMES = {
    "stop on states": lambda: (stopping(0, 2, "AB"), stopping(1, 1, "CB")),
    "stop on arcs": lambda: (stopping(2, 2, "AB", "arcs"), stopping(3, 1, "CB", "arcs")),
    "final state on arcs": lambda: (ending(4, "AB"), ending(5, "CB")),
}


@pytest.mark.parametrize("kind", PHONEMES)
def test_a_word_is_the_convolution_of_its_phonemes(kind):
    d, ih = PHONEMES[kind]()
    did = bh.join(d, ih, d)
    found = np.exp(did.sequence_log_likelihoods([list(string) for string in STRINGS]))
    expected = np.array([convolution([d, ih, d], string) for string in STRINGS])
    assert 0 < np.count_nonzero(expected) < len(STRINGS)
    np.testing.assert_allclose(found, expected, rtol=1e-10)
    assert did.states[0] == "0:0" and len(did.states) == 2 * len(d.states) + len(ih.states)

    stepwise = bh.join(bh.join(d, ih), d).params
    np.testing.assert_allclose(stepwise["transition"], did.params["transition"], rtol=1e-12)


def gaussian(form, cov):
    params = {"initial": [1, 0], "transition": [[0.5, 0.4], [0, 0.7]], "stop": [0.1, 0.3]}
    model = bh.HMM(2, bh.MultivariateNormal(covariance=form), final="stop")
    return bh.from_params(model, params | {"y_mean": [[0, 1], [2, -1]], "y_cov": [cov, cov]})


def test_covariances_of_different_forms():
    parts = [gaussian("tied", [[2, 1], [1, 3]]), gaussian("spherical", np.eye(2))]
    x = np.random.default_rng(0).normal(size=(6, 2))
    assert bh.join(*parts).log_likelihood(x) == pytest.approx(np.log(convolution(parts, x)), rel=1e-10)


def test_parts_that_cannot_be_joined():
    endless = bh.from_params(bh.HMM(1, bh.Poisson()), {"y_rate": [1]})
    for parts, message in [
        ((), "join takes the Fit"),
        ((endless.model,), "join takes the Fit"),
        ((endless, endless), "Part 0 does not say when it ends"),
        ((stopping(0, 2, "AB"), ending(0, "AB")), "Part 1 differs"),
        ((stopping(0, 2, "AB"), gaussian("diag", np.eye(2))), "one family"),
        ((ending(0, "AB", (0.5, 0, 0.5)), ending(0, "AB")), "move on from, its final state 2"),
    ]:
        with pytest.raises(bh.ModelError, match=message):
            bh.join(*parts)
