"""A fit's diagnostics and information criteria, with the costlier ones worked out on first use."""

from functools import cached_property

import numpy as np

from bayeshmm.declare.problem import Binding
from bayeshmm.inference import diagnostics
from bayeshmm.inference.estimate import Finding
from bayeshmm.inference.laplace import MOST_PARAMETERS, Laplace
from bayeshmm.inference.objective import report
from bayeshmm.inference.optimum import Optimum
from bayeshmm.inference.point import maximize_likelihood
from bayeshmm.inference.prior_conflict import find_prior_conflicts
from bayeshmm.queries.inference_data import prior_draws
from bayeshmm.queries.knowledge import Knowledge


class Diagnostics(list[str]):
    """Sentences, gravest first. `findings` pairs each with its severity: "fault", "doubt" or "note"."""

    def __init__(self, findings: list[Finding]) -> None:
        self.findings = sorted(findings, key=lambda finding: ("fault", "doubt", "note").index(finding.severity))
        super().__init__(finding.message for finding in self.findings)

    def __repr__(self) -> str:
        return "\n".join(f"{finding.severity}: {finding.message}" for finding in self.findings)


class Verdict:
    def __init__(self, knowledge: Knowledge) -> None:
        self.knowledge = knowledge

    @cached_property
    def diagnostics(self) -> Diagnostics:
        estimate = self.knowledge.estimate
        if estimate.method == "known":
            return Diagnostics([Finding("note", "The parameters were given, not estimated.")])
        binding = self.knowledge.trained("diagnostics")
        findings = estimate.findings + (self._describe_degenerate_entries(binding) if estimate.draws is None else [])
        if binding.target == "likelihood" or not self.knowledge.is_uncertain:
            return Diagnostics(findings)
        prior = report(binding, prior_draws(binding, 1000, np.random.default_rng(0)))
        findings += find_prior_conflicts(binding, estimate, self.knowledge.draws, prior)
        if estimate.draws is not None:
            prior_chain = {name: value[None] for name, value in prior.items()}
            findings += diagnostics.of_priors(binding, estimate.draws, prior_chain)
        return Diagnostics(findings)

    def _describe_degenerate_entries(self, binding: Binding) -> list[Finding]:
        if not self.knowledge.is_uncertain:
            is_boundary = diagnostics.find_boundary_probabilities(binding, self.knowledge.estimate.params)
            return diagnostics.describe_degenerate_entries(binding, is_boundary, np.zeros_like(is_boundary))
        entries = self.knowledge.entry_uncertainty
        return diagnostics.describe_degenerate_entries(
            binding, entries.errors.is_degenerate, entries.find_unidentified()
        )

    @cached_property
    def _likelihood_optimum(self) -> Optimum:
        binding = self.knowledge.with_data("An information criterion")
        return maximize_likelihood(binding, self.knowledge.values(binding))

    @property
    def maximum(self) -> float:
        known = self.knowledge.estimate.maximum
        return self._likelihood_optimum.objective if known is None else known

    @cached_property
    def num_parameters(self) -> int:
        """The free parameters, less the directions in which the likelihood is flat at its maximum."""
        problem, estimate = self.knowledge.trained("An information criterion").training.problem, self.knowledge.estimate
        num_free = int((~problem.coordinates_of(problem.integrated)).sum())
        if problem.size > MOST_PARAMETERS or (estimate.maximum is None and estimate.shared):
            return num_free
        if estimate.maximum is not None:
            return num_free - len(self.knowledge.laplace.ridges)
        return num_free - len(Laplace(problem.aiming_at("likelihood"), self._likelihood_optimum.values).ridges)

    @property
    def num_observations(self) -> int:
        held = self.knowledge.trained("An information criterion").training.observed.sum()
        return int(self.knowledge.estimate.shared.get("observations", held))
