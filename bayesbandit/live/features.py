"""The schema that turns raw rows into the numbers that a model takes."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np

from bayesbandit.live.columns import Column, Number, column_of
from bayesbandit.live.frames import RawRows, cells_of
from bayesbandit.numerics.records import cached


@dataclass(frozen=True)
class Features:
    """The encoding of a context's raw columns, fixed once. Make it with `from_frame`.

    Attributes
    ----------
    columns
        In the model's order. Each has a `name`, and `categories` or else a `centre`, a `spread`
        and the `fill` of a missing cell.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> sample = [{"age": 20, "device": "phone"}, {"age": 60, "device": "desktop"}]
    >>> features = bb.Features.from_frame(sample)
    >>> features.names
    ['age', 'device=desktop', 'device=phone']
    >>> features.encode({"device": "phone", "age": 50}).tolist()
    [0.5, 0.0, 1.0]
    """

    columns: tuple[Column, ...]

    @classmethod
    def from_frame(cls, sample: RawRows, standardize: bool = True) -> Self:
        """Fix the encoding of every column of a sample.

        Text and categories become indicators of 0 or 1. An unseen or missing category is none of
        the known ones. A missing number is the mean plus an indicator if the sample has gaps in
        that column, and is otherwise an error.

        Parameters
        ----------
        sample
            Typical rows: a pandas or Polars DataFrame, a list of dicts, or a dict of columns.
        standardize
            Whether numbers are centred on their mean and divided by their sd. Flags of 0 or 1
            never are.
        """
        cells, n = cells_of(sample)
        if not (cells and n):
            raise ValueError("The sample needs columns and rows, such as a list of typical dicts.")
        return cls(tuple(column_of(name, x, standardize) for name, x in cells.items()))

    @property
    def names(self) -> list[str]:
        """The name of each number that the model sees, in its order."""
        return [name for column in self.columns for name in column.names]

    def encode(self, rows: RawRows) -> np.ndarray:
        """Return what the model sees: (features,) for one row, and (rows, features) for many.

        Parameters
        ----------
        rows
            A dict or a Series for one row; a DataFrame, a list of dicts or a dict of columns for
            many. Columns are matched by name, and others are ignored.
        """
        by_name, starts = self._by_name, self._starts
        cells, n = cells_of(rows, by_name)
        out = np.zeros(starts[-1] if n is None else (n, starts[-1]))
        for i, (name, column) in enumerate(by_name.items()):
            if n is None:
                column.write_one(cells[name], out, starts[i])
            else:
                column.write(cells[name], out[:, starts[i] : starts[i + 1]])
        return out

    @cached
    def _reach(self) -> np.ndarray:
        """Each feature's farthest cell in the sample, in sds, or 0 if it is not standardised."""
        reach = np.zeros(self._starts[-1])
        reach[self._starts[:-1]] = [x.reach if isinstance(x, Number) else 0 for x in self.columns]
        return reach

    @cached
    def _by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}

    @cached
    def _starts(self) -> list[int]:
        """Where each column's features start, and then their number."""
        return [0, *accumulate(len(column.names) for column in self.columns)]
