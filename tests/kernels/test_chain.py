"""Every form of chain, on every schedule, against enumeration of all paths."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp

from bayeshmm.kernels import blocks, lanes
from bayeshmm.kernels.chain import Chain, Schedule
from bayeshmm.kernels.forward_backward import run_filter, run_smoother, total_log_likelihood
from bayeshmm.kernels.logspace import log_space_smooth
from bayeshmm.kernels.moves import Dense, EdgeList
from bayeshmm.kernels.paths import best_path, random_paths
from bayeshmm.kernels.ranked_paths import ranked_paths
from bayeshmm.kernels.records import Frozen
from bayeshmm.kernels.scaled import ScaledPass
from tests.enumeration import marginals, path_probabilities

STATES = 3
SEQUENCES = [slice(0, 4), slice(4, 5), slice(6, 9), slice(9, 12)]  # two lanes of six; row 5 is padding
START = np.isin(np.arange(12), [0, 4, 5, 6, 9])
ARCS = np.array([[1, 1, 0], [0, 1, 1], [1, 1, 1]], bool)
FORMS = [
    ("dense", Schedule()),
    ("per_step", Schedule(lanes=2)),
    ("arc_scores", Schedule()),
    ("edges", Schedule(lanes=2)),
    ("edges_per_step", Schedule()),
    ("dense", Schedule(parallel=True)),
    ("edges_per_step", Schedule(lanes=2, parallel=True)),
]


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True), np.errstate(divide="ignore"):
        yield


def random_chain(form, schedule, seed, zeros=0.15):
    rng = np.random.default_rng(seed)

    def draw(*shape):
        return rng.uniform(0.05, 1, shape) * (rng.uniform(size=shape) >= zeros)

    initial, final, emission = draw(STATES), draw(STATES), draw(12, STATES)
    emission[2] = 1  # a missing row
    transition = draw(12, STATES, STATES) if "per_step" in form else draw(STATES, STATES)
    outputs = draw(12, STATES, STATES) if form == "arc_scores" else None
    moves = Dense(np.log(transition))
    if "edges" in form:
        transition = transition * ARCS
        moves = EdgeList(np.log(transition[..., ARCS]), *map(Frozen, np.nonzero(ARCS)), STATES)
    arc_scores = None if outputs is None else np.log(outputs)
    padding = np.arange(12) == 5
    chain = Chain(
        np.log(initial), moves, np.log(emission), START, arc_scores, np.log(final), padding, schedule=schedule
    )
    full = np.broadcast_to(transition if outputs is None else transition * outputs, (12, STATES, STATES))
    return chain, initial, full, emission, final


@jax.jit
def run_all(chain):
    trellis = chain.fold()
    log_scores, counts = run_smoother(trellis)
    return {
        "total": total_log_likelihood(trellis),
        "log_scores": log_scores,
        "filter": run_filter(chain.unfinished().fold()).states,
        "smooth": counts.states,
        "moves": trellis.moves.matrix(counts.moves, 0),
        "viterbi": best_path(trellis),
        "ranked": ranked_paths(trellis, 4),
    }


@pytest.mark.parametrize(("form", "schedule"), FORMS)
def test_kernels_agree_with_enumeration(form, schedule):
    possible = 0
    for seed in range(40):
        chain, initial, transition, emission, final = random_chain(form, schedule, seed)
        got = jax.device_get(run_all(chain))
        totals, arcs = [], np.zeros((12, STATES, STATES))
        for rows in SEQUENCES:
            paths, weights = path_probabilities(initial, transition[rows], emission[rows], final)
            totals.append(np.log(weights.sum()))
            assert_allclose(got["log_scores"][rows].sum(), totals[-1], rtol=1e-12)
            if weights.sum() == 0:
                assert got["viterbi"][rows][0] == -1
                continue
            states, arcs[rows] = marginals(paths, weights, STATES)
            assert_allclose(got["smooth"][rows], states, rtol=1e-10)
            assert got["viterbi"][rows].tolist() == paths[weights.argmax()].tolist()
            best = np.argsort(-weights)[: min(4, np.count_nonzero(weights))]
            assert got["ranked"][0][rows].T[: len(best)].tolist() == paths[best].tolist()
            assert_allclose(got["ranked"][1][rows][-1, : len(best)], np.log(weights[best]), rtol=1e-12)
            for last in range(rows.start, rows.stop):
                prefix = slice(rows.start, last + 1)
                expected = marginals(*path_probabilities(initial, transition[prefix], emission[prefix]), STATES)
                assert_allclose(got["filter"][last], expected[0][-1], rtol=1e-10)
        assert_allclose(got["total"], sum(totals), rtol=1e-12)
        if np.isfinite(sum(totals)):
            possible += 1
            assert_allclose(got["moves"], arcs if got["moves"].ndim == 3 else arcs.sum(0), rtol=1e-10)
    assert 10 <= possible < 40


@pytest.mark.parametrize(("form", "schedule"), FORMS)
def test_gradient_agrees_with_finite_differences(form, schedule):
    value_and_grad = jax.jit(jax.value_and_grad(lambda c: total_log_likelihood(c.fold()), allow_int=True))
    chains = (random_chain(form, schedule, seed)[0] for seed in range(40))
    chain = next(c for c in chains if np.isfinite(value_and_grad(c)[0]))
    leaves, tree = jax.tree.flatten(chain)
    gradients = jax.tree.leaves(value_and_grad(chain)[1])
    rng = np.random.default_rng(0)
    for index in (i for i, leaf in enumerate(leaves) if leaf.dtype == float):
        direction = rng.normal(size=leaves[index].shape)
        up, down = (
            value_and_grad(tree.unflatten([x + step * direction if i == index else x for i, x in enumerate(leaves)]))
            for step in (1e-5, -1e-5)
        )
        assert_allclose((gradients[index] * direction).sum(), (up[0] - down[0]) / 2e-5, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize(("form", "schedule"), [FORMS[1], FORMS[3], FORMS[5]])
def test_random_paths_follow_the_posterior(form, schedule):
    chain, initial, transition, emission, final = random_chain(form, schedule, 1, zeros=0)
    drawn = np.asarray(jax.jit(random_paths)(chain.fold(), jax.random.split(jax.random.key(0), 20_000)))
    rows = SEQUENCES[2]
    _, weights = path_probabilities(initial, transition[rows], emission[rows], final)
    frequencies = np.bincount(drawn[:, rows] @ [9, 3, 1], minlength=27) / len(drawn)
    assert_allclose(frequencies, weights / weights.sum(), atol=0.012)
    assert not frequencies[weights == 0].any()


@pytest.mark.parametrize(("dtype", "spread", "tolerance"), [(np.float64, 250, 1e-9), (np.float32, 25, 2e-3)])
def test_the_scaled_recursion_is_right_whenever_it_says_so(dtype, spread, tolerance):
    scaled = jax.jit(lambda chain: ScaledPass(chain.fold()).smooth())
    chosen = jax.jit(lambda chain: total_log_likelihood(chain.fold()))
    rng = np.random.default_rng(0)
    verdicts, wrong = [], 0
    for _ in range(400):
        scale = spread * rng.uniform(0, 2)
        transition = np.where(rng.uniform(size=(3, 3)) < 0.4, -np.inf, -rng.exponential(scale / 4, (3, 3)))
        np.fill_diagonal(transition, 0)
        scores, initial = -rng.exponential(scale, (30, 3)), -rng.exponential(scale, 3)
        initial, transition, scores = (x.astype(dtype) for x in (initial, transition, scores))
        forward = initial.astype(float) + scores[0]
        for row in scores[1:]:
            forward = logsumexp(forward[:, None] + transition, 0) + row
        chain = Chain(initial, Dense(transition), scores, np.arange(30) == 0)
        smoothed, exact = scaled(chain)
        right = abs(smoothed.log_scores.sum() - logsumexp(forward)) < tolerance
        assert right or not exact
        assert abs(chosen(chain) - logsumexp(forward)) < tolerance
        verdicts.append(bool(exact))
        wrong += not right
    assert sum(verdicts) > 40 and wrong > 40


def test_states_of_very_different_degree_share_an_edge_list():
    rng = np.random.default_rng(0)
    arcs = np.eye(9, k=1, dtype=bool)
    arcs[:, 0] = True
    weights = np.where(arcs, rng.normal(size=(9, 9)), -np.inf)
    rest = (rng.normal(size=(20, 9)), np.arange(20) == 0)
    edges = EdgeList(weights[arcs], *map(Frozen, np.nonzero(arcs)), 9)
    sparse, dense = (run_all(Chain(np.zeros(9), moves, *rest)) for moves in (edges, Dense(weights)))
    for name in ("total", "smooth", "moves", "viterbi"):
        assert_allclose(sparse[name], dense[name], atol=1e-12)


def long_chain(form, forgets, schedule):
    """Sequences of uneven lengths in two lanes, neither of which a count of stretches divides."""
    rng, rows, states = np.random.default_rng(0), 4206, 17 if form == "dense" else 3
    shape = (rows, states) if form == "per_step" else states
    weights = np.log(rng.dirichlet(np.ones(states), shape) * (1 if forgets else 1e-9) + np.eye(states))
    moves = EdgeList(weights[ARCS], *map(Frozen, np.nonzero(ARCS)), states) if form == "edges" else Dense(weights)
    scores = rng.normal(size=(rows, states)) * (2 if forgets else 0.05)
    return Chain(np.zeros(states), moves, scores, np.isin(np.arange(rows), [0, 66, 300, rows // 2]), schedule=schedule)


@pytest.mark.parametrize(("form", "schedule"), [FORMS[0], FORMS[1], ("edges", Schedule())])
def test_cutting_long_chains_into_stretches_changes_nothing(form, schedule, monkeypatch):
    def answers():
        @jax.jit
        def answer(chain):
            def spread(scores):
                return (run_smoother(replace(chain, scores=scores).fold()).counts.states ** 2).sum()

            drawn = random_paths(chain.fold(), jax.random.split(jax.random.key(0), 2))
            return run_all.__wrapped__(chain) | {"drawn": drawn, "slope": jax.grad(spread)(chain.scores)}

        return [answer(long_chain(form, forgets, schedule)) for forgets in (True, False)]

    assert lanes.Lanes.of(long_chain(form, True, schedule).fold()).cuts > 1
    cut = answers()
    monkeypatch.setattr(lanes, "_LEAST_ROWS", 10_000)
    for got, expected in zip(cut, answers(), strict=True):
        for name in ("total", "log_scores", "filter", "smooth", "moves", "viterbi", "drawn"):
            assert_allclose(got[name], expected[name], rtol=1e-11, atol=1e-14 * (name == "log_scores"), err_msg=name)
        assert_allclose(got["slope"], expected["slope"], atol=1e-9)


@pytest.mark.parametrize(("states", "rows"), [(3, 2**15), (17, 2**13)])
def test_crossings_too_many_for_the_cache_add_up_as_in_log_space(states, rows):
    rng = np.random.default_rng(0)
    moves = Dense(np.log(rng.dirichlet(np.ones(states), states)))
    trellis = Chain(np.zeros(states), moves, rng.normal(size=(rows, states)), np.arange(rows) % 1000 == 0).fold()
    got, expected = (jax.jit(smoother)(trellis).counts.moves for smoother in (run_smoother, log_space_smooth))
    assert_allclose(got, expected, rtol=1e-11)


def test_a_batch_is_mended_until_its_slowest_chain_agrees():
    chains = [long_chain("edges", forgets, Schedule()) for forgets in (True, False)]
    together = jax.vmap(lambda chain: run_smoother(chain.fold()).counts.states)
    got = jax.jit(together)(jax.tree.map(lambda *parts: np.stack(parts), *chains))
    assert_allclose(got, [jax.jit(log_space_smooth)(chain.fold()).counts.states for chain in chains], rtol=1e-11)


@pytest.mark.parametrize("row", [0, 3000])
def test_a_score_of_nan_spoils_the_best_path(row):
    chain = long_chain("dense", True, Schedule())
    chain.scores[row, 5] = np.nan
    assert jax.jit(best_path)(chain.fold()).min() == -1


@pytest.mark.parametrize("form", ["dense", "edges"])
def test_smoothing_in_blocks_changes_nothing(form, monkeypatch):
    whole = jax.jit(lambda chain: run_smoother(chain.fold()))
    chains = [random_chain(form, Schedule(), seed)[0] for seed in range(30)]
    expected = list(map(whole, chains))
    monkeypatch.setattr(blocks, "LARGEST_WHOLE", 0)
    assert blocks.count_blocks(chains[0].fold()) == 4
    in_blocks = jax.jit(lambda chain: run_smoother(chain.fold()))
    for got, (log_scores, counts) in zip(map(in_blocks, chains), expected, strict=True):
        assert_allclose(got.log_scores.sum(), log_scores.sum(), rtol=1e-12)
        for own, other in zip(got.counts, counts, strict=True) if np.isfinite(log_scores.sum()) else ():
            assert_allclose(own, other, atol=1e-12)
