"""Which arm is best, and how sure that is."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bayesbandit.diagnostics.averaging import AveragedValues, values_over
from bayesbandit.diagnostics.population import Population
from bayesbandit.inference.values import Values
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom, defined

COLUMNS = ["n", "mean", "median", "sd", "lower", "upper", "p_best", "expected_loss"]
LEVELS = {"lower": 0.025, "median": 0.5, "upper": 0.975}
# Draws behind p_best and expected_loss: a standard error of 0.0036 at most, or with thousands of
# arms 0.011, so that the work stays within seconds.
MAX_DRAWS, MIN_DRAWS, BUDGET = 20_000, 2_000, 20_000_000
CELLS = 2**18  # values that are drawn at a time
TAIL = 0.01  # the share of draws from which a tail's weight is judged
# A tail as heavy as x^(-1/k) has no variance from this k on.
MAX_TAIL_INDEX = 0.5


def draws_for(n_arms: int) -> int:
    return int(np.clip(BUDGET // n_arms, MIN_DRAWS, MAX_DRAWS))


def values_of(
    snapshot: Snapshot, population: Population | None, generator: np.random.Generator
) -> Values:
    """Return the values over a population, with enough draws behind them for a report."""
    rng = NumpyRandom(generator, sample_size=draws_for(snapshot.arms.n_offered))
    return values_over(snapshot, snapshot.posterior, population, rng)


def batches(snapshot: Snapshot, values: Values, n: int) -> Iterator[Array]:
    """Give `n` joint draws of the arms on offer, as arrays (some of n, arms)."""
    step = max(1, CELLS // snapshot.arms.n_offered)
    for start in range(0, n, step):
        yield defined(values.draw(min(step, n - start))[..., 0])


def summarise(snapshot: Snapshot, values: Values) -> pd.DataFrame:
    """Return the table of `Bandit.summary`."""
    marginals = {"n": snapshot.posterior.count[snapshot.arms.offered], "mean": values.mean}
    table: dict[str, Array] = {}
    if snapshot.model is not None:
        table["p_best"], table["expected_loss"] = compare(snapshot, values)
        marginals |= {"sd": values.sd} | {name: values.quantile(q) for name, q in LEVELS.items()}
    table |= {name: column[:, 0] for name, column in marginals.items()}
    return pd.DataFrame(table, pd.Index(snapshot.arms.on_offer, name="arm"), COLUMNS, dtype=float)


def compare(snapshot: Snapshot, values: Values) -> tuple[Array, Array]:
    """Return each arm's chance of being best, and how far below the best it is expected to be."""
    n = values.rng.sample_size
    wins, loss = np.zeros((2, len(snapshot.arms.offered)))
    costly = isinstance(values, AveragedValues)
    for draws in [values.sample[..., 0]] if costly else batches(snapshot, values, n):
        best = draws.max(1, keepdims=True)
        tied = draws == best
        wins += (tied / tied.sum(1, keepdims=True)).sum(0)
        loss += np.subtract(best, draws, out=np.zeros_like(draws), where=~tied).sum(0) / n
    return wins / n, loss


def unstable(snapshot: Snapshot, values: Values) -> Array:
    """Say for each arm on offer whether its value's tail is too heavy to trust a mean or an sd."""
    if values.independent:
        return ~np.isfinite(values.sd[:, 0])
    draws, model = values.sample[..., 0], snapshot.require_model()
    ends = np.append(model.support.lower, model.support.upper)
    if model.structure.value_site is None and np.isfinite(ends).all():  # a mean of bounded rewards
        return ~np.isfinite(np.abs(draws).max(0))
    with np.errstate(divide="ignore", invalid="ignore"):
        distance = np.sort(abs(draws - np.median(draws, axis=0)), axis=0)
        logs = np.log(distance[-int(TAIL * len(draws)) :])
        # Hill's estimate of k, on the tail's upper half: a value that is mostly near 0 but
        # bounded flattens out there. A value that is certain gives NaN, which compares as false.
        tail_index = np.minimum(
            *((part - part[0]).mean(0) for part in (logs, logs[len(logs) // 2 :]))
        )
    return (tail_index >= MAX_TAIL_INDEX) | ~np.isfinite(draws).all(0)


def should_stop(snapshot: Snapshot, values: Values, max_loss: float) -> bool:
    """Say whether settling on some arm is expected to cost at most `max_loss`."""
    _, loss = compare(snapshot, values)
    return bool(loss.min() <= max_loss and not unstable(snapshot, values).any())
