"""`Fit`: a thin front over the queries."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from bayeshmm.api import crossvalidation
from bayeshmm.api.arguments import in_own_precision
from bayeshmm.api.plotting import Plots
from bayeshmm.api.streaming import OnlineStream
from bayeshmm.api.verdict import Diagnostics, Verdict
from bayeshmm.data.frames import as_frame
from bayeshmm.declare.portability import declare_learned_labels
from bayeshmm.errors import check_count, check_level
from bayeshmm.queries import checks, effects, inference_data, paths, simulation, states, tables
from bayeshmm.queries.alignment import aligned
from bayeshmm.queries.forecast import Forecast, forecast
from bayeshmm.queries.knowledge import Knowledge
from bayeshmm.queries.online import OnlineFilter
from bayeshmm.queries.subject import Subject
from bayeshmm.queries.summary import summary

if TYPE_CHECKING:
    import pandas as pd


class Fit(Plots):
    """A model with its parameters. Where `data` is left out, a question is about the training data.

    `data=` starts new sequences, and `after=history` makes it continue those of the history instead.
    """

    def __init__(self, knowledge: Knowledge) -> None:
        self._knowledge, self._verdict = knowledge, Verdict(knowledge)
        self.model = declare_learned_labels(knowledge.model, knowledge.binding)
        self.method, self.dtype = knowledge.estimate.method, knowledge.dtype
        self._one_at_a_time = knowledge.binding is not None and not knowledge.binding.is_thread_safe

    @property
    def params(self) -> dict[str, np.ndarray]:
        """The optimum, or the posterior mean: circular for angles, and of the leading mode."""
        return {name: value.copy() for name, value in self._knowledge.estimate.params.items()}

    @property
    @in_own_precision
    def draws(self) -> dict[str, np.ndarray]:
        """Each parameter as (chains, draws, ...): the posterior's, or Laplace draws for a point fit."""
        return {name: value.copy() for name, value in self._knowledge.draws.items()}

    @property
    def states(self) -> list[Any]:
        return list(self._knowledge.states)

    @property
    def priors(self) -> dict[str, str]:
        """Each parameter's prior, in the data's units. Maximum likelihood uses none of them."""
        return dict(self._knowledge.trained("A prior").priors)

    @property
    def history(self) -> np.ndarray:
        """The objective after each iteration; for NUTS, that of the EM run which found its start."""
        return self._knowledge.estimate.history.copy()

    @property
    def converged(self) -> bool:
        """False whenever the figures should not be used. `diagnostics` says why."""
        return all(finding.severity != "fault" for finding in self._knowledge.estimate.findings)

    @property
    @in_own_precision
    def diagnostics(self) -> Diagnostics:
        return self._verdict.diagnostics

    @cached_property
    @in_own_precision
    def idata(self) -> Any:
        """The draws, sampler statistics, data and predictive draws, as the installed ArviZ takes them."""
        return inference_data.for_arviz(inference_data.all_groups(self._knowledge))

    @in_own_precision
    def summary(self, level: float = 0.95) -> "pd.DataFrame":
        """Each estimated entry with its sd and interval; then ESS and R-hat, or whether it is on a boundary."""
        check_level(level)
        return summary(self._knowledge, level)

    @property
    @in_own_precision
    def num_parameters(self) -> int:
        """The free parameters that the likelihood identifies, without random effects."""
        return self._verdict.num_parameters

    @property
    @in_own_precision
    def max_log_likelihood(self) -> float:
        """The maximised likelihood, with random effects integrated out, whatever the method was."""
        return self._verdict.maximum

    @property
    def aic(self) -> float:
        return 2 * self.num_parameters - 2 * self.max_log_likelihood

    @property
    def bic(self) -> float:
        return float(np.log(self._verdict.num_observations)) * self.num_parameters - 2 * self.max_log_likelihood

    @property
    @in_own_precision
    def icl(self) -> float:
        """BIC plus twice the entropy of the path, which counts against states that overlap."""
        return self.bic + 2 * checks.path_entropy(self._knowledge.subject(None))

    def _averaged(self, data: Any, after: Any, num_draws: int | None) -> Subject:
        if num_draws is not None:
            check_count("num_draws", num_draws, 1)
        return self._knowledge.subject(data, after, averaged=True, num_draws=num_draws)

    @in_own_precision
    def log_likelihood(self, data: Any = None, *, after: Any = None) -> float:
        """At `params`, and minus infinity for data that the model cannot produce."""
        each, other = states.log_likelihoods(self._knowledge.subject(data, after))
        return float(each.sum()) + other

    @in_own_precision
    def sequence_log_likelihoods(self, data: Any = None, *, after: Any = None) -> np.ndarray:
        """At `params`, for each sequence in order of first appearance."""
        return states.log_likelihoods(self._knowledge.subject(data, after))[0]

    @in_own_precision
    def predicted(self, data: Any = None, *, after: Any = None, num_draws: int | None = None) -> np.ndarray:
        """(rows, states) probabilities given the earlier rows, averaged over posterior draws."""
        return states.predicted(self._averaged(data, after, num_draws))

    @in_own_precision
    def filter(self, data: Any = None, *, after: Any = None, num_draws: int | None = None) -> np.ndarray:
        """(rows, states) probabilities given the rows so far, averaged over posterior draws."""
        return states.filter_states(self._averaged(data, after, num_draws))

    @in_own_precision
    def smooth(self, data: Any = None, *, after: Any = None, num_draws: int | None = None) -> np.ndarray:
        """(rows, states) probabilities given all rows, averaged over posterior draws."""
        return states.smooth(self._averaged(data, after, num_draws))

    @in_own_precision
    def log_scores(self, data: Any = None, *, after: Any = None, num_draws: int | None = None) -> np.ndarray:
        """Each row's log predictive density given the earlier rows: 0 where it is missing or only supplies lags."""
        return states.log_scores(self._averaged(data, after, num_draws))

    @in_own_precision
    def viterbi(self, data: Any = None, *, after: Any = None) -> np.ndarray:
        """The most probable path at `params`: state numbers, or names where the states have them."""
        subject = self._knowledge.subject(data, after)
        return subject.state_names(paths.viterbi(subject))

    @in_own_precision
    def best_paths(self, k: int, data: Any = None) -> paths.BestPaths:
        """The k most probable paths at `params`, or all if there are fewer, with their log scores."""
        check_count("k", k, 1)
        return paths.best_paths(self._knowledge.subject(data), k)

    @in_own_precision
    def path_log_probability(self, path: Any, data: Any = None) -> float:
        """log P(path, data) at `params`, for one state a row."""
        return paths.path_log_probability(self._knowledge.subject(data), path)

    @in_own_precision
    def sample_paths(self, n: int, data: Any = None, *, seed: int = 0, uncertainty: bool = True) -> np.ndarray:
        """(n, rows) paths given the data, each under its own draw of the parameters."""
        check_count("n", n, 1)
        rng, subject = np.random.default_rng(seed), self._knowledge.subject(data)
        return paths.sample_paths(self._knowledge.on(subject.bound, n, rng, uncertainty, subject.binding), rng)

    @in_own_precision
    def forward(self, data: Any = None, *, log: bool = False) -> np.ndarray:
        """alpha[t, i] = P(rows up to t, state i on row t), at `params`."""
        return tables.textbook_table(self._knowledge.subject(data), False, log)

    @in_own_precision
    def backward(self, data: Any = None, *, log: bool = False) -> np.ndarray:
        """beta[t, i] = P(rows after t, and a valid end | state i on row t), at `params`."""
        return tables.textbook_table(self._knowledge.subject(data), True, log)

    @in_own_precision
    def arc_probabilities(self, data: Any = None) -> np.ndarray:
        """(rows, from, to) probabilities of the move into each row at `params`: zero where there is none."""
        return tables.arc_probabilities(self._knowledge.subject(data))

    @in_own_precision
    def expected_counts(self, data: Any = None) -> dict[str, np.ndarray]:
        """The E-step at `params`: "initial", "transition", "visits", "final", and "<output>_symbols" if categorical."""
        return tables.expected_counts(self._knowledge.subject(data))

    @in_own_precision
    def simulate(
        self,
        num_steps: int | None = None,
        data: Any = None,
        *,
        num_sequences: int = 1,
        seed: int = 0,
        uncertainty: bool = True,
    ) -> "pd.DataFrame":
        """A table of outputs and their `state`, under one draw of the parameters. `data` gives covariates.

        With `final="stop"` sequences end by themselves, and `num_steps` is only a cap.
        """
        check_count("num_steps", 1 if num_steps is None else num_steps, 1)
        check_count("num_sequences", num_sequences, 1)
        return simulation.simulate(
            self._knowledge, num_steps, data, num_sequences, np.random.default_rng(seed), uncertainty
        )

    @in_own_precision
    def forecast(
        self, horizon: int, future: Any = None, *, after: Any = None, num_draws: int = 1000, seed: int = 0
    ) -> Forecast:
        """The next rows of each training sequence, or of the history in `after`. `future` gives covariates."""
        check_count("horizon", horizon, 1)
        check_count("num_draws", num_draws, 1)
        return forecast(self._knowledge, horizon, future, after, num_draws, np.random.default_rng(seed))

    @in_own_precision
    def impute(self, data: Any = None, *, num_draws: int = 200, seed: int = 0) -> dict[str, np.ndarray]:
        """Each output column as (draws, rows), with its missing values drawn given all the rest."""
        check_count("num_draws", num_draws, 1)
        return simulation.impute(self._knowledge, data, num_draws, np.random.default_rng(seed))

    @in_own_precision
    def stream(self, after: Any = None, *, resume: str | os.PathLike[str] | None = None) -> OnlineStream:
        """An online filter that goes on from the last training sequence, from a history, or from a saved stream."""
        if resume is not None:
            return OnlineStream.resumed(self._knowledge, resume)
        return OnlineStream(OnlineFilter.after(self._knowledge, after))

    @in_own_precision
    def residuals(self, data: Any = None, *, seed: int = 0) -> "pd.DataFrame":
        """One-step pseudo-residuals at `params`, a column an output: standard normal if the model is right."""
        subject = self._knowledge.subject(data)
        return as_frame(subject.binding.by_column(checks.residuals(subject, np.random.default_rng(seed))))

    @in_own_precision
    def loo(self, kind: str | None = None, *, num_draws: int | None = None, start: int | None = None) -> Any:
        """ArviZ's `ELPDData` for leaving out each "step", each "sequence", or the "future" from row `start` on."""
        check_count("num_draws", 100 if num_draws is None else num_draws, 100)
        return crossvalidation.loo(self._knowledge, kind, num_draws, start)

    @in_own_precision
    def effects(self, covariate: str, values: Any = None, *, level: float = 0.95, data: Any = None) -> "pd.DataFrame":
        """Whatever a covariate drives, with bands, while the others stay at their mean or commonest value."""
        check_level(level)
        return effects.effects(self._knowledge, covariate, values, level, data)

    @in_own_precision
    def dwell_times(self, *, level: float = 0.95, data: Any = None) -> "pd.DataFrame":
        """The expected length of a stay in each state, in steps or in units of time, with intervals."""
        check_level(level)
        return effects.dwell_times(self._knowledge, level, data)

    @in_own_precision
    def dwell_distribution(self, *, level: float = 0.95, data: Any = None) -> "pd.DataFrame":
        """The probability, or in continuous time the density, of each length of stay, with bands."""
        check_level(level)
        return effects.dwell_distribution(self._knowledge, level, data)

    @in_own_precision
    def occupancy(self, times: Any, *, level: float = 0.95, data: Any = None) -> "pd.DataFrame":
        """In continuous time, the probability of each state this long after the start, with bands."""
        check_level(level)
        return effects.occupancy(self._knowledge, times, level, data)

    @in_own_precision
    def align(self, other: Fit) -> Fit:
        """This fit, with its exchangeable states renumbered to match another's."""
        return Fit(aligned(self._knowledge, other._knowledge))

    @in_own_precision
    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one netCDF file, training data included, that `bh.load` and ArviZ both open."""
        from bayeshmm.storage.fits import save_fit

        save_fit(self._knowledge, path)
