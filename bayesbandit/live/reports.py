"""The methods of `Bandit` that look at its posterior and change nothing."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesbandit.diagnostics import summary
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.live.inputs import Context, whole_number
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.stream import Stream
from bayesbandit.numerics.settings import in_range

if TYPE_CHECKING:
    from xarray import DataTree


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

    def to_arviz(self, context: Any = None) -> "DataTree":
        """Return the posterior for ArviZ, with every latent site and `value`, by `arm`."""
        from bayesbandit.diagnostics.export import to_arviz

        return to_arviz(*self._look(context))

    def _look(self, context: Any) -> tuple[Subject, np.ndarray | None, np.random.Generator]:
        """Return the bandit as it is now, one checked row of context, and draws for a report."""
        now, checked = self._read(context)
        if checked.rows not in (None, 1):
            raise ValueError(f"Values are taken at one row of context, not at {checked.rows}.")
        return now.subject(), checked.columns, self._stream.aside(now.version).generator

    def _read(self, context: Any) -> tuple[Snapshot, Context]:
        """Check a context. The first one with named features fixes their order."""
        now = self._now
        checked, features = now.features.read(context)
        if features is now.features:
            return now, checked
        with self._stream.lock:
            if self._now.features.names is None:
                self._now = self._now._replace(features=features)
        return self._read(context)
