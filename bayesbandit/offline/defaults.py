"""A built-in model for a log whose owner named none."""

import inspect
from collections.abc import Set
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from bayesbandit.diagnostics.findings import Finding
from bayesbandit.errors import RowError
from bayesbandit.offline import layouts, pairing
from bayesbandit.offline.dispersion import BINOMIAL, MAX_DISPERSION, POISSON, TINY
from bayesbandit.offline.rewards import Rewards
from bayesbandit.saving.encoding import built_in_models

# A Normal stands in for counts whose rates lie this many sd from 0, and from 1 for successes.
MIN_DISTANCE = 4.0
# Particles take about 3 ms for each distinct row and 50 ms for each arm. Beyond these sizes a
# closed form is taken, which rests on the means being nearly Normal.
MAX_DISTINCT, MAX_ROWS, MAX_ARMS = 3000, 100_000, 200
# How far a negative binomial may miss the share of zeros, or of the rest, beyond chance.
ZEROS_TOLERANCE, ZEROS_ERRORS = 0.1, 3.0
# Counts grow in proportion to their trials, and means not at all. This lies between the two powers.
MIN_GROWTH, GROWTH_LEVEL = 0.5, 0.001
# The models for rows that disagree, and the closed form that takes those rows once they are paired.
PAIRED = {
    "beta_binomial": "gaussian_totals",
    "negative_binomial": "gaussian_totals",
    "gaussian_totals": "gaussian_totals",
    "gaussian_means": "gaussian_means",
    "gaussian": "gaussian",
}


@dataclass(frozen=True)
class Choice:
    """A model's name, why it was taken, and any assumption of it that the log cannot show."""

    name: str
    reason: str
    doubt: Finding | None = None
    asked: bool = False


def choose_model(rewards: Rewards, settings: Set[str] = frozenset()) -> Choice:
    """Return the built-in model that suits the rewards, and has the settings that were given."""
    choice = _suitable(rewards)
    if doubt := layouts.doubt(rewards, f"--model {choice.name}"):
        choice = replace(choice, doubt=doubt)
    plain = "beta_bernoulli" if rewards.family is BINOMIAL else "gamma_poisson"
    if rewards.family in (BINOMIAL, POISSON) and rewards.features is None:
        own, its = (
            inspect.signature(built_in_models()[x]).parameters for x in (choice.name, plain)
        )
        if not settings <= own.keys() and settings <= its.keys():
            return Choice(plain, "--prior gives its settings", asked=True)
    return choice


def asked_for(name: str, rewards: Rewards, settings: Set[str]) -> Choice:
    """Take a model at the user's word, but for one that is the only way to read means or totals."""
    doubt = None
    if name.endswith(("_means", "_totals")) and rewards.family is None and not settings:
        doubt = layouts.doubt(rewards, "--prior correlation=1")
    return Choice(name, "as asked", doubt, asked=True)


def pair(choice: Choice, rewards: Rewards, settings: Set[str]) -> tuple[Choice, Rewards]:
    """Compare the arms row by row where the rows move together, and the model can take that."""
    name, log = PAIRED.get(choice.name), rewards.log
    if name is None or choice.doubt or settings or (name == "gaussian" and log.trials is not None):
        return choice, rewards
    # Means and totals without sds have to be asked for. Any other request is taken at its word.
    if choice.asked and (name != choice.name or log.trials is None):
        return choice, rewards
    paired = pairing.paired(rewards)
    if paired is None or (name != choice.name and _is_skewed(paired)):
        hint = "If days or segments explain why rows disagree, name that column with --categorical."
        notes = [hint] * (log.trials is not None and rewards.family is not None)
        return choice, replace(rewards, log=replace(log, notes=(*log.notes, *notes)))
    name = "gaussian" if log.trials is None else name
    note = (
        "The arms' rows rise and fall together, as days or segments do, so each row was compared "
        "with the other arms' rows at its place. The values are averages over these rows."
    )
    paired = replace(paired, log=replace(paired.log, notes=(*log.notes, note)))
    return replace(choice, name=name), paired


def _suitable(rewards: Rewards) -> Choice:
    log = rewards.log
    if log.sd is not None:
        return _for_means(rewards)
    if log.trials is None:
        return _for_events(rewards)
    if rewards.family is None:
        row = int(rewards.not_counts.argmax())
        raise RowError(
            "With --trials a reward is a count, but ",
            row,
            f" has {log.reward[row]:g}. If rewards are means, give the column of their sds with "
            "--sd. With several rows for each arm, --model "
            f"{rewards.either('gaussian_means', 'linear_means')} does without sds, and "
            f"{rewards.either('gaussian_totals', 'linear_totals')} takes totals.",
        )
    return _for_counts(rewards)


def _for_means(rewards: Rewards) -> Choice:
    if (dispersion := rewards.dispersion).excessive:
        reason = f"means that vary {_times(dispersion.ratio)} their sds explain"
        return Choice(rewards.either("gaussian_means", "linear_means"), f"rewards are {reason}")
    return Choice(rewards.either("gaussian", "linear"), "rewards are means with their sds")


def _for_events(rewards: Rewards) -> Choice:
    if rewards.family is BINOMIAL:
        return Choice(rewards.either("beta_bernoulli", "logistic"), "rewards are 0 or 1")
    if len(rewards.arm) == len(rewards.log.arm.categories):
        raise ValueError(
            "Each arm has one row, which cannot tell a difference from noise. Give one row for "
            "each event, counts with --trials, or means with --trials and --sd."
        )
    if rewards.features is not None:
        return Choice("linear", "rewards are numbers with a context")
    if rewards.family is POISSON:
        dispersion = rewards.dispersion
        if dispersion.dof and not dispersion.excessive and dispersion.ratio >= 1 / MAX_DISPERSION:
            return Choice("gamma_poisson", "rewards are counts that vary as a Poisson's do")
        if dispersion.excessive and _is_small(rewards) and _has_negative_binomial_zeros(rewards):
            reason = f"counts that vary {_times(dispersion.ratio)} a Poisson's do"
            return Choice("negative_binomial", f"rewards are {reason}")
    return Choice("gaussian", "rewards are numbers of unknown spread")


def _for_counts(rewards: Rewards) -> Choice:
    dispersion, successes = rewards.dispersion, rewards.family is BINOMIAL
    reason = "rewards are " + ("successes in trials" if successes else "counts in an exposure")
    if successes and not dispersion.excessive:
        return Choice(rewards.either("beta_bernoulli", "logistic"), reason)
    if dispersion.excessive:
        reason += f", and the rows vary {_times(dispersion.ratio)} chance explains"
    if not dispersion.excessive and rewards.features is None:
        name = "gamma_poisson"
    elif dispersion.dof and not (_is_skewed(rewards) and _is_small(rewards)):
        name = rewards.either("gaussian_totals", "linear_totals")
    elif successes:
        name = rewards.either("beta_binomial", "beta_binomial_regression")
    else:
        name = rewards.either("negative_binomial", "negative_binomial_regression")
    return Choice(name, reason, _doubt(rewards, name))


def _doubt(rewards: Rewards, name: str) -> Finding | None:
    """Object to whole rewards that may well be no counts, as revenue in cents is not."""
    remedy = (
        f"If they are means, give their sds with --sd. If they count events, give --model {name}."
    )
    if (rewards.trials % 1).any():  # an exposure, and no number of rewards
        return None
    if not rewards.dispersion.dof:
        message = (
            "No two rows show how much the rewards vary. They were taken for counts of independent "
            "events, but look the same as totals or means of amounts, which vary far more."
        )
        remedy += " For totals, give a row for each day."
        return Finding("unknown spread", message, remedy, bears_on_ranking=True)
    if rewards.dispersion.excessive and _ignore_their_trials(rewards):
        message = "The rewards were taken for counts, but they do not grow with their trials."
        return Finding("not counts", message, remedy, bears_on_ranking=True)
    return None


def _ignore_their_trials(rewards: Rewards) -> bool:
    """Regress the logarithm of the rewards on that of the trials, within arms."""
    arm, rows = rewards.arm, np.bincount(rewards.arm)
    if rewards.log.reward.min() == 0 or (dof := len(arm) - len(rows) - 1) < 1:
        return False
    logs = np.log([rewards.trials, rewards.log.reward])
    x, y = (each - (np.bincount(arm, each) / rows)[arm] for each in logs)
    if x @ x < TINY:
        return False
    slope = x @ y / (x @ x)
    error = np.sqrt(((y - slope * x) ** 2).sum() / dof / (x @ x))
    return bool(slope < MIN_GROWTH and slope - special.stdtrit(dof, GROWTH_LEVEL) * error < 1)


def _times(ratio: float) -> str:
    if ratio <= MAX_DISPERSION:
        return "more, in some arm, than"
    return f"{ratio:,.{1 if ratio < 10 else 0}f} times as much as"


def _is_skewed(rewards: Rewards) -> bool:
    """Say whether a Normal would put a typical row's rate beyond its bounds."""
    dispersion = rewards.dispersion
    rate = np.average(rewards.rate, weights=rewards.trials)
    distance = min(rate, 1 - rate) if rewards.family is BINOMIAL else rate
    variance = dispersion.between + dispersion.variance / np.median(rewards.trials)
    return bool(distance < MIN_DISTANCE * variance**0.5)


def _is_small(rewards: Rewards) -> bool:
    few = len(rewards.arm) <= MAX_ROWS and len(rewards.log.arm.categories) <= MAX_ARMS
    return few and len(rewards.distinct[0]) <= MAX_DISTINCT


def _has_negative_binomial_zeros(rewards: Rewards) -> bool:
    """Tell counts from amounts in cents, which have no zeros or far too many."""
    reward, arm = rewards.log.reward, rewards.arm
    mean = np.maximum(np.bincount(arm, reward) / np.bincount(arm), TINY)[arm]
    size = (mean**2).sum() / max(((reward - mean) ** 2 - mean).sum(), TINY)
    seen, expected = np.mean(reward == 0), np.exp(-size * np.log1p(mean / size)).mean()
    error = (expected * (1 - expected) / len(arm)) ** 0.5
    allowed = ZEROS_TOLERANCE * min(seen, 1 - seen) + ZEROS_ERRORS * error
    return bool(seen > 0 and abs(seen - expected) <= allowed)
