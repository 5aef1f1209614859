"""The report, and a fit in a terminal and in a notebook."""

import base64
import io
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace
from html.parser import HTMLParser

import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayeshmm as bh
from bayeshmm.inference.estimate import Finding
from bayeshmm.queries.knowledge import Knowledge
from tests.plots.looking import KNOWN, ODD_COLUMN, ODD_STATES, counting


class Page(HTMLParser):
    """The text and the pictures of each section, and every tag and address."""

    def __init__(self, html):
        super().__init__()
        self.text, self.pictures = defaultdict(str), defaultdict(list)
        self.tags, self.addresses, self.section = set(), [], None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        self.tags.add(tag)
        self.addresses += [attributes[name] for name in ("src", "href") if name in attributes]
        if tag == "section":
            self.section = attributes["id"]
        if tag == "img":
            png = base64.b64decode(attributes["src"].removeprefix("data:image/png;base64,"))
            self.pictures[self.section].append(plt.imread(io.BytesIO(png)))

    def handle_data(self, data):
        self.text[self.section] += data


@pytest.fixture
def report(tmp_path):
    def write(fit, data=None):
        fit.report(tmp_path / "fit.html", data)
        page = Page((tmp_path / "fit.html").read_text("utf-8"))
        assert list(page.text)[1:] == ["verdict", "model", "priors", "estimates", "states", "checks"]
        assert all(address.startswith(("data:", "#")) for address in page.addresses)
        assert not page.tags & {"script", "link", "b", "i"} and not plt.get_fignums()
        return page

    return write


def pictures_in(page):
    return {section: len(pictures) for section, pictures in page.pictures.items()}


def test_the_report_of_a_posterior_has_everything(report, posterior):
    page = report(posterior)
    assert pictures_in(page) == {"model": 1, "estimates": 1, "states": 2, "checks": 2}
    assert all(message in page.text["verdict"] for message in posterior.diagnostics)
    assert posterior.priors["growth_sd"] in page.text["priors"]
    assert f"growth_mean[high]{posterior.params['growth_mean'][1]:.4g}" in page.text["estimates"]
    assert f"{posterior.bic:.2f}" in page.text["checks"]


def test_the_report_of_a_point_fit_draws_effects_and_keeps_names_as_text(report, driven):
    page = report(driven)
    assert pictures_in(page)["estimates"] == 3
    assert "uses no priors" in page.text["priors"]
    assert ODD_COLUMN in page.text["estimates"] and ODD_STATES[1] in page.text["states"]


def test_the_report_of_a_hand_written_model_says_what_it_leaves_out(report, handwritten):
    page = report(handwritten)
    assert pictures_in(page) == {"model": 1, "estimates": 1, "states": 1, "checks": 2}
    assert "Dwell times are left out" in page.text["states"]
    bare = report(bh.from_params(counting, handwritten.params))
    assert not bare.pictures and "Pass data=" in bare.text["model"]


def test_known_parameters_are_checked_only_against_data_that_is_given(report, arcs):
    assert "no data" in report(arcs).text["checks"]
    page = report(arcs, "ABBA")
    assert f"{arcs.log_likelihood('ABBA'):.2f}" in page.text["checks"] and page.pictures["checks"]


def test_bad_data_is_an_error_and_leaves_the_old_report(arcs, tmp_path):
    (tmp_path / "fit.html").write_text("old")
    with pytest.raises(bh.DataError, match="'C'"):
        arcs.report(tmp_path / "fit.html", "ABC")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
    with pytest.raises(bh.DataError, match="folder that exists"):
        arcs.report(tmp_path / "absent" / "fit.html")


def test_a_fit_shows_its_estimates_in_a_terminal_and_a_notebook(driven):
    page = Page(driven._repr_html_())
    assert not page.tags & {"b", "i"}
    for text in (repr(driven), page.text[None]):
        assert "150 rows in 3 sequences" in text and "Converged." in text
        assert ODD_STATES[1] in text and f"{driven.params[f'{ODD_COLUMN}_sd'][0]:.4g}" in text


def test_a_fault_is_shown_before_the_figures(driven):
    knowledge = driven._knowledge
    estimate = replace(knowledge.estimate, findings=[Finding("fault", "It ran out of steps.")])
    text = repr(bh.Fit(Knowledge(knowledge.model, knowledge.binding, estimate)))
    assert text.splitlines()[2:4] == [
        "Not converged: do not use these figures.",
        "  fault: It ran out of steps.",
    ]


def test_a_large_fit_shows_briefly():
    params = {"initial": [0.5, 0.5], "transition": KNOWN["transition"], "y_probs": np.full((2, 5000), 2e-4)}
    text = repr(bh.from_params(bh.HMM(2, bh.Categorical()), params))
    assert len(text) < 1000 and "of 2 by 5000" in text


def test_showing_a_fit_compiles_nothing_and_loads_no_plotting_library(driven, tmp_path):
    driven.save(tmp_path / "fit.nc")
    script = """
import sys, jax, bayeshmm as bh
fit, compiled = bh.load(sys.argv[1]), []
jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: compiled.append(event))
repr(fit), fit._repr_html_()
print(len(compiled), "matplotlib" in sys.modules)
jax.jit(lambda x: x + 1)(1)
print(len(compiled) > 0)
"""
    printed = subprocess.check_output([sys.executable, "-c", script, tmp_path / "fit.nc"], text=True)
    assert printed.split() == ["0", "False", "True"]
