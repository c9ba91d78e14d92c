"""The methods of `Bandit` that look at its posterior and change nothing."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesbandit.diagnostics import summary
from bayesbandit.diagnostics.diagnose import diagnose
from bayesbandit.diagnostics.findings import Diagnosis
from bayesbandit.diagnostics.observations import filled
from bayesbandit.diagnostics.prior_check import PriorCheck
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.live.feedback import read_rows
from bayesbandit.live.inputs import Context
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.stream import Stream
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.settings import in_range, whole_number

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from xarray import DataTree

LOG_COLUMNS = ("arm", "reward", "context", "trials", "weight")


class Reports:
    """A part of `Bandit`."""

    _now: Snapshot
    _stream: Stream

    def draws(self, n: int, context: Any = None) -> np.ndarray:
        """Return `n` joint posterior draws of the arms' values: (n, arms), in the order of `arms`.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bb.Bandit(3, bb.models.beta_bernoulli).draws(1000).shape
        (1000, 3)
        """
        n, (subject, columns, _) = whole_number("n", n, low=0), self._look(context)
        values = summary.values_of(subject, columns, self._stream.generator)
        return np.vstack(
            [np.zeros((0, len(subject.offered))), *summary.batches(subject, values, n)]
        )

    def summary(self, context: Any = None) -> pd.DataFrame:
        """Describe each arm's value, at one row of context if the model takes one.

        Returns
        -------
        DataFrame
            By label: `n` observations; the posterior `mean`, `median` and `sd`; `lower` and
            `upper`, a central 95% interval; `p_best`, the chance of being best; and
            `expected_loss`, E[best value - this value]. `Average` has only `n` and `mean`.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli)
        >>> bandit.update(["a", "b"], [30, 60], trials=1000)
        >>> bandit.summary()["p_best"].idxmax()
        'b'
        """
        subject, columns, generator = self._look(context)
        return summary.summarise(subject, summary.values_of(subject, columns, generator))

    def should_stop(self, max_loss: float, context: Any = None) -> bool:
        """Say whether some arm's expected loss is at most `max_loss`, in the value's units.

        It is false while any value's tail is too heavy for an expectation to be trusted.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli)
        >>> bandit.update(["a", "b"], [30, 60], trials=1000)
        >>> bandit.should_stop(0.0001)
        True
        """
        max_loss, (subject, columns, generator) = (
            in_range("max_loss", max_loss),
            self._look(context),
        )
        return summary.should_stop(
            subject, summary.values_of(subject, columns, generator), max_loss
        )

    def to_arviz(self, context: Any = None, *, log: Any = None) -> "DataTree":
        """Return the posterior, the prior, their predictions and the rewards, for ArviZ.

        Only NUTS gives several chains. Other draws form one, so that they get no R-hat.

        Parameters
        ----------
        context
            The row at which `value` is taken: by default the rows' mean, or ones before any row.
        log
            Rows to use in place of the last 2,000: a dict of the arguments of `update`, or a
            DataFrame with such columns and one for each named feature.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli)
        >>> bandit.to_arviz().posterior["value"].dims
        ('chain', 'draw', 'arm')
        """
        from bayesbandit.diagnostics.export import to_arviz

        return to_arviz(*self._examine(context, log))

    def diagnose(self, *, log: Any = None) -> Diagnosis:
        """Check the computation, the prior, the fit and drift, on the last 2,000 rows or on `log`.

        Returns
        -------
        Diagnosis
            With `ok`, and `findings` that each have a `check`, a `message` and a `remedy`.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> bandit = bb.Bandit(["a", "b"], bb.models.beta_bernoulli, prior={"a": 500, "b": 500})
        >>> bandit.update(["a", "b"], [30, 60], trials=1000)
        >>> [problem.check for problem in bandit.diagnose().problems]
        ['prior conflict']
        """
        subject, rows, _, generator = self._examine(None, log)
        return diagnose(subject, rows, generator)

    def check_prior(self, context: Any = None) -> PriorCheck:
        """Say what rewards, values and gaps between arms the prior implies. Rewards are ignored.

        The context is all ones unless given.

        Examples
        --------
        >>> import bayesbandit as bb
        >>> implied = bb.Bandit(2, bb.models.beta_bernoulli, seed=0).check_prior()
        >>> implied.table.loc["gap", "median"].round(1).item()
        0.3
        """
        subject, _, columns, generator = self._examine(context, None)
        return PriorCheck.of(subject, columns, generator)

    def plot(self, kind: str = "values", context: Any = None, *, log: Any = None) -> "Figure":
        """Return a Matplotlib figure. `context` and `log` are as in `to_arviz`.

        Parameters
        ----------
        kind
            "values": each arm's posterior value. "prior": the prior against the posterior.
            "history": the chance of being best and the allocation over time. "predictive": the
            rewards against those that the posterior predicts.
        """
        from bayesbandit.diagnostics.plots import plot

        return plot(kind, *self._examine(context, log))

    def _examine(
        self, context: Any, log: Any
    ) -> tuple[Subject, Rows | None, np.ndarray | None, np.random.Generator]:
        """Return what `_look` does and the rows to check, where the context may be left open."""
        now, columns = self._now, None
        if context is not None:
            columns = self._look(context)[1]
            now = now._replace(features=self._now.features)
        subject = now.subject()
        rows = subject.recent() if log is None else _read_log(now, log)
        return subject, rows, columns, self._stream.aside(now.version).generator

    def _look(self, context: Any) -> tuple[Subject, np.ndarray | None, np.random.Generator]:
        """Return the bandit as it is now, one checked row of context, and draws for a report."""
        now, checked = self._read(context)
        if checked.rows not in (None, 1):
            raise ValueError(f"Values are taken at one row of context, not at {checked.rows}.")
        return now.subject(), checked.columns, self._stream.aside(now.version).generator

    def _read(self, context: Any) -> tuple[Snapshot, Context]:
        """Check a context. The first one with named features fixes their order."""
        now = self._now
        checked, features = now.read(context)
        if features is now.features:
            return now, checked
        with self._stream.lock:
            if self._now.features.names is None:
                self._now = self._now._replace(features=features)
        return self._read(context)


def _read_log(now: Snapshot, log: Any) -> Rows:
    """Check a log as `update` would."""
    if isinstance(log, Mapping):
        names = list(log)
        if unknown := [name for name in names if name not in LOG_COLUMNS]:
            raise ValueError(f"log has {unknown[0]!r}. It may have {', '.join(LOG_COLUMNS)}.")
    elif hasattr(log, "columns"):
        names = list(log.columns)
    else:
        raise TypeError(f"log must be a dict or a DataFrame, not a {type(log).__name__}.")
    features = [] if "context" in names else list(now.features.names or ())
    if missing := [name for name in ("arm", "reward", *features) if name not in names]:
        raise ValueError(f"log lacks {missing[0]!r}. It has {names}.")
    arm, reward, context, trials, weight = (log[k] if k in names else None for k in LOG_COLUMNS)
    checked, _ = now.features.read(log[features] if features else context)
    rows = read_rows(now.arms, now.rules, arm, reward, checked, trials, weight)
    if not len(rows.arm):
        raise ValueError("log has no rows. Leave it out to use the most recent ones.")
    return filled(rows)
