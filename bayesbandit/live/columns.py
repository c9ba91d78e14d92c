"""How one raw column becomes features: as a number, or as an indicator for each category."""

import contextlib
import decimal
import math
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from bayesbandit.errors import RowError
from bayesbandit.live.inputs import LARGEST
from bayesbandit.live.spelling import clean_label
from bayesbandit.numerics.records import cached

# Each category costs every arm a weight; with more, the column is an identifier and not a context.
MAX_CATEGORIES = 200
ROUNDING = 1e-13  # a smaller relative range is that of 0.3 and 0.1 + 0.2
NUMBER = int, float, np.integer, np.floating, np.bool_, decimal.Decimal
NUMERIC = {"integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty"}
TRUTH = {"true": True, "false": False}

Cells: TypeAlias = np.ndarray | pd.Categorical


@dataclass(frozen=True)
class Number:
    """A column that gives (cell - `centre`) / `spread`.

    If it has a `fill`, that stands for a missing cell, and a second feature says where it does.
    If it is standardised, `reach` is how many sds from the centre the sample's farthest cell was.
    """

    name: str
    centre: float = 0.0
    spread: float = 1.0
    fill: float | None = None
    reach: float = 0.0

    @classmethod
    def of(cls, name: str, cells: Cells, standardize: bool) -> Self:
        numbers = cls(name, fill=0.0)._numbers(cells)
        known = numbers[~np.isnan(numbers)]
        low, high = known.min().item(), known.max().item()
        varies = high - low > ROUNDING * abs(low)
        mean = known.mean().item() if varies else low
        fill = mean if len(known) < len(numbers) else None
        # Scaling would give a rare flag a wide prior, which its few rows could not narrow.
        if not standardize or ((known == 0) | (known == 1)).all():
            return cls(name, fill=fill)
        spread = (known.std().item() if varies else abs(mean)) or 1.0
        return cls(name, mean, spread, fill, max(high - mean, mean - low) / spread)

    @cached
    def names(self) -> tuple[str, ...]:
        return (self.name,) if self.fill is None else (self.name, f"{self.name} is missing")

    def write(self, cells: Cells, out: np.ndarray) -> None:
        """Encode a column into zeros (rows, features)."""
        numbers = self._numbers(cells)
        if self.fill is not None:
            out[:, 1] = gaps = np.isnan(numbers)
            numbers = np.where(gaps, self.fill, numbers)
        out[:, 0] = (numbers - self.centre) / self.spread

    def write_one(self, cell: object, out: np.ndarray, start: int) -> None:
        """Encode one cell into zeros (features,), from `start` on."""
        number = self._number(cell, 0)
        if self.fill is not None and math.isnan(number):
            number, out[start + 1] = self.fill, 1
        out[start] = (number - self.centre) / self.spread

    def _number(self, cell: object, row: int) -> float:
        if (type(cell) is float or type(cell) is int) and abs(cell) <= LARGEST:
            return float(cell)
        if _is_missing(cell):
            if self.fill is not None:
                return math.nan
            fault = "missing. Fill it in, or make the features from a sample that has gaps there"
        elif not isinstance(cell, NUMBER) or isinstance(cell, np.timedelta64):
            fault = f"{cell!r:.50}, and must be a number"
        elif abs(cell) <= LARGEST:  # type: ignore[operator]
            return float(cell)
        else:
            fault = f"{cell!s:.50}, and must be a finite number within ±{LARGEST:g}"
        raise RowError(f"The feature {self.name!r} in ", row, f" is {fault}.")

    def _numbers(self, given: Cells) -> np.ndarray:
        """Return the cells as floats, with NaN for a gap."""
        cells = np.asarray(given)
        if cells.dtype.kind in "biuf" or infer_dtype(cells) in NUMERIC:
            with contextlib.suppress(OverflowError):
                numbers = np.where(pd.isna(cells), np.nan, cells).astype(float, copy=False)
                gaps = np.isnan(numbers) & (self.fill is not None)
                if (gaps | (abs(numbers) <= LARGEST)).all():
                    return numbers
        return np.array([self._number(cell, row) for row, cell in enumerate(cells.tolist())])


@dataclass(frozen=True)
class Category:
    """A column that gives 1 for its cell's category, and 0 for the others.

    Categories are kept as text. A missing cell is the empty text, which need not be one of them.
    """

    name: str
    categories: tuple[str, ...]

    @classmethod
    def of(cls, name: str, cells: Cells) -> Self:
        found = cells.categories if isinstance(cells, pd.Categorical) else pd.unique(cells)
        known = [cell for cell in found.tolist() if not _is_missing(cell)]
        if len(known) > MAX_CATEGORIES:
            raise ValueError(
                f"The column {name!r} has {len(known):,} categories, and the limit is "
                f"{MAX_CATEGORIES}. Group them, or leave the column out."
            )
        texts = [cls(name, ())._text(cell, 0) for cell in known]
        ordered = texts if isinstance(cells, pd.Categorical) else sorted(texts)
        return cls(name, tuple(dict.fromkeys(ordered)))

    @cached
    def names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}={category}" for category in self.categories)

    def write(self, cells: Cells, out: np.ndarray) -> None:
        """Encode a column into zeros (rows, features)."""
        if isinstance(cells, pd.Categorical) or infer_dtype(cells) in {"string", *NUMERIC}:
            codes, distinct = pd.factorize(cells)  # a missing cell has the code -1
            try:
                places = np.array([self._place(x, i) for i, x in enumerate([*distinct, None])])[
                    codes
                ]
            except RowError as error:
                raise RowError(error.before, (codes == error.row).argmax(), error.after) from None
        else:
            places = np.array([self._place(cell, row) for row, cell in enumerate(cells)], int)
        rows = np.flatnonzero(places >= 0)
        out[rows, places[rows]] = 1

    def write_one(self, cell: object, out: np.ndarray, start: int) -> None:
        """Encode one cell into zeros (features,), from `start` on."""
        if (place := self._place(cell, 0)) >= 0:
            out[start + place] = 1

    @cached
    def _places(self) -> dict[object, int]:
        """Each category's place by its text, and by the number or truth value that it spells."""
        places: dict[object, int] = {}
        for place, text in enumerate(self.categories):
            places[text] = place
            for read in (int, float, lambda text: TRUTH[text.lower()]):
                with contextlib.suppress(ValueError, KeyError):
                    places.setdefault(read(text), place)
                    break
        return places

    def _place(self, cell: object, row: int) -> int:
        """Return the place of a cell's category, or -1 if it is none of the known ones."""
        places, text = self._places, self._text(cell, row)
        if text in places:
            return places[text]
        if not (text and isinstance(cell, NUMBER)):
            return places.get(clean_label(text), -1)
        if len(places) == len(self.categories):  # none spells a number, so this is no new one
            after = f" is the number {text}, but must be text, such as {self.categories[-1]!r}."
            raise RowError(f"The feature {self.name!r} in ", row, after)
        return places.get(cell, -1)

    def _text(self, cell: object, row: int) -> str:
        if isinstance(cell, str):
            return str.__str__(cell)  # of a member of an enum too
        if _is_missing(cell):
            return ""
        if isinstance(cell, float | np.floating) and cell.is_integer():
            return str(int(cell))  # a gap turns a column of whole numbers into floats
        if isinstance(cell, (*NUMBER, pd.Interval)):
            return str(cell)
        after = f" is {cell!r:.50}, and a category must be text or a number."
        raise RowError(f"The feature {self.name!r} in ", row, after)


Column: TypeAlias = Number | Category


def column_of(name: str, cells: Cells, standardize: bool) -> Column:
    """Choose the encoding of a column from a sample of its cells."""
    if isinstance(cells, pd.Categorical) and len(cells.categories):
        return Category.of(name, cells)
    known = np.asarray(cells)[~pd.isna(cells)]
    kinds = set(map(type, known if known.dtype == object else known[:1]))
    if not kinds:
        raise ValueError(f"The column {name!r} is empty in the sample. Fill it, or leave it out.")
    if all(issubclass(kind, str) for kind in kinds):
        return Category.of(name, cells)
    # NumPy counts a duration among its integers.
    odd = [k for k in kinds if k is np.timedelta64 or not issubclass(k, (str, *NUMBER))]
    if odd:
        raise ValueError(
            f"The column {name!r} holds {odd[0].__name__}, which is neither a number nor text. "
            "Derive one, such as a weekday from a date or seconds from a duration, or leave it out."
        )
    if any(issubclass(kind, str) for kind in kinds):
        text = next(cell for cell in known if isinstance(cell, str))
        raise ValueError(
            f"The column {name!r} mixes numbers with text, such as {text!r:.50}. Make every cell "
            "a number or None, or else make them all text."
        )
    return Number.of(name, cells, standardize)


def _is_missing(cell: object) -> bool:
    return cell is None or cell is pd.NA or (isinstance(cell, NUMBER) and cell != cell)
