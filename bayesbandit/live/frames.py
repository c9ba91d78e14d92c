"""Raw rows in any of the forms that callers have, as cells by the name of their column."""

import reprlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from narwhals.stable.v2.typing import IntoDataFrame

from bayesbandit.live.inputs import common_length

RawRows: TypeAlias = IntoDataFrame | Sequence[Mapping[str, Any]] | Mapping[str, Any] | pd.Series
"""A pandas or Polars frame, a list of dicts, a dict of columns, or one row as a dict or Series."""

PLAIN = frozenset({str, int, float, bool, type(None)})  # cells that need no closer look


def cells_of(
    rows: object, names: Collection[str] | None = None
) -> tuple[dict[str, Any], int | None]:
    """Return some columns, or all, and their length. For one row: its cells, and None.

    A column is a flat array, or a `pd.Categorical` if its type says that it holds categories.
    """
    if isinstance(rows, Mapping | pd.Series):
        cells = {name: rows[key] for name, key in _keys(rows.keys(), names).items()}
        if PLAIN.issuperset(map(type, cells.values())):
            return cells, None
        many = {name: _column(x) for name, x in cells.items() if _is_column(x)}
        if (n := common_length({name: len(x) for name, x in many.items()})) is None:
            return cells, None
        return {k: many[k] if k in many else _column([x] * n) for k, x in cells.items()}, n
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        known = dict.fromkeys(key for row in rows for key in row) if rows else names or ()
        keys = _keys(known, names).items()
        return {name: _column([row.get(key) for row in rows]) for name, key in keys}, len(rows)
    frame: Any = nw.from_native(rows, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise ValueError(
            "With features=, rows come by name: as a dict, a list of dicts, or a pandas or Polars "
            f"DataFrame{f' with the columns {list(names)}' if names else ''}, and not as "
            f"{reprlib.repr(rows)}. To pass numbers untouched, use n_features=."
        )
    keys = _keys(frame.columns, names).items()
    return {name: _column(frame.get_column(key).to_native()) for name, key in keys}, len(frame)


def _keys(keys: Iterable[Any], names: Collection[str] | None) -> dict[str, Any]:
    """Return the key of each wanted column. A column's name is its key as text."""
    found = {str(key): key for key in keys}
    if names is None:
        return found
    if lacking := [name for name in names if name not in found]:
        raise ValueError(
            f"The context lacks {', '.join(map(repr, lacking))}: it has {reprlib.repr([*found])}. "
            "Give every column, with None for a cell that is missing."
        )
    return {name: found[name] for name in names}


def _is_column(given: object) -> bool:
    sized = hasattr(given, "__len__") and not isinstance(given, str | bytes | Mapping)
    return sized and getattr(given, "ndim", 1) > 0


def _column(given: Any) -> np.ndarray | pd.Categorical:
    if isinstance(getattr(given, "dtype", None), pd.CategoricalDtype):
        return pd.Categorical(given)
    series = nw.from_native(given, series_only=True, pass_through=True)
    if isinstance(series, nw.Series):
        if isinstance(series.dtype, nw.Enum):
            return pd.Categorical(series.to_numpy(), series.dtype.categories)
        given = series.to_numpy()
    if type(given) is np.ndarray and given.ndim == 1 and given.dtype.kind not in "mM":
        return given
    return np.fromiter(given.tolist() if np.ma.isMaskedArray(given) else given, object, len(given))
