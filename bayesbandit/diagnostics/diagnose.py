"""Running every check that applies."""

import numpy as np

from bayesbandit.diagnostics import computation, summary, text
from bayesbandit.diagnostics.findings import Diagnosis, Finding
from bayesbandit.diagnostics.observations import Observations
from bayesbandit.diagnostics.population import Population
from bayesbandit.diagnostics.ranking import Ranking
from bayesbandit.diagnostics.rewards import RewardChecks
from bayesbandit.errors import FitError
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.random import NumpyRandom


def diagnose(
    snapshot: Snapshot,
    rows: Rows | None,
    population: Population | None,
    generator: np.random.Generator,
    own: bool,
) -> Diagnosis:
    """Check the computation, and the model against `rows`: a log, or the bandit's `own` window."""
    checked: list[str] = []
    if snapshot.model is None:
        message = "Average() has no model and no posterior, so only drift can be checked."
        advice = "For uncertainty, use a model from bb.models."
        findings = [Finding("no model", message, advice, problem=False)]
    else:
        findings, checked = _computation(snapshot, generator)
        findings += _moments(snapshot, population, generator)
        checked.append("the values' moments")
    if rows is None:
        message = "There are no rewards yet, so nothing can be compared with them."
        advice = "Update the bandit. Until then, check_prior() shows what a prior implies."
        findings.append(Finding("no data", message, advice, problem=False))
    else:
        ranking = Ranking(snapshot, population, generator)
        observations = (Observations.kept_by if own else Observations.of)(snapshot, rows)
        checks = RewardChecks(snapshot, observations, ranking, generator)
        checks.run()
        findings, checked = findings + checks.findings, checked + checks.checked
    findings.sort(key=lambda finding: (not finding.problem, not finding.bears_on_ranking))
    return Diagnosis(tuple(findings), tuple(checked))


def _computation(
    snapshot: Snapshot, generator: np.random.Generator
) -> tuple[list[Finding], list[str]]:
    try:
        fit = snapshot.posterior.fit(NumpyRandom(generator))
    except FitError as error:
        message = "Fitting the posterior anew to all rewards so far failed."
        return [Finding("fit", message, str(error), bears_on_ranking=True)], []
    figures, findings = ([], []) if fit is None else computation.check(snapshot, fit)
    return findings, [f"the computation ({', '.join(figures)})"] if figures else []


def _moments(
    snapshot: Snapshot, population: Population | None, generator: np.random.Generator
) -> list[Finding]:
    unstable = summary.unstable(snapshot, summary.values_of(snapshot, population, generator))
    if not (labels := tuple(snapshot.arms.labels[arm] for arm in snapshot.arms.offered[unstable])):
        return []
    message = (
        f"The value of {text.listed(labels)} has unstable moments: its tail is so heavy that the "
        "mean, the sd and the expected loss are unreliable or do not exist."
    )
    remedy = "Go by the median and p_best, or give the scale a prior with a lighter tail."
    return [Finding("unstable moments", message, remedy, labels)]
