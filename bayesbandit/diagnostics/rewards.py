"""The checks of a model against rows, in the order in which one fault explains another."""

from dataclasses import dataclass, field, replace

import numpy as np

from bayesbandit.diagnostics import (
    conflict,
    curvature,
    drift,
    entry,
    level,
    misfit,
    outliers,
    predictive,
    remedies,
    text,
)
from bayesbandit.diagnostics.confounding import confounds
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.misfit import Comparison, Symptom
from bayesbandit.diagnostics.observations import MIN_OBSERVATIONS, Observations
from bayesbandit.diagnostics.ranking import Ranking
from bayesbandit.diagnostics.residuals import Replicates, Residuals
from bayesbandit.inference.average import ConstantStep
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.model import Latents
from bayesbandit.model.rows import Rows

MIN_POOLED = 200  # observations from which arms with few each are judged together
IN_ORDER = "To check for drift, give rows in order of time, or counts for each day."
ERRORS = "Look for errors among the extreme rewards, and update a new bandit without those rows."


@dataclass
class RewardChecks:
    """The checks, and what they have found so far."""

    snapshot: Snapshot
    observations: Observations
    ranking: Ranking
    generator: np.random.Generator
    findings: list[Finding] = field(default_factory=list)
    checked: list[str] = field(default_factory=list)

    def run(self) -> None:
        snapshot, observations, generator = self.snapshot, self.observations, self.generator
        model, sample = snapshot.model, observations.sample
        latents: Latents = {}
        replicates = residuals = None
        if model is not None and len(sample.arm):
            latents = predictive.draw(snapshot.posterior, 1, generator)
            replicates = Replicates.of(model, latents, sample, generator)
            residuals = Residuals.of(snapshot, observations, latents, replicates, generator)
        if residuals is not None:
            self._drift(residuals)
        elif model is None or sample.context is None:
            self._drift(Residuals.about_means(snapshot, observations))
        if model is not None:
            self._levels(residuals)
        if replicates is not None and residuals is not None:
            if sample.context is not None:
                self.findings += curvature.check(snapshot, replicates, self.ranking)
                self.checked.append("the use of the context")
            self._fit(latents, replicates, residuals)
        elif latents:
            message = "The likelihood has no sampler, so its predictions were not checked."
            self._note("no sampler", message, "Give the distribution a sample method.")
        if model is not None and len(observations.rows.arm):
            self.findings += entry.repeats(snapshot, observations.rows, generator)
            self.findings += entry.unknown_categories(snapshot, observations.rows)
        self._coverage()

    def _levels(self, residuals: Residuals | None) -> None:
        """Check the prior and the arms' means. The prior or earlier rows may explain a gap."""
        snapshot, sample, ranking = self.snapshot, self.observations.sample, self.ranking
        drifted = self.findings and not self.observations.complete
        gaps = [] if residuals is None or drifted else list(level.check(snapshot, residuals))
        missed = [snapshot.arms.find(label) for gap in gaps for label in gap.arms]
        conflicts = conflict.check(snapshot, sample, ranking.population, missed, self.generator)
        self.findings += [
            replace(found, bears_on_ranking=ranking.pulled_by_prior(residuals))
            for found in conflicts
        ] or gaps
        self.checked.append("the prior against the data")

    def _drift(self, residuals: Residuals) -> None:
        in_time = residuals.rows[residuals.start :].count.sum()
        if in_time < MIN_OBSERVATIONS or isinstance(self.snapshot.posterior, ConstantStep):
            return
        self.checked.append("drift")
        if change := drift.change_point(self.snapshot, residuals, self.generator):
            # How the arms were played before these rows is not known.
            bears = not self.observations.complete or confounds(
                self.ranking, residuals, change.first_later
            )
            # Without a mean, the residuals are those of the sample.
            whole, row = residuals.rows is self.observations.rows, change.first_later - 1
            row = row if whole else int(self.observations.index[row])
            share = self.observations.share_before(row + 1)
            message = f"{change.message}, about {share:.0%} of the way through the rows."
            rows = f"the recent rows, about the last {1 - share:.0%}"
            self.findings.append(drift.finding(message, change.arms, rows, bears))

    def _fit(self, latents: Latents, sample: Replicates, residuals: Residuals) -> None:
        snapshot, rows = self.snapshot, sample.rows
        learned = snapshot.posterior.count[rows.arm, 0] * misfit.informative(snapshot, rows)
        many = learned >= MIN_OBSERVATIONS
        few_each = (learned >= conflict.MIN_REWARDS) & ~many
        parts, judged = [], np.zeros(len(many), bool)
        order = np.argsort(rows.arm, kind="stable")
        for selected, min_effect, minimum in (
            (many, misfit.STRICT, MIN_OBSERVATIONS),
            (few_each, misfit.LENIENT, MIN_POOLED),
        ):
            if np.asarray(rows.trials)[selected].sum() >= minimum:
                judged |= selected
                parts.append(Comparison(snapshot, sample[order[selected[order]]], min_effect))
        if not parts:
            return
        self.checked.append(f"the fit to {np.asarray(rows.trials)[judged].sum():,.0f} observations")
        within = self._within(parts[0], latents) if rows.is_summary.any() else []
        if any(finding.bears_on_ranking for finding in within):
            self.findings += within  # with too small a σ, the means are off too
            return
        every, extremes = self.observations.rows, self.observations.extremes
        every = every if extremes is None else Rows.joined([extremes, every])
        far = outliers.find(snapshot, latents, every, sample[judged], residuals, self.generator)
        self.checked.append("outliers")
        found = (x for c in parts[::-1] for x in (*c.zeros(), *c.spread(residuals), *c.tails()))
        symptoms = list({symptom.check: symptom for symptom in found}.values())
        symptoms = symptoms if far is None else _with(snapshot, symptoms, far)
        # Any other fault changes the shape too, but for a prior that the rewards have outweighed.
        explained = any(x.bears_on_ranking or x.check != "prior conflict" for x in self.findings)
        for part in [] if explained else parts:
            symptoms = symptoms or list(part.shape())
        if symptoms:
            self._advise(symptoms, far, residuals)
        else:
            self.findings += within

    def _within(self, part: Comparison, latents: Latents) -> list[Finding]:
        (noise,) = predictive.noise(self.snapshot.require_model(), latents, part.sample.rows)
        return [
            Finding(check, message, remedies.SPREAD, arms, True, check == "overdispersion")
            for check, message, arms in part.spread_within(noise, self.generator)
        ]

    def _advise(
        self, symptoms: list[Symptom], far: outliers.Outliers | None, residuals: Residuals
    ) -> None:
        support, complete = self.snapshot.require_model().support, self.observations.complete
        checks, sample = [symptom.check for symptom in symptoms], self.observations.sample
        shape_matters = self.ranking.rests_on_shape(residuals, complete)
        for check, message, arms in symptoms:
            remedy = remedies.likelihood_for(check, checks, support, sample)
            # If earlier rewards varied more, an outlier among them may have moved a mean.
            by_spread = {"overdispersion": True, "underdispersion": not complete}
            bears = by_spread.get(check, shape_matters)
            if check == "tails" and far is not None:
                remedy = f"{ERRORS} If they are real: {remedy}"
                bears = bears or self.ranking.rests_on(far.rows.arm, far.excess)
            self.findings.append(Finding(check, message, remedy, arms, bears_on_ranking=bears))

    def _coverage(self) -> None:
        """Note what the rows were too few for, or not in the order for."""
        arms, sample = self.snapshot.arms, self.observations.sample
        if unordered := self.observations.unordered:
            lost = "drift was not" if len(sample.arm) else "neither drift nor the fit was"
            advice = IN_ORDER if len(sample.arm) else f"Pass the whole log as log=. {IN_ORDER}"
            message = f"Most rows are aggregated, sorted or all alike, so {lost} checked on them."
            self._note("order", message, advice)
        testable = np.bincount(sample.arm, sample.trials, len(arms.labels)) >= MIN_OBSERVATIONS
        few = tuple(arms.labels[arm] for arm in arms.offered[~testable[arms.offered]])
        if few and (len(sample.arm) or not unordered):
            message = (
                f"There is too little data to judge {text.listed(few)} alone: fewer than "
                f"{MIN_OBSERVATIONS} observations among the rows checked."
            )
            remedy = "None is needed for an arm that is rarely chosen. Otherwise, check more rows."
            self._note("little data", message, remedy, few)

    def _note(
        self, check: str, message: str, remedy: str, arms: tuple[str | int, ...] = ()
    ) -> None:
        self.findings.append(Finding(check, message, remedy, arms, problem=False))


def _with(snapshot: Snapshot, symptoms: list[Symptom], far: outliers.Outliers) -> list[Symptom]:
    """Make outliers part of the symptom of the tails."""
    labels = [snapshot.arms.labels[arm] for arm in far.rows.arm]
    message = (
        f"Arm {labels[0]!r} has a reward of {far.rows.reward[0]:.6g}, an outlier far beyond the "
        "tails of what the model predicts."
    )
    for heavy in (symptom for symptom in symptoms if symptom.check == "tails"):
        message, labels = f"{heavy.message} {message}", [*heavy.arms, *labels]
    others = [symptom for symptom in symptoms if symptom.check != "tails"]
    return [*others, Symptom("tails", message, tuple(dict.fromkeys(labels)))]
