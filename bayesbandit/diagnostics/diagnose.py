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
from bayesbandit.diagnostics.observations import ENOUGH, Observations, typical_context
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.errors import FitError
from bayesbandit.inference.average import ConstantStep
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom

REPLICATES = 300  # the rewards must beat all, which chance does at most once in 300
POOLED = 200  # observations from which arms with few each are judged together
IN_ORDER = "To check for drift, give rows in order of time, or counts for each day."


def diagnose(subject: Subject, rows: Rows | None, generator: np.random.Generator) -> Diagnosis:
    """Check the computation, and the model against `rows`."""
    examination = Examination(subject, generator)
    context = typical_context(subject, rows)
    if subject.model is None:
        message = "Average() has no model and no posterior, so only drift can be checked."
        examination.note("no model", message, "For uncertainty, use a model from bb.models.")
    else:
        examination.computation()
        examination.moments(context)
    if rows is None:
        message = "There are no rewards yet, so nothing can be compared with them."
        advice = "Update the bandit. Until then, check_prior() shows what a prior implies."
        examination.note("no data", message, advice)
    else:
        examination.rewards(Observations.of(subject, rows), context)
    findings = sorted(examination.findings, key=lambda finding: not finding.problem)
    return Diagnosis(tuple(findings), tuple(examination.checked))


@dataclass
class Examination:
    """A diagnosis in the making."""

    subject: Subject
    generator: np.random.Generator
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)

    def note(self, check: str, message: str, remedy: str, arms: tuple[str | int, ...] = ()) -> None:
        self.findings.append(Finding(check, message, remedy, arms, problem=False))

    def computation(self) -> None:
        try:
            fit = self.subject.state.posterior.fit(NumpyRandom(self.generator))
        except FitError as error:
            message = "Fitting the posterior anew to all rewards so far failed."
            self.findings.append(Finding("fit", message, str(error)))
            return
        if fit is not None:
            figures, findings = computation.check(self.subject, fit)
            self.findings += findings
            self.checked += [f"the computation ({', '.join(figures)})"] if figures else []

    def moments(self, context: Array | None) -> None:
        subject = self.subject
        unstable = summary.unstable(subject, summary.values_of(subject, context, self.generator))
        self.checked.append("the values' moments")
        if labels := self._labels(subject.offered[unstable]):
            message = (
                f"The value of {text.listed(labels)} has unstable moments: its tail is so heavy "
                "that the mean, the sd and the expected loss are unreliable or do not exist."
            )
            remedy = "Go by the median and p_best, or give the scale a prior with a lighter tail."
            self.findings.append(Finding("unstable moments", message, remedy, labels))

    def rewards(self, seen: Observations, context: Array | None) -> None:
        subject, model, sample = self.subject, self.subject.model, seen.sample
        judged = np.bincount(sample.arm, sample.trials, len(subject.labels)) >= ENOUGH
        replicates, conflicts = None, []
        if model is not None:
            conflicts = list(conflict.check(subject, sample, context, self.generator))
            self.findings += conflicts
            self.checked.append("the prior against the data")
            if len(sample.arm):
                latents = predictive.draw(subject.state.posterior, REPLICATES, self.generator)
                replicates = predictive.replicate(model, latents, sample, self.generator)
                if replicates is None:
                    message = "The likelihood has no sampler, so its predictions were not checked."
                    self.note("no sampler", message, "Give the distribution a sample method.")
        self._drift(seen, replicates, bool(conflicts))
        if replicates is not None:
            self._fit(sample, replicates)
            if sample.context is not None and (kept := judged[sample.arm]).any():
                self._curvature(sample[kept], replicates[:, kept])

        if seen.unordered:
            lost = "drift was not" if len(sample.arm) else "neither drift nor the fit was"
            advice = IN_ORDER if len(sample.arm) else f"Pass the whole log as log=. {IN_ORDER}"
            message = f"Most rows are aggregated, sorted or all alike, so {lost} checked on them."
            self.note("order", message, advice)
        few = self._labels(subject.offered[~judged[subject.offered]])
        if few and (len(sample.arm) or not seen.unordered):
            message = (
                f"There is too little data to judge {text.listed(few)} alone: fewer than {ENOUGH} "
                "observations among the rows checked."
            )
            remedy = "None is needed for an arm that is rarely chosen. Otherwise, check more rows."
            self.note("little data", message, remedy, few)

    def _fit(self, rows: Rows, replicates: Array) -> None:
        learned = self.subject.state.posterior.count[rows.arm, 0]
        learned = learned * misfit.shaped(self.subject, rows)
        rich, thin = learned >= ENOUGH, (learned >= conflict.MIN_REWARDS) & (learned < ENOUGH)
        found: list[Finding] = []
        total = 0.0
        for kept, limits, fewest in ((rich, misfit.CLOSE, ENOUGH), (thin, misfit.GROSS, POOLED)):
            if (count := rows.trials[kept].sum()) >= fewest:
                total += count
                found = found or [
                    *misfit.check(self.subject, rows[kept], replicates[:, kept], limits)
                ]
        self.findings += found
        self.checked += [f"the fit to {total:,.0f} observations"] if total else []

    def _curvature(self, rows: Rows, replicates: Array) -> None:
        if len(features := curvature.numeric(rows.context)):
            self.findings += curvature.check(self.subject, rows, replicates, features)
            self.checked.append("curvature in the context")

    def _drift(self, seen: Observations, replicates: Array | None, conflicts: bool) -> None:
        subject, rows, posterior = self.subject, seen.in_time, self.subject.state.posterior
        if rows.count.sum() < ENOUGH or isinstance(posterior, ConstantStep):
            return
        timed, expected = seen.sample[seen.timed], None
        replicates = None if replicates is None or not len(timed.arm) else replicates[:, seen.timed]
        earlier = posterior.count[:, 0] - np.bincount(rows.arm, rows.count, len(subject.labels))
        if rows.context is not None and subject.model is not None:
            if replicates is None:
                return
            rows, expected = timed, replicates.mean(0)
        found = list(drift.within(subject, rows, expected, self.generator))
        # A prior that holds the posterior away from the rewards would pass for a change.
        if not (found or conflicts) and replicates is not None:
            found = list(drift.since(subject, timed, replicates, earlier))
        self.findings += found
        self.checked.append("drift")

    def _labels(self, arms: Array) -> tuple[str | int, ...]:
        return tuple(self.subject.labels[arm] for arm in arms)
