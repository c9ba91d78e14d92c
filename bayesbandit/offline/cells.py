"""From the cells of one column to labels or numbers, with nothing guessed."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayesbandit.offline.tables import Connection, quoted

# Ten times the largest real use; more distinct labels mean a column of times or identifiers.
MAX_LABELS = 100_000
# A context column with a larger share of numbers is numeric, and its other cells are mistakes.
NUMERIC_SHARE = 0.5

_BOOLEAN_CASES = "when 'true' then 1 when 'yes' then 1 when 'false' then 0 when 'no' then 0"


@dataclass
class Column:
    """The column at `position` in the table `log`, called `name` in the file."""

    db: Connection
    position: int
    name: str

    def labels(self) -> pd.Categorical:
        """Read text, less the spaces around it. Categories are in natural order: 2 before 10."""
        text = f"coalesce(c{self.position}::varchar, '')"
        distinct = f"select distinct {text} from log limit {MAX_LABELS + 1}"
        found = [cell for (cell,) in self.db.execute(distinct).fetchall()]
        if len(found) > MAX_LABELS:
            raise ValueError(
                f"Column {self.name!r} has more than {MAX_LABELS:,} different values, which is "
                "the limit for labels. Check that it is the right column."
            )
        self.db.execute(f"create or replace type label as enum ({distinct})")
        raw = self.db.execute(f"select {text}::label as x from log").df()["x"].array
        # The same accented letter has two encodings, which look alike.
        clean = [unicodedata.normalize("NFC", cell).strip() for cell in raw.categories]
        order = pd.Index(sorted(set(clean), key=_natural_sort_key), dtype=object)
        return pd.Categorical.from_codes(order.get_indexer(clean)[raw.codes], order)

    def numbers(self, decimal: str | None, implied: str | None) -> np.ndarray:
        """Read finite numbers, where true and yes are 1.

        The decimal mark is `decimal` if that is given, and otherwise the one under which every
        cell is a number. Where both are, and they disagree, the format's `implied` mark settles
        1.234 but not 1,234.
        """
        if decimal != ",":
            direct = self._fetch(f"try_cast(c{self.position} as double)")
            settled = (decimal or implied) == "."
            if np.isfinite(direct).all() and (settled or self._has_cell_without_grouping()):
                return direct
        parsed = [self._fetch(self._number_sql(mark)) for mark in decimal or ".,"]
        valid = [x for x in parsed if np.isfinite(x).all()]
        if not valid:
            # The decimal mark that parses more of the leading rows is the one that was meant.
            row = max(int(np.isfinite(x).argmin()) for x in parsed)
            mark = (
                f" with the decimal mark {decimal!r}"
                if decimal
                else " like those above" * (row > 0)
            )
            raise self.error(row, f"is not a finite number{mark}. Correct or remove that row")
        differ = valid[0] != valid[-1]
        if differ.any():
            row = int(differ.argmax())
            raise self.error(
                row,
                f"could be {valid[0][row]:g} or {valid[1][row]:g}. "
                "Give --decimal point for the first or --decimal comma for the second",
            )
        return valid[0]

    def is_numeric(self) -> bool:
        """Tell whether most cells that are not empty are numbers."""
        cell = f"c{self.position}"
        with_point, with_comma = self._number_sql("."), self._number_sql(",")
        number = f"coalesce(try_cast({cell} as double), {with_point}, {with_comma})"
        query = f"select count({number}), count(nullif(trim({cell}::varchar), '')) from log"
        numbers, filled = self.db.execute(query).fetchall()[0]
        return numbers > NUMERIC_SHARE * filled

    def error(self, row: int, complaint: str) -> ValueError:
        """Return the error for the cell in `row`, counted from 0."""
        query = f"select c{self.position}::varchar from log where rowid = ?"
        cell = (self.db.execute(query, [row]).fetchall()[0][0] or "").strip()
        shown = quoted(cell) if cell else "an empty cell"
        return ValueError(f"Data row {row + 1}, column {self.name!r}: {shown} {complaint}.")

    def _has_cell_without_grouping(self) -> bool:
        """Tell whether the points, if there are any, cannot all be separators of thousands."""
        text = f"trim(c{self.position}::varchar)"
        grouped = rf"regexp_full_match({text}, '[+-]?[1-9]\d{{0,2}}\.\d{{3}}')"
        query = f"select not coalesce(bool_and({grouped}), false) from log where {text} like '%.%'"
        return self.db.execute(query).fetchall()[0][0]

    def _number_sql(self, mark: str) -> str:
        """Return the SQL for a cell's value under a decimal mark, or null if it has none."""
        separator = rf"[{',' if mark == '.' else '.'} \x{{a0}}\x{{202f}}''’]"
        text = f"replace(trim(c{self.position}::varchar), '−', '-')"
        digits = rf"(\d*|[1-9]\d{{0,2}}({separator}\d{{3}})+)"
        bare = f"replace(regexp_replace({text}, '{separator}', '', 'g'), ',', '.')"
        return (
            rf"case when regexp_full_match({text}, '[+-]?{digits}([{mark}]\d*)?([eE][+-]?\d+)?') "
            f"then try_cast({bare} as double) else case lower({text}) {_BOOLEAN_CASES} end end"
        )

    def _fetch(self, number: str) -> np.ndarray:
        query = f"select coalesce({number}, 'nan'::double) as x from log"
        return np.asarray(self.db.execute(query).fetchnumpy()["x"], np.float64)


def _natural_sort_key(label: str) -> tuple[list[str | tuple[int, str]], str]:
    """Order runs of digits by length first, which is by value without parsing them."""
    parts = re.split(r"([0-9]+)", label)
    return [(len(part), part) if i % 2 else part for i, part in enumerate(parts)], label
