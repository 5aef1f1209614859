"""Point fits with default settings, against the published values in each data set's reference.json."""

import pytest

import bayeshmm as bh
from experiments import earthquakes, elk, fedfunds, hamilton, heart_transplant
from experiments.common import table
from tests.shared import data_path


def check(rows):
    assert rows
    assert all(row.published is not None and not row.is_mismatch for row in rows), table(rows)


@pytest.mark.parametrize("method", ["em", "gradient"])
@pytest.mark.parametrize(("states", "initial"), earthquakes.FITS)
def test_earthquakes_from_any_seed(states, initial, method):
    data_path("earthquakes")
    for seed in range(10):
        check(earthquakes.reproduce(states, initial, method, seed))


def test_aic_and_bic_choose_three_levels_of_earthquake_activity():
    data_path("earthquakes")
    check(earthquakes.selection_rows(bh.select_states(earthquakes.model, earthquakes.read(), [2, 3, 4], method="em")))


@pytest.mark.parametrize("name", fedfunds.FITS)
def test_federal_funds_estimates_standard_errors_and_probabilities(name):
    data_path("fedfunds")
    check(fedfunds.reproduce(name))


def test_federal_funds_with_three_states():
    data_path("fedfunds")
    check(fedfunds.reproduce_three_states())


def test_hamilton_estimates_standard_errors_and_probabilities():
    data_path("hamilton_gnp")
    check(hamilton.reproduce())


@pytest.mark.parametrize("name", heart_transplant.MODELS)
def test_heart_transplant_rates(name):
    data_path("msm_cav")
    check(heart_transplant.compare(name, heart_transplant.fit_model(name)))


def test_elk_from_raw_coordinates():
    data_path("elk")
    check(elk.reproduce())
