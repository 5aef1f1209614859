"""Design matrices against formulaic's own, and against NumPy."""

import copy

import formulaic
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayeshmm as bh
from bayeshmm.declare.formulas.design import Encoding
from bayeshmm.declare.formulas.parse import parse_formula

X = np.linspace(1, 3, 12)
FRAME = pd.DataFrame(
    {
        "x": X,
        "site": pd.Categorical([1, 2, 10] * 4, [10, 1, 2]),
        "dose": pd.Categorical(np.repeat(["low", "mid", "high"], 4), ["low", "mid", "high"], ordered=True),
        "band": pd.cut(X, 3),
        "price_v0_usd": X**2,
        "arm": ["a", "model_v0_b"] * 6,
    }
)


def read_table(formula, data):
    return bh.HMM(1, {"y": bh.Normal(formula)}).reader.read(data)


def make_encoding(formula, data):
    table = read_table(formula, data)
    return Encoding(parse_formula(formula), table, np.ones(table.num_rows, bool))


def compute_design(encoding, data):
    table = read_table(encoding.formula.text, data)
    return encoding.design(table, np.ones(table.num_rows, bool), centred=False)[0]


@pytest.mark.parametrize(
    "formula",
    ["~ site", "~ dose * x", "~ C(dose, contr.poly)", "~ band", "~ I(dose > 'low')", "~ `x` + price_v0_usd + arm"],
)
def test_terms_and_values_match_formulaic(formula):
    expected, encoding = formulaic.model_matrix(formula, FRAME), make_encoding(formula, FRAME)
    assert encoding.terms == list(expected.columns)
    assert_allclose(compute_design(encoding, FRAME).fixed, expected)
    assert_allclose(compute_design(encoding, FRAME[7:].astype(object)).fixed, expected[7:])


def test_unused_categories_get_no_term_and_groups_keep_their_order():
    encoding = make_encoding("~ dose + (1 | site)", FRAME[4:])
    assert encoding.terms == ["Intercept", "dose[T.high]"] and encoding.random[0].levels == [10, 1, 2]


def test_a_categorical_column_cannot_be_smoothed():
    with pytest.raises(bh.DataError, match="'site', which is categorical"):
        make_encoding("~ s(site)", FRAME)


def test_large_group_ids_stay_distinct_and_large_covariates_stay_numbers():
    data = {"id": [10**20 + 1, 10**20 + 2] * 2, "x": [10**20, 2 * 10**20] * 2}
    encoding = make_encoding("~ x + (1 | id)", data)
    assert encoding.terms == ["Intercept", "x"]
    assert compute_design(encoding, data).random[0][0].tolist() == [0, 1, 0, 1]


def test_a_quoted_name_may_look_like_a_lag():
    assert_allclose(compute_design(make_encoding("~ 0 + `lag(x)`", {"lag(x)": X}), {"lag(x)": X}).fixed[:, 0], X)


def test_a_training_column_named_pi_replaces_the_constant():
    with_column, without_column = {"x": X, "pi": X + 1}, {"x": X}
    formula = "~ 0 + I(pi * x) + I(np.pi * x)"
    shadowed = make_encoding(formula, with_column)
    assert_allclose(compute_design(shadowed, with_column).fixed.T, [(X + 1) * X, np.pi * X])
    assert_allclose(compute_design(make_encoding(formula, without_column), with_column).fixed.T, [np.pi * X] * 2)
    with pytest.raises(bh.DataError, match="no column 'pi'"):
        compute_design(shadowed, without_column)


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(center(x) * center(x))", (X - 2) ** 2),
        ("I(scale(center(x)) + scale(center(x)) * center(x))", (X - 2) / X.std(ddof=1) * (X - 1)),
    ],
)
def test_repeated_transforms_keep_their_training_state(term, expected):
    encoding = copy.deepcopy(make_encoding(f"~ 0 + {term} + (0 + {term} | arm)", FRAME))
    design = compute_design(encoding, FRAME[:3])
    assert encoding.terms == encoding.random[0].terms == [term]
    assert_allclose(design.fixed[:, 0], expected[:3], atol=1e-12)
    assert_allclose(design.random[0][1][:, 0], expected[:3], atol=1e-12)
