"""Whole analyses, each as a function that returns a model and its data."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

import bayeshmm as bh
from experiments.benchmarks.workloads import paths, sticky
from experiments.common import data_path
from models import life_courses, motion_capture, nonverbal, psoriatic_arthritis, spikes

SPIKE_TRAINING_ROWS = 2400


def load_psor():
    """Visits with a missing covariate are dropped, as in R's msm, and so are patients left with one visit."""
    visits = pd.read_csv(data_path("psor", "psor.csv")).dropna()
    return psoriatic_arthritis.model, visits[visits.duplicated("ptnum", keep=False)]


def load_nonverbal():
    return nonverbal.model, pd.read_csv(data_path("nonverbal", "nonverbal.csv"))


def load_spikes(rows=slice(SPIKE_TRAINING_ROWS)):
    return spikes.model, pd.read_csv(data_path("spikes", "counts.csv.gz")).to_numpy()[rows]


def load_biofam():
    return life_courses.model, pd.read_csv(data_path("biofam", "biofam.csv.gz"))


def load_mocap6():
    return motion_capture.model, pd.read_csv(data_path("mocap6", "mocap6.csv.gz"))


def simulate_choices(slope_sd, main_slope, bias, seed, num_rows=1400):
    """A Bernoulli GLM-HMM: one engaged state and two biased ones, with nine covariates of mostly weak effect."""
    rng = np.random.default_rng(seed)
    covariates = pd.DataFrame(rng.normal(size=(num_rows, 9))).add_prefix("x")
    slopes = rng.normal(0, slope_sd, (3, 9))
    slopes[0, 0] = main_slope
    path = paths(rng, 0.94 * np.eye(3) + 0.02, [num_rows])
    logits = np.array([0, -bias, bias])[path] + (slopes[path] * covariates.to_numpy()).sum(1)
    model = bh.HMM(3, {"choice": bh.Bernoulli("~ " + " + ".join(covariates))})
    return model, covariates.assign(choice=rng.binomial(1, expit(logits)))


def simulate_marks(num_rows, seed=0):
    """Chromatin-like data: 15 states that each carry a few of ten binary marks."""
    rng = np.random.default_rng(seed)
    probabilities = np.where(rng.random((15, 10)) < 0.25, rng.uniform(0.3, 0.9, (15, 10)), 0.01)
    path = paths(rng, sticky(rng, 15), [num_rows])
    return bh.HMM(15, bh.Bernoulli()), rng.binomial(1, probabilities[path])


def simulate_daily_cycle(num_rows=10_000, seed=0):
    """Two states whose transition probabilities follow the hour of the day."""
    rng = np.random.default_rng(seed)
    hour = np.arange(num_rows) % 24
    wave = np.sin(2 * np.pi * hour / 24) + 0.5 * np.cos(4 * np.pi * hour / 24)
    logits = (1 - np.eye(2)) * (-2 + wave[:, None, None] * np.array([[1], [-1]]))
    path = paths(rng, softmax(logits, -1), [num_rows])
    model = bh.HMM(2, {"y": bh.Normal()}, transitions="~ s(hour, period=24)")
    return model, pd.DataFrame({"hour": hour, "y": rng.normal(2.5 * path, 1)})


ANALYSES = {
    "psor": load_psor,
    "nonverbal": load_nonverbal,
    "spikes": load_spikes,
    "biofam": load_biofam,
    "mocap6": load_mocap6,
    "choices": partial(simulate_choices, 0.3, 1.5, 1.0, seed=0),
    "weak_choices": partial(simulate_choices, 0.2, 0.8, 0.5, seed=1),
    "marks_100000": partial(simulate_marks, 100_000),
    "marks_1000000": partial(simulate_marks, 1_000_000),
    "daily_cycle": simulate_daily_cycle,
}
