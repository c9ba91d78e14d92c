"""A DuckDB table of the columns that were asked for, and how they are found by name."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import duckdb
import numpy as np

Connection = duckdb.DuckDBPyConnection

# Enough to recognise a file's columns in a message of one line.
NAMES_SHOWN = 20


@dataclass(frozen=True)
class Layout:
    """How a file holds its rows.

    Attributes
    ----------
    names
        The wanted columns' names, as the file spells them.
    noun, places
        What the file's own program calls each row, such as "line", and its number there.
    decimal
        The decimal mark that the format implies, if any.
    skipped
        The rows of title above the header.
    json
        Whether the cells are JSON values, so that one column can hold both text and numbers.
    """

    names: list[str]
    noun: str
    places: Sequence[int] | np.ndarray
    decimal: str | None = None
    skipped: int = 0
    json: bool = False


@dataclass(frozen=True)
class Table:
    """One file's rows in the table `name`, where `rowid` counts them from 0.

    The i-th column is `c{i}`. Paths and column names reach DuckDB as parameters or positions, never
    as SQL. `of_file` names the file in messages, where there are several.
    """

    db: Connection
    name: str
    layout: Layout
    of_file: str

    def name_row(self, row: int) -> str:
        """Say where a row is in the file. This needs no open database."""
        return f"{self.layout.noun} {self.layout.places[row]}{self.of_file}"


def connect() -> Connection:
    """Open a database in memory that fetches no extension and writes no file."""
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    ).execute("set enable_progress_bar = false")


def header_score(row: Sequence[str], wanted: Sequence[str]) -> tuple[int, int]:
    """Rank a row as the header: by the wanted names in it or, if it has none, by its cells."""
    names = set(map(_normalised, row))
    named = sum(_normalised(name) in names for name in wanted)
    return named, 0 if named else sum(map(bool, row))


def column_positions(header: Sequence[str], wanted: Sequence[str]) -> list[int]:
    """Find columns by their exact names, or else without regard to case, spaces and underscores."""
    positions = [_position(header, name) for name in wanted]
    for position in positions:
        if positions.count(position) > 1:
            raise ValueError(f"Column {header[position]!r} is given twice. Use each column once.")
    return positions


def _position(header: Sequence[str], name: str) -> int:
    positions = [i for i, other in enumerate(header) if other == name] or [
        i for i, other in enumerate(header) if _normalised(other) == _normalised(name)
    ]
    if len(positions) == 1:
        return positions[0]
    if positions:
        found = " and ".join(f"{header[i]!r} (column {i + 1})" for i in positions)
        raise ValueError(f"Column {name!r} could be {found}. Give each column its own name.")
    shown = ", ".join(map(quoted, header[:NAMES_SHOWN])) + ", ..." * (len(header) > NAMES_SHOWN)
    raise ValueError(f"There is no column {name!r}. The columns are {shown}.")


def _normalised(name: str) -> str:
    visible = "".join(c for c in name if unicodedata.category(c) != "Cf")
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", visible)).casefold()


def quoted(text: str, limit: int = 60) -> str:
    """Quote a cell for a message: on one line, with control characters escaped, and cut short."""
    return repr(text if len(text) <= limit else text[:limit] + "...")
