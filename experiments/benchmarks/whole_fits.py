"""Default fits of whole analyses, each cold in a process of its own, beside an earlier checkout and beside peers."""

import importlib.util
import os
import shutil
import subprocess

import numpy as np

from experiments.benchmarks.timing import Cell, in_fresh_process

POSTERIORS = ("psor", "nonverbal", "spikes", "biofam", "choices", "weak_choices")
OPTIMA = ("biofam", "mocap6", "daily_cycle", "marks_100000", "marks_1000000")
_MAX_RATIO, _MAX_BASELINE_SECONDS = 12, 600  # where a baseline's point fit is stopped, and where it is skipped
_START_UP = 5


def run_contender(contender, analysis, **options):
    return in_fresh_process("contenders", contender, analysis, **options)[0]


def run_baseline(contender, analysis, timeout=None):
    """The result of the checkout that `BAYESHMM_BASELINE` names, or None if it names none."""
    if "BAYESHMM_BASELINE" not in os.environ:
        return None
    environment = {"BAYESHMM_CHECKOUT": os.environ["BAYESHMM_BASELINE"]}
    return run_contender(contender, analysis, timeout=timeout, environment=environment)


def _format_flag(flag):
    return "yes" if flag else "no"


def time_posteriors(names=POSTERIORS):
    for name in names:
        ours, baseline = run_contender("fit_posterior", name), run_baseline("extrapolate_posterior", name)
        figures = {
            "seconds": ours["seconds"],
            "smallest bulk ESS": ours["ess"],
            "leapfrog steps a draw": ours["steps"],
            "converged": _format_flag(ours["converged"]),
            "baseline, s": baseline["seconds"] if baseline else "not run",
        }
        yield Cell(name, figures, baseline["seconds"] / ours["seconds"] if baseline else "")


def time_optima(names=OPTIMA):
    for name in names:
        ours, theirs, ratio = run_contender("fit_em", name), ("not run", ""), ""
        timeout = _MAX_RATIO * ours["seconds"]
        try:
            if timeout < _MAX_BASELINE_SECONDS and (baseline := run_baseline("fit_em", name, timeout + _START_UP)):
                theirs = baseline["seconds"], f"{baseline['log_likelihood']:,.2f}"
                ratio = baseline["seconds"] / ours["seconds"]
        except subprocess.TimeoutExpired:
            theirs, ratio = (f"over {int(timeout)}", "stopped"), f"over {_MAX_RATIO}"
        figures = {
            "seconds": ours["seconds"],
            "log L": f"{ours['log_likelihood']:,.2f}",
            "converged": _format_flag(ours["converged"]),
        }
        yield Cell(name, figures | dict(zip(("baseline, s", "baseline log L"), theirs, strict=True)), ratio)


def _has_msm():
    command = ["Rscript", "-e", "library(msm)"]
    return shutil.which("Rscript") and not subprocess.run(command, capture_output=True).returncode


def _compare_times(work, ours, theirs):
    for key, label in (("seconds", "cold"), ("warm_seconds", "warm")):
        yield Cell(f"{work}, {label}", {"bayeshmm, s": ours[key], "peer, s": theirs[key]}, theirs[key] / ours[key])


def time_peers():
    """A peer that is not installed is skipped."""
    if importlib.util.find_spec("dynamax"):
        results = (run_contender(name, "mocap6") for name in ("iterate_autoregression", "iterate_with_dynamax"))
        yield from _compare_times("mocap6, 50 EM iterations: dynamax", *results)
    if _has_msm():
        ours, theirs = (run_contender(name, "psor") for name in ("fit_psor_with_errors", "fit_with_msm"))
        np.testing.assert_allclose(ours["log_likelihood"], theirs["log_likelihood"], atol=1e-3)
        yield from _compare_times("psor, optimum and standard errors: msm", ours, theirs)
    for name in ("psor", "choices") if importlib.util.find_spec("nutpie") else ():
        ours, theirs = (run_contender(contender, name) for contender in ("fit_posterior", "sample_with_nutpie"))
        costs = [1000 * result["seconds"] / result["ess"] for result in (ours, theirs)]
        figures = dict(zip(("bayeshmm, s", "peer, s"), costs, strict=True))
        yield Cell(f"{name}, 1,000 effective samples: nutpie", figures, costs[1] / costs[0])
