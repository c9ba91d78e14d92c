"""From a log's context columns to the numbers that a model takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from bayesbandit.offline.tables import quoted

# Each level costs every arm a weight; with more, the column is an identifier and not a context.
MAX_LEVELS = 200
# Significant digits of a spread: enough to centre a prior, and few enough to read and to retype.
DIGITS = 3


@dataclass(frozen=True)
class Feature:
    """One number of the context: (column - centre) / spread, or (column == level) - centre."""

    column: str
    level: str | None = None
    centre: float = 0.0
    spread: float = 1.0

    @property
    def name(self) -> str:
        """The formula as a name, so that a saved bandit refuses a table of raw columns."""
        name = self.column if self.level is None else f"[{self.column}={self.level}]"
        if self.centre:
            name = f"({name} {'-' if self.centre > 0 else '+'} {abs(self.centre):.15g})"
        return name if self.spread == 1 else f"{name} / {self.spread:.15g}"

    def encode(self, cells: pd.Series | float | str) -> np.ndarray:
        """Encode one cell or a column of them."""
        raw = cells if self.level is None else cells == self.level
        return (np.asarray(raw, np.float64) - self.centre) / self.spread


def features_of(frame: pd.DataFrame, standardise: bool) -> list[Feature]:
    """List a feature for each numeric column and for each level of a categorical one."""
    features = []
    for name, cells in frame.items():
        if not isinstance(cells.dtype, pd.CategoricalDtype):
            features.append(Feature(name))
        elif len(cells.cat.categories) <= MAX_LEVELS:
            features += [Feature(name, level) for level in cells.cat.categories]
        else:
            raise ValueError(
                f"Context column {name!r} has {len(cells.cat.categories):,} categories, and the "
                f"limit is {MAX_LEVELS}. Group them, or leave the column out."
            )
    return [_standardised(f, frame[f.column]) for f in features] if standardise else features


def encode(frame: pd.DataFrame, features: list[Feature]) -> np.ndarray:
    """Return the rows' context, (rows, features)."""
    return np.stack([feature.encode(frame[feature.column]) for feature in features]).T


def reference_context(
    frame: pd.DataFrame, features: list[Feature], weights: np.ndarray | None, at: Mapping[str, str]
) -> np.ndarray:
    """Return the weighted mean context, with the columns in `at` set instead."""
    cells = {name: _parse_at_value(frame, name, text) for name, text in at.items()}
    return np.array(
        [
            f.encode(cells[f.column])
            if f.column in cells
            else np.average(f.encode(frame[f.column]), 0, weights)
            for f in features
        ]
    )


def mean_and_sd(x: np.ndarray) -> tuple[float, float]:
    """Return the mean and sd, rounded alike. Numbers that do not vary get their magnitude as sd."""
    mean = float(x.mean())
    spread = (float(x.std()) if x.min() < x.max() else abs(mean)) or 1.0
    places = DIGITS - 1 - int(np.floor(np.log10(spread)))
    return round(mean, places), round(spread, places)


def _standardised(feature: Feature, cells: pd.Series) -> Feature:
    centre, spread = mean_and_sd(feature.encode(cells))
    # Scaling would give a rare level a wide prior, which its few rows could not narrow.
    return replace(feature, centre=centre, spread=spread if feature.level is None else 1.0)


def _parse_at_value(frame: pd.DataFrame, name: str, text: str) -> float | str:
    if name not in frame:
        raise ValueError(f"--at names {name!r}, but the context columns are {list(frame)}.")
    if isinstance(frame[name].dtype, pd.CategoricalDtype):
        if text in frame[name].cat.categories:
            return text
        raise ValueError(f"--at: column {name!r} has no category {quoted(text)}.")
    number = float(pd.to_numeric(text, errors="coerce"))
    if not np.isfinite(number):
        raise ValueError(f"--at: column {name!r} needs a number, not {quoted(text)}.")
    return number
