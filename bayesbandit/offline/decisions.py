"""A log of decisions, checked against the bandit that is to be judged on it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.errors import RowError
from bayesbandit.live import saturation
from bayesbandit.live.contexts import ContextLike
from bayesbandit.live.deciding import Among, Request, as_mask, read_among
from bayesbandit.live.inputs import NO_CONTEXT, Context, common_index, common_length, numbers
from bayesbandit.live.snapshot import Snapshot

# Above zero, and far enough from it that the square of a weighted reward cannot overflow.
MIN_PROPENSITY = 1e-30


@dataclass
class LoggedDecisions:
    """Checked rows. An arm is its index among all that the bandit has had.

    Attributes
    ----------
    context
        (rows, features) as the model takes them, or None.
    offers, offer
        The distinct sets of allowed arms, and which of them each row had: (rows,).
    """

    arm: np.ndarray
    reward: np.ndarray
    propensity: np.ndarray
    context: np.ndarray | None
    offers: list[np.ndarray]
    offer: np.ndarray

    @classmethod
    def read(
        cls,
        now: Snapshot,
        arm: ArrayLike,
        reward: ArrayLike,
        propensity: ArrayLike,
        context: ContextLike | None,
        among: Among | None,
    ) -> Self:
        checked, _ = now.features.read(context)
        rows = None if checked.columns is None else checked.columns.T
        columns = {
            "arm": now.arms.find_all(arm),
            "reward": numbers("reward", reward),
            "propensity": numbers("propensity", propensity, MIN_PROPENSITY, 1),
        }
        for name, column in columns.items():
            if column.ndim != 1:
                raise ValueError(
                    f"{name} must have one number for each row, not shape {column.shape}."
                )
        index, row, n_sets = now.arms.offered, np.zeros(now.arms.n_offered, np.intp), None
        if among is not None:
            index, row, n_sets = read_among(now.arms, among)
        lengths = {name: len(column) for name, column in columns.items()}
        others = {"context": None if rows is None else len(rows), "among": n_sets}
        if not (n := common_length(lengths | others)):
            raise ValueError("The log has no rows.")
        given = {"arm": arm, "reward": reward, "propensity": propensity, "among": among}
        common_index(given | {"context": checked.labels})
        now.check_indices(checked, index)
        saturation.check(now, checked.columns)

        # A pair of a row and an arm is one number, so that sorting groups the arms by row.
        n_arms, own_row = len(now.arms), np.arange(n if n_sets else 1)
        pairs = np.unique(row * n_arms + index)
        ends = pairs.searchsorted(own_row * n_arms + n_arms)
        if not (sizes := np.diff(ends, prepend=0)).all():
            raise RowError("There is no arm to choose in ", sizes.argmin(), " of among.")
        # The log may show an arm that has been removed since, and the bandit never chooses that.
        allowed = np.isin(own_row * n_arms + columns["arm"], pairs)
        if not (fine := allowed | ~now.arms.is_offered(columns["arm"])).all():
            label = now.arms.labels[columns["arm"][fine.argmin()]]
            after = (
                f" is {label!r}, which among does not allow. Give the arms that it was chosen from."
            )
            raise RowError("The arm in ", fine.argmin(), after)
        offers, offer = _distinct(pairs % n_arms, ends)
        return cls(**columns, context=rows, offers=offers, offer=np.broadcast_to(offer, n))

    def __len__(self) -> int:
        return len(self.arm)

    def context_of(self, rows: np.ndarray | slice) -> Context:
        """Return some rows' context, which the bandit will not read again."""
        if self.context is None:
            return NO_CONTEXT
        return Context((block := self.context[rows]).T, len(block))

    def request(self, rows: np.ndarray) -> Request:
        """Return the decisions of some rows, to be made again."""
        context = self.context_of(rows).columns
        if len(self.offers) == 1:
            return Request(len(rows), context, None, self.offers[0])
        sets = [self.offers[i] for i in self.offer[rows].tolist()]
        row = np.repeat(np.arange(len(sets)), list(map(len, sets)))
        candidates, mask = as_mask(np.concatenate(sets), row, len(sets))
        return Request(len(rows), context, mask, candidates)

    def situations(self, most: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Group the rows that have the same context and offer, up to `most` groups at a time.

        Give the rows, one row of each group, and each row's group.
        """
        keys = [self.offer, *(() if self.context is None else self.context.T)]
        order, new = np.lexsort(keys), np.arange(len(self)) == 0
        for key in keys:
            new[1:] |= np.diff(key[order]) != 0
        cuts = np.flatnonzero(new)[most::most]
        for rows, first in zip(np.split(order, cuts), np.split(new, cuts), strict=True):
            yield rows, rows[first], np.cumsum(first) - 1

    def offered_shares(self, n_arms: int) -> np.ndarray:
        """Return the share of the rows that allowed each arm."""
        shares = np.bincount(self.offer) / len(self)
        each = np.repeat(shares, list(map(len, self.offers)))
        return np.bincount(np.concatenate(self.offers), each, n_arms)


def _distinct(arms: np.ndarray, ends: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
    """Return the distinct parts of `arms`, cut at `ends`, and which of them each part is."""
    numbered: dict[bytes, int] = {}
    packed, cuts = arms.tobytes(), [0, *(ends * arms.itemsize).tolist()]
    which = [numbered.setdefault(packed[a:b], len(numbered)) for a, b in pairwise(cuts)]
    return [np.frombuffer(part, arms.dtype) for part in numbered], np.array(which)
