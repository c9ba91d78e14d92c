"""From the cells of one column to labels or numbers, with nothing guessed."""

import json
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from bayesbandit.errors import RowError
from bayesbandit.live.spelling import clean_label
from bayesbandit.offline.tables import Connection, Table, quoted

# Ten times the largest real use; more distinct labels mean a column of times or identifiers.
MAX_LABELS = 100_000
# A way to read numbers is first tried on this many rows, since a wrong one usually fails early.
FIRST_ROWS = 2048

# The patterns below are DuckDB's. Other letters beside digits make a label, such as "SKU 12".
_CURRENCIES = "USD|EUR|GBP|JPY|CNY|INR|CAD|AUD|NZD|CHF|SEK|NOK|DKK|PLN|CZK|BRL|MXN|kr|zł|Kč"
_UNIT = rf"%|[A-Z]{{0,2}}\p{{Sc}}|{_CURRENCIES}"
_BOOLEAN_CASES = "when 'true' then 1 when 'yes' then 1 when 'false' then 0 when 'no' then 0"


@dataclass
class Column:
    """The column at `position` in one file's table."""

    table: Table
    position: int

    @property
    def name(self) -> str:
        """The column's name, as the file spells it."""
        return self.table.layout.names[self.position]

    def labels(self) -> pd.Categorical:
        """Read text, as `clean_label` spells it."""
        db, text = self.table.db, f"coalesce({self._raw}, '')"
        distinct = f"select distinct {text} from {self.table.name} limit {MAX_LABELS + 1}"
        label = f"{self.table.name}_label{self.position}"
        db.execute(f"create type {label} as enum ({distinct})")
        if db.execute(f"select len(enum_range(null::{label}))").fetchall()[0][0] > MAX_LABELS:
            raise ValueError(
                f"Column {self.name!r} has more than {MAX_LABELS:,} different values, which is "
                "the limit for labels. Check that it is the right column."
            )
        raw = self._select(f"{text}::{label} as x").df()["x"].array
        texts = map(_json_text, raw.categories) if self.table.layout.json else raw.categories
        codes, clean = pd.Index(map(clean_label, texts), dtype=object).factorize()
        return pd.Categorical.from_codes(codes[raw.codes], clean.astype(object))

    @cached_property
    def unit(self) -> str | None:
        """The column's first unit, such as "$", "%" or "". None if every cell is a plain zero."""
        shows = f"where regexp_matches({self._text}, '[1-9]|{_UNIT}') limit 1"
        found = self._select(f"regexp_extract({self._text}, '{_UNIT}')", shows).fetchall()
        return found[0][0] if found else None

    def numbers(self, decimal: str | None, needed: np.ndarray, whole: bool = False) -> np.ndarray:
        """Read finite numbers in one unit, where true and yes are 1, and 5% is 0.05.

        The decimal mark is `decimal` if that is given, and otherwise the one under which every
        cell is a number. Where both are, and they disagree, the mark that the format implies
        settles 1.234 but not 1,234, unless the numbers are usually `whole`. In rows that are not
        `needed`, any other cell is 0.
        """

        def fetch(number: str) -> np.ndarray:
            for limit in (f"limit {FIRST_ROWS}", ""):
                x = self._select(f"coalesce({number}, 'nan'::double) as x", limit).fetchnumpy()["x"]
                x = np.where(needed[: len(x)] | np.isfinite(x), x, 0.0)
                if len(x) == len(needed) or not np.isfinite(x).all():
                    break
            return x

        if decimal != ",":
            direct = fetch(self._plain_sql)
            settled = decimal == "." or (self.table.layout.decimal == "." and not whole)
            if np.isfinite(direct).all() and (settled or self._has_cell_without_grouping()):
                return direct
        parsed = [fetch(self._number_sql(mark)) for mark in decimal or ".,"]
        valid = [x for x in parsed if np.isfinite(x).all()]
        if not valid:
            # The decimal mark that parses more of the leading rows is the one that was meant.
            row = max(int(np.isfinite(x).argmin()) for x in parsed)
            form = f" with the decimal mark {decimal!r}" if decimal else ""
            form += " like those above" * (row > 0)
            remedy = "Correct it, with 0 where there was none, or remove that row"
            raise self.error(row, f"is not a finite number{form}. {remedy}")
        differ = valid[0] != valid[-1]
        if differ.any():
            row = int(differ.argmax())
            raise self.error(
                row,
                f"could be {valid[0][row]:g} or {valid[1][row]:g}. "
                "Give --decimal point for the first or --decimal comma for the second",
            )
        return valid[0]

    def count_numbers(self) -> tuple[int, int]:
        """Count the cells that are numbers, and those that are not empty."""
        number = f"coalesce({self._plain_sql}, {self._number_sql('.')}, {self._number_sql(',')})"
        # Each distinct text is parsed once, and all plain numbers as one.
        cell = f"if({self._plain_sql} is null, {self._raw}, '0') as c{self.position}"
        distinct = f"select {cell}, count(*) as times"
        return self.table.db.execute(
            f"""select sum(if({number} is null, 0, times)),
            sum(if(trim({self._text}) > '', times, 0))
            from ({distinct} from {self.table.name} group by 1)"""
        ).fetchall()[0]

    def error(self, row: int, complaint: str) -> ValueError:
        """Return the error for the cell in `row`."""
        cell = (self._select(self._text, f"where rowid = {row}").fetchall()[0][0] or "").strip()
        shown = quoted(cell) if cell else "an empty cell"
        error = RowError("", row, f", column {self.name!r}: {shown} {complaint}.")
        return ValueError(error.naming(self.table.name_row(row)))

    def _select(self, columns: str, where: str = "") -> Connection:
        return self.table.db.execute(f"select {columns} from {self.table.name} {where}")

    @property
    def _raw(self) -> str:
        return f"c{self.position}::varchar"

    @property
    def _text(self) -> str:
        return f"({self._raw}->>'$')" if self.table.layout.json else self._raw

    @property
    def _stored(self) -> str:
        """The SQL for a cell's value where the file stores it as a number, and not as text."""
        if self.table.layout.json:
            return f"if(starts_with({self._raw}, '\"'), null, try_cast({self._raw} as double))"
        cell = f"c{self.position}"
        return f"if(typeof({cell}) = 'VARCHAR', null, try_cast({cell} as double))"

    @property
    def _plain_sql(self) -> str:
        """The SQL for a cell's value as a program writes it. DuckDB alone would accept 2024_01."""
        return f"coalesce({self._stored}, try_cast(replace({self._text}, '_', '?') as double))"

    def _has_cell_without_grouping(self) -> bool:
        """Tell whether the points, if there are any, cannot all be separators of thousands."""
        grouped = rf"regexp_full_match({self._text}, '\s*[+-]?[1-9]\d{{0,2}}\.\d{{3}}\s*')"
        pointed = f"where {self._stored} is null and {self._text} like '%.%'"
        return not self._select(f"bool_and({grouped})", pointed).fetchall()[0][0]

    def _number_sql(self, mark: str) -> str:
        """Return the SQL for a cell's value under a decimal mark, or null if it has none."""
        text, unit = self._text, self.unit or ""
        separator = rf"[{',' if mark == '.' else '.'}\pZ''’]"
        lakhs = r"|[1-9]\d?(,\d\d)+,\d{3}" if mark == "." else ""
        digits = rf"(\d*|[1-9]\d{{0,2}}({separator}\d{{3}})+{lakhs})([{mark}]\d*)?([eE][+-]?\d+)?"
        around = r"[\s\pZ\p{Cf}]" + f"|{re.escape(unit)}" * bool(unit)
        pad = f"({around})*"
        # Accountants write -5 as (5), and 0 as a dash beside the currency.
        number = rf"{pad}([-+−–]?{pad}{digits}|\({pad}{digits}{pad}\)){pad}"
        bare = rf"regexp_replace({text}, '{around}|{separator}|\)', '', 'g')"
        bare = f"translate({bare}, ',(−–', '.---')"
        if unit == "%":
            bare = f"{bare} || 'e-2'"  # dividing by 100 would round twice
        elif unit:
            bare = f"regexp_replace({bare}, '^-$', '0')"
        matches = f"regexp_full_match({text}, '{number}')"
        if unit:  # only a zero may go without it
            matches += rf" and regexp_matches({text}, '{re.escape(unit)}|^\s*0[0.,\s]*$')"
            return f"case when {matches} then try_cast({bare} as double) end"
        return f"""coalesce({self._stored}, case when {matches} then try_cast({bare} as double)
            else case lower(trim({text})) {_BOOLEAN_CASES} end end)"""


def _json_text(cell: str) -> str:
    return json.loads(cell) if cell.startswith('"') else "" if cell == "null" else cell
