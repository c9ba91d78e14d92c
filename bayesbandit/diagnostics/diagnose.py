"""Running every check that applies."""

from dataclasses import dataclass, field

import numpy as np

from bayesbandit.diagnostics import (
    computation,
    conflict,
    curvature,
    drift,
    misfit,
    predictive,
    summary,
    text,
)
from bayesbandit.diagnostics.findings import Diagnosis, Finding
from bayesbandit.diagnostics.observations import MIN_OBSERVATIONS, Observations
from bayesbandit.diagnostics.population import Population
from bayesbandit.errors import FitError
from bayesbandit.inference.average import ConstantStep
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom

REPLICATES = 300  # a Monte Carlo test against all of them has a level of at most 1 in 300
MIN_POOLED = 200  # observations from which arms with few each are judged together
IN_ORDER = "To check for drift, give rows in order of time, or counts for each day."


def diagnose(
    snapshot: Snapshot,
    rows: Rows | None,
    population: Population | None,
    generator: np.random.Generator,
) -> Diagnosis:
    """Check the computation, and the model against `rows`."""
    checks = Checks(snapshot, generator)
    if snapshot.model is None:
        message = "Average() has no model and no posterior, so only drift can be checked."
        checks.note("no model", message, "For uncertainty, use a model from bb.models.")
    else:
        checks.computation()
        checks.moments(population)
    if rows is None:
        message = "There are no rewards yet, so nothing can be compared with them."
        advice = "Update the bandit. Until then, check_prior() shows what a prior implies."
        checks.note("no data", message, advice)
    else:
        checks.rewards(Observations.of(snapshot, rows), population)
    findings = sorted(checks.findings, key=lambda finding: not finding.problem)
    return Diagnosis(tuple(findings), tuple(checks.checked))


@dataclass
class Checks:
    """The checks, and what they have found so far."""

    snapshot: Snapshot
    generator: np.random.Generator
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)

    def note(self, check: str, message: str, remedy: str, arms: tuple[str | int, ...] = ()) -> None:
        self.findings.append(Finding(check, message, remedy, arms, problem=False))

    def computation(self) -> None:
        try:
            fit = self.snapshot.posterior.fit(NumpyRandom(self.generator))
        except FitError as error:
            message = "Fitting the posterior anew to all rewards so far failed."
            self.findings.append(Finding("fit", message, str(error), bears_on_ranking=True))
            return
        if fit is not None:
            figures, findings = computation.check(self.snapshot, fit)
            self.findings += findings
            self.checked += [f"the computation ({', '.join(figures)})"] if figures else []

    def moments(self, population: Population | None) -> None:
        snapshot = self.snapshot
        unstable = summary.unstable(
            snapshot, summary.values_of(snapshot, population, self.generator)
        )
        self.checked.append("the values' moments")
        if labels := self._labels(snapshot.arms.offered[unstable]):
            message = (
                f"The value of {text.listed(labels)} has unstable moments: its tail is so heavy "
                "that the mean, the sd and the expected loss are unreliable or do not exist."
            )
            remedy = "Go by the median and p_best, or give the scale a prior with a lighter tail."
            self.findings.append(Finding("unstable moments", message, remedy, labels))

    def rewards(self, observations: Observations, population: Population | None) -> None:
        snapshot, model, sample = self.snapshot, self.snapshot.model, observations.sample
        testable = (
            np.bincount(sample.arm, sample.trials, len(snapshot.arms.labels)) >= MIN_OBSERVATIONS
        )
        replicates, conflicts = None, []
        if model is not None:
            conflicts = list(conflict.check(snapshot, sample, population, self.generator))
            self.findings += conflicts
            self.checked.append("the prior against the data")
            if len(sample.arm):
                latents = predictive.draw(snapshot.posterior, REPLICATES, self.generator)
                replicates = predictive.replicate(model, latents, sample, self.generator)
                if replicates is None:
                    message = "The likelihood has no sampler, so its predictions were not checked."
                    self.note("no sampler", message, "Give the distribution a sample method.")
        self._drift(observations, replicates, bool(conflicts))
        if replicates is not None:
            self._fit(sample, replicates)
            if sample.context is not None and (selected := testable[sample.arm]).any():
                self._curvature(sample[selected], replicates[:, selected])

        if observations.unordered:
            lost = "drift was not" if len(sample.arm) else "neither drift nor the fit was"
            advice = IN_ORDER if len(sample.arm) else f"Pass the whole log as log=. {IN_ORDER}"
            message = f"Most rows are aggregated, sorted or all alike, so {lost} checked on them."
            self.note("order", message, advice)
        few = self._labels(snapshot.arms.offered[~testable[snapshot.arms.offered]])
        if few and (len(sample.arm) or not observations.unordered):
            message = (
                f"There is too little data to judge {text.listed(few)} alone: fewer than "
                f"{MIN_OBSERVATIONS} observations among the rows checked."
            )
            remedy = "None is needed for an arm that is rarely chosen. Otherwise, check more rows."
            self.note("little data", message, remedy, few)

    def _fit(self, rows: Rows, replicates: Array) -> None:
        learned = self.snapshot.posterior.count[rows.arm, 0]
        learned = learned * misfit.informative(self.snapshot, rows)
        many = learned >= MIN_OBSERVATIONS
        few_each = (learned >= conflict.MIN_REWARDS) & (learned < MIN_OBSERVATIONS)
        found: list[Finding] = []
        total = 0.0
        for selected, min_effect, minimum in (
            (many, misfit.STRICT, MIN_OBSERVATIONS),
            (few_each, misfit.LENIENT, MIN_POOLED),
        ):
            if (count := float(np.asarray(rows.trials)[selected].sum())) >= minimum:
                total += count
                if not found:
                    part = rows[selected], replicates[:, selected]
                    found = list(misfit.check(self.snapshot, *part, min_effect))
        self.findings += found
        self.checked += [f"the fit to {total:,.0f} observations"] if total else []

    def _curvature(self, rows: Rows, replicates: Array) -> None:
        if rows.context is not None and len(features := curvature.numeric(rows.context)):
            self.findings += curvature.check(self.snapshot, rows, replicates, features)
            self.checked.append("curvature in the context")

    def _drift(self, observations: Observations, replicates: Array | None, conflicts: bool) -> None:
        snapshot, rows, posterior = self.snapshot, observations.in_time, self.snapshot.posterior
        if rows.count.sum() < MIN_OBSERVATIONS or isinstance(posterior, ConstantStep):
            return
        timed, expected = observations.sample[observations.timed], None
        replicates = (
            None if replicates is None or not len(timed.arm) else replicates[:, observations.timed]
        )
        earlier = posterior.count[:, 0] - np.bincount(
            rows.arm, rows.count, len(snapshot.arms.labels)
        )
        if rows.context is not None and snapshot.model is not None:
            if replicates is None:
                return
            rows, expected = timed, replicates.mean(0)
        found = list(drift.change_point(snapshot, rows, expected, self.generator))
        # A prior that holds the posterior away from the rewards would pass for a change.
        if not (found or conflicts) and replicates is not None:
            found = list(drift.recent_shift(snapshot, timed, replicates, earlier))
        self.findings += found
        self.checked.append("drift")

    def _labels(self, arms: Array) -> tuple[str | int, ...]:
        return tuple(self.snapshot.arms.labels[arm] for arm in arms)
