"""Checking the numbers and contexts that callers pass."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayesbandit.errors import RowError

# With these, no sum of weighted squares can overflow float64.
LARGEST = 1e100
LARGEST_COUNT = 1e18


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


def common_index(arguments: Mapping[str, object]) -> pd.Index | None:
    """Return the first pandas index of some arguments. Raise if another has it in another order.

    Rows are paired by position, and pandas would pair them by label, so neither reading is safe.
    """
    seen: dict[str, pd.Index] = {}
    for name, given in arguments.items():
        index = given.index if isinstance(given, pd.Series | pd.DataFrame) else given
        if not isinstance(index, pd.Index):
            continue
        for other, first in seen.items():
            if len(index) == len(first) and not index.equals(first) and _same_labels(index, first):
                raise ValueError(
                    f"{other} and {name} have the same pandas labels in different orders, and rows "
                    "are paired by position. Put them in one order with reindex, or, if the "
                    "positions are right, drop the labels with reset_index(drop=True)."
                )
        seen[name] = index
    return next(iter(seen.values()), None)


def _same_labels(one: pd.Index, other: pd.Index) -> bool:
    return one.nlevels == other.nlevels and bool(one.isin(other).all() and other.isin(one).all())


def by_name(settings: Mapping[str, object], *orders: Sequence[object]) -> dict[str, object]:
    """Put each setting that is a Series in the order of the names that label it, if any do."""
    ordered = dict(settings)
    for name, given in settings.items():
        if isinstance(given, pd.Series) and not pd.api.types.is_numeric_dtype(given.index):
            for order in orders:
                if len(order) == len(given) and set(order) == set(given.index):
                    ordered[name] = given.loc[list(order)]
    return ordered


class Context(NamedTuple):
    """A checked context.

    Attributes
    ----------
    columns
        (features, rows or 1), or None.
    rows
        How many rows it has, or None if it is absent or serves every row.
    labels
        The pandas index of those rows, if they came with one.
    """

    columns: np.ndarray | None = None
    rows: int | None = None
    labels: pd.Index | None = None


NO_CONTEXT = Context()
