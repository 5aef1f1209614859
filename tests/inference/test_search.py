"""The multi-start search, accelerated EM, collapsed solutions and progress bars."""

import numpy as np
import optax
import pytest

import bayeshmm as bh
from experiments.benchmarks.analyses import load_biofam
from tests.series import two_regimes
from tests.shared import data_path

pytestmark = pytest.mark.filterwarnings("ignore::bayeshmm.FitWarning")
MODEL = bh.HMM(2, bh.Normal())
Y = two_regimes()[0]


def test_left_to_right_model_reaches_the_published_likelihood_from_any_seed():
    data_path("biofam")
    model, data = load_biofam()
    assert all(bh.fit(model, data, "em", seed=seed).max_log_likelihood > -14246 for seed in range(10))


def test_momentum_reaches_the_optimum_of_plain_em_in_fewer_iterations():
    y = Y + np.random.default_rng(0).normal(0, 3, len(Y))
    start = {"initial": [0.5, 0.5], "transition": [[0.6, 0.4], [0.4, 0.6]], "y_mean": [1.0, 2.0], "y_sd": [3.0, 3.0]}
    plain = bh.fit(MODEL, y, "em", init=start, tol=0, max_iter=3000).history
    accelerated = bh.fit(MODEL, y, "em", init=start).history
    assert accelerated[-1] == pytest.approx(plain[-1], abs=1e-6)
    assert (np.diff(accelerated) > -1e-9).all()
    assert (accelerated < plain[-1] - 1e-4).sum() < 0.6 * (plain < plain[-1] - 1e-4).sum()


def test_gross_outlier_is_named_and_does_not_hide_the_regimes():
    y = Y.copy()
    y[77] = 99999
    fit = bh.fit(bh.HMM(3, bh.Normal()), y, "em")
    assert not fit.converged and "row 77" in str(fit.diagnostics)
    assert np.sort(fit.params["y_mean"])[:2] == pytest.approx(bh.fit(MODEL, Y, "em").params["y_mean"], abs=0.1)


def test_discarded_collapsed_solution_names_its_rows():
    y = Y.copy()
    y[np.argsort(y)[:30]] = -0.5
    fit = bh.fit(MODEL, y, "em")
    assert fit.converged and fit.params["y_sd"].min() > 0.1
    assert f"30 rows, starting with row {np.argmax(y == -0.5)} " in str(fit.diagnostics)
    assert "y is -0.5" in str(fit.diagnostics)


@pytest.mark.parametrize(("method", "label"), [("em", "EM"), ("gradient", "Gradient ascent")])
def test_progress_is_shown_on_request_and_not_in_a_pipe(method, label, capsys):
    bh.fit(MODEL, Y, method, num_starts=2)
    assert not capsys.readouterr().err
    bh.fit(MODEL, Y, method, num_starts=2, progress=True)
    output = capsys.readouterr().err
    assert "Search" in output and label in output


def test_minibatch_optimizers_receive_the_loss_and_line_searches_are_rejected():
    options = {"num_starts": 1, "batch_size": 2, "max_iter": 3}
    sequences = np.array_split(Y, 4)
    plateau = optax.chain(optax.adam(0.01), optax.contrib.reduce_on_plateau())
    assert len(bh.fit(MODEL, sequences, "gradient", optimizer=plateau, **options).history) == 3
    with pytest.raises(bh.ModelError, match="line search"):
        bh.fit(MODEL, sequences, "gradient", optimizer=optax.lbfgs(), **options)
