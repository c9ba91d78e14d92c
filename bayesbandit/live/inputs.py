"""Checking the numbers and contexts that callers pass."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from bayesbandit.errors import RowError
from bayesbandit.numerics.settings import whole_number

# With these, no sum of weighted squares can overflow float64.
LARGEST = 1e100
LARGEST_COUNT = 1e18
MAX_FEATURES = 4095  # with an intercept, as many weights as a regression may have


def numbers(name: str, given: object, low: float = -LARGEST, high: float = LARGEST) -> np.ndarray:
    """Return finite float64 numbers in a range, or raise naming the first row that has another."""
    try:
        array = np.asarray(given)
        if array.dtype.kind not in "biufO" or (array.dtype == object and _has_text(array)):
            raise TypeError(f"it holds {'text' if array.dtype.kind in 'OSU' else array.dtype}")
        array = array.astype(float, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must be numbers in rows of one length: {error}.") from None
    if isinstance(given, np.ma.MaskedArray):
        array = np.where(np.ma.getmaskarray(given), np.nan, array)
    # The sum of squares is the quickest proof that every number is finite and small.
    small = low == -high and np.vdot(flat := array.ravel("K"), flat) <= high**2
    if not small and array.size and not (low <= array.min() and array.max() <= high):
        rows = np.atleast_2d(array) if name == "context" else np.atleast_1d(array)
        place = tuple(np.argwhere(~((low <= rows) & (rows <= high)))[0])
        after = f" is {rows[place]:g}. It must be a finite number from {low:g} to {high:g}."
        raise RowError(f"The {name} in ", place[0], after)
    return array


def _has_text(array: np.ndarray) -> bool:
    return any(isinstance(item, str | bytes) for item in array.flat)


def common_length(lengths: Mapping[str, int | None]) -> int | None:
    """Return the one length of the arguments that have rows, or None if none has."""
    given = {name: length for name, length in lengths.items() if length is not None}
    if len(set(given.values())) > 1:
        listed = ", ".join(f"{name} has {length}" for name, length in given.items())
        raise ValueError(f"The arguments must have the same number of rows, but {listed}.")
    return next(iter(given.values()), None)


ContextLike: TypeAlias = ArrayLike | Mapping[str, ArrayLike] | pd.Series | pd.DataFrame
"""One row of features or many, by position or by name."""


class Context(NamedTuple):
    """A checked context.

    Attributes
    ----------
    columns
        (features, rows or 1), or None.
    rows
        How many rows it has, or None if it is absent or serves every row.
    """

    columns: np.ndarray | None = None
    rows: int | None = None


NO_CONTEXT = Context()


@dataclass(frozen=True)
class Features:
    """The width of a bandit's context, and the names of its features once they are known."""

    count: int | None
    names: tuple[str, ...] | None = None

    @classmethod
    def parse(cls, n_features: int | Iterable[str] | None) -> Self:
        """Read a count or a list of names."""
        if n_features is None:
            return cls(None)
        if isinstance(n_features, str) or not isinstance(n_features, Iterable):
            return cls(whole_number("n_features", n_features, high=MAX_FEATURES))
        names = _distinct(n_features)
        return cls(whole_number("n_features", len(names), high=MAX_FEATURES), names)

    def read(self, given: object) -> tuple[Context, Self]:
        """Check a context. Return it, and these features with any names that it brought."""
        if self.count is None:
            if given is not None:
                raise ValueError("This bandit takes no context: its model has no such argument.")
            return NO_CONTEXT, self
        if given is None:
            raise ValueError(f"This bandit needs a context of {self.count} features.")
        names = _names_of(given)
        if names and isinstance(given, Mapping):
            given = np.array(list(given.values()), object).T
        array = numbers("context", given)
        if array.size == 0 and array.ndim == 1:
            array = array.reshape(0, self.count)
        if names and self.names and names != self.names:
            array = array[..., self._order(names)]
        if array.ndim not in (1, 2) or array.shape[-1] != self.count:
            raise ValueError(
                f"context must have shape ({self.count},) or (rows, {self.count}), "
                f"not {array.shape}."
            )
        context = Context(array[:, None]) if array.ndim == 1 else Context(array.T, len(array))
        return context, self if self.names or not names else type(self)(self.count, names)

    def _order(self, names: tuple[str, ...]) -> list[int]:
        known, place = self.names or (), {name: i for i, name in enumerate(names)}
        missing, extra = [n for n in known if n not in place], sorted(place.keys() - set(known))
        if missing or extra:
            raise ValueError(f"The context lacks the features {missing} and has others: {extra}.")
        return [place[name] for name in known]


def _names_of(given: object) -> tuple[str, ...] | None:
    """Return the feature names of a table, a labelled row or a dict."""
    if hasattr(given, "columns"):
        return _distinct(given.columns)
    return _distinct(given.keys()) if hasattr(given, "keys") else None


def _distinct(names: Iterable[object]) -> tuple[str, ...]:
    listed = tuple(map(str, names))
    if len(set(listed)) < len(listed):
        raise ValueError(f"The features must have different names, not {list(listed)}.")
    return listed
