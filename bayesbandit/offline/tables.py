"""From a file to a DuckDB table of the columns that were asked for.

The table is named `log`, its columns `c0`, `c1`, ... and `rowid` counts its rows from 0. Paths and
names reach DuckDB as parameters or positions, never as SQL.
"""

import glob
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TypedDict

import duckdb

Connection = duckdb.DuckDBPyConnection

# A title and export details take a few rows; a header further down is more likely to be data.
HEADER_SEARCH_ROWS = 50
# Read beyond the widest row that the sniffer saw, so that a longer row shows instead of being cut.
SPARE_COLUMNS = 3
# Enough to recognise a file's columns in a message of one line.
NAMES_SHOWN = 20
# Large enough that searching a file runs at the speed of the disk.
BLOCK_BYTES = 1 << 20
DELIMITERS = ",;\t|"

# Left to itself, the sniffer takes a label such as #1 for a comment and drops its row, and an
# apostrophe for a quote. It would also read columns from folder names such as arm=a.
_DIALECT = (
    "header=false, quote='\"', escape='\"', comment='', null_padding=true, parallel=false, "
    "hive_partitioning=false, encoding=$encoding"
)
_CSV = (
    f"read_csv($path, {_DIALECT}, auto_detect=false, delim=$delim, columns=$columns, "
    "strict_mode=$strict)"
)
_PARQUET = "read_parquet($path, hive_partitioning=false)"
_JSON = "read_json($path, hive_partitioning=false, records=true, {})"
_EMPTY = "The file is empty. A log needs at least one row."
_REMEDIES = {
    "encod": "Save it as UTF-8, or give --encoding.",
    "dialect": "Look for a quote that is never closed.",
}


@dataclass
class LogTable:
    """The table `log`: its columns' names as the file spells them, and how the file was read."""

    names: list[str]
    decimal: str | None = "."
    """The decimal mark that the format implies, if any."""
    notes: list[str] = field(default_factory=list)


def connect() -> Connection:
    """Open a database in memory that fetches no extension and writes no file."""
    return duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    ).execute("set enable_progress_bar = false")


def load_table(db: Connection, path: Path, wanted: Sequence[str], encoding: str) -> LogTable:
    """Fill the table `log` with the `wanted` columns of a local file."""
    if not path.is_file():
        raise ValueError(f"{str(path)!r} is not a file. Give the path of a log on this computer.")
    if not path.stat().st_size:
        raise ValueError(_EMPTY)
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path.name!r} is a workbook. Save its sheet as CSV.")
    try:
        if kind in (".parquet", ".pq"):
            return _load_parquet(db, _escaped_path(path), wanted)
        if kind in (".jsonl", ".ndjson", ".json"):
            return _load_json(db, _escaped_path(path), wanted)
        return _load_text(db, path, wanted, encoding)
    except duckdb.Error as error:
        cause = re.split(r"\nPossible|\nThe search space|\n\n|\sTry ", str(error))[0]
        cause = re.sub(r"^[\w ]+ Error: |Original Line:.*", "", cause)
        remedy = next((f" {fix}" for sign, fix in _REMEDIES.items() if sign in cause), "")
        raise ValueError(
            f"Cannot read {path.name!r}: {' '.join(cause.split()).rstrip('.')}.{remedy}"
        ) from None


def _load_parquet(db: Connection, source: str, wanted: Sequence[str]) -> LogTable:
    header = _column_names(db, _PARQUET, source)
    positions = [_column_position(name, header) for name in wanted]
    db.execute(
        f"create table log as select {_select_list(positions)} from {_PARQUET}", {"path": source}
    )
    return LogTable([header[position] for position in positions])


def _load_json(db: Connection, source: str, wanted: Sequence[str]) -> LogTable:
    header = _column_names(db, _JSON.format("map_inference_threshold=-1, maximum_depth=2"), source)
    names = [header[_column_position(name, header)] for name in wanted]
    # As text, or the label "2024-01-01" would become a date and 1 beside 1.5 would become 1.0.
    columns = dict.fromkeys(names, "VARCHAR")
    select_list = _select_list([list(columns).index(name) for name in names])
    db.execute(
        f"create table log as select {select_list} from {_JSON.format('columns=$columns')}",
        {"path": source, "columns": columns},
    )
    return LogTable(names)


def _load_text(db: Connection, path: Path, wanted: Sequence[str], encoding: str) -> LogTable:
    layout = _find_layout(db, {"path": _escaped_path(path), "encoding": encoding}, wanted)
    header, header_row, fields = layout.header, layout.header_row, list(layout.options["columns"])
    positions = [_column_position(name, header) for name in wanted]
    db.execute(
        f"""create table log as select {_select_list(positions)},
            trim(concat({", ".join(fields[len(header) :])})) as extra,
            {_has_line_break_sql(fields)} as multiline
            from {_nonblank_rows_sql(fields)} offset {header_row + 1}""",
        layout.options,
    )
    delim = layout.options["delim"]
    for row, cell in db.execute("select rowid, extra from log where extra > '' limit 1").fetchall():
        raise ValueError(
            f"Data row {row + 1} has {quoted(cell)} beyond the header's {len(header)} columns. "
            f"Name that column, or put quotes around a cell that contains {delim!r}."
        )
    with path.open("rb") as file:
        if any(b'"' in block for block in iter(lambda: file.read(BLOCK_BYTES), b"")):
            _check_quotes(db, layout)
    notes = (
        [f"Skipped {header_row} row{'s' * (header_row > 1)} above the header."]
        if header_row
        else []
    )
    return LogTable(
        [header[position] for position in positions], "." if delim == "," else None, notes
    )


class _CsvOptions(TypedDict):
    """The parameters of the query `_CSV`."""

    path: str
    encoding: str
    delim: str
    columns: dict[str, str]
    strict: bool


class _CsvLayout(NamedTuple):
    """Where a text file's header is, under the parser's `options`."""

    options: _CsvOptions
    header_row: int
    header: list[str]
    score: tuple[int, int]


def _find_layout(db: Connection, file: dict[str, str], wanted: Sequence[str]) -> _CsvLayout:
    """Take the sniffed delimiter if a row then has the wanted names, and else the best other one.

    A title or decimal commas can mislead the sniffer, which does not know what the header says.
    """
    wanted_names = {_normalised(name) for name in wanted}
    layouts, failures = [], []
    for delim in ("auto", *DELIMITERS):
        try:
            layouts.append(_sniff_layout(db, file, delim, wanted_names))
        except duckdb.Error as error:
            failures.append(error)
        if layouts and layouts[-1].score[0] == len(wanted_names):
            return layouts[-1]
    # With no wanted name in sight, a delimiter that failed may well be the right one.
    if failures and not any(layout.score[0] for layout in layouts):
        raise failures[0]
    return max(layouts, key=lambda layout: layout.score)


def _sniff_layout(
    db: Connection, file: dict[str, str], delim: str, wanted_names: set[str]
) -> _CsvLayout:
    given = {} if delim == "auto" else {"delim": delim}
    settings = f"{_DIALECT}, all_varchar=true, strict_mode=false{', delim=$delim' * len(given)}"
    query = f"select Delimiter, len(Columns) from sniff_csv($path, {settings})"
    delim, widest = db.execute(query, file | given).fetchall()[0]
    fields = [f"f{i}" for i in range(widest + SPARE_COLUMNS)]
    # Only the lenient parser accepts mixed line ends.
    options = _CsvOptions(
        path=file["path"],
        encoding=file["encoding"],
        delim=delim,
        columns=dict.fromkeys(fields, "VARCHAR"),
        strict=False,
    )
    top = db.execute(
        f"from {_nonblank_rows_sql(fields)} limit {HEADER_SEARCH_ROWS}", options
    ).fetchall()
    if not top:
        raise ValueError(_EMPTY)
    rows = [[(cell or "").strip() for cell in row[:-1]] for row in top]
    # The header is the first row with the most wanted names or, if none has any, the fullest.
    named = [len(wanted_names & set(map(_normalised, row))) for row in rows]
    scores = [(n, 0 if n else sum(map(bool, row))) for n, row in zip(named, rows, strict=True)]
    header_row = scores.index(max(scores))
    width = max((i + 1 for i, name in enumerate(rows[header_row]) if name), default=0)
    return _CsvLayout(options, header_row, rows[header_row][:width], scores[header_row])


def _check_quotes(db: Connection, layout: _CsvLayout) -> None:
    """Raise if a stray quote cut a cell short or swallowed rows.

    The strict parser then fails or, at the end of the file, drops the cell that never closes.
    """
    fields = list(layout.options["columns"])
    strict = (
        f"select {_has_line_break_sql(fields)} as multiline "
        f"from {_nonblank_rows_sql(fields)} offset {layout.header_row + 1}"
    )
    count_query = "select count(*) filter (multiline), max(rowid) filter (multiline) from log"
    multiline, row = db.execute(count_query).fetchall()[0]
    try:
        query = f"select count(*) filter (multiline) from ({strict})"
        closed = db.execute(query, layout.options | {"strict": True}).fetchall()[0][0]
    except duckdb.Error as error:
        line = re.search(r"on Line: (\d+)", str(error))
        raise ValueError(
            f"Line {line[1]} has a quote out of place. Close it, or double it inside a quoted cell."
            if line
            else "The file has quotes and two kinds of line end. Save it with one kind."
        ) from None
    if closed < multiline:
        raise ValueError(f"A quote in data row {row + 1} is never closed. Close or remove it.")


def _nonblank_rows_sql(fields: list[str]) -> str:
    return f"{_CSV} where regexp_matches(concat({', '.join(fields)}), '\\S')"


def _has_line_break_sql(fields: list[str]) -> str:
    return f"regexp_matches(concat({', '.join(fields)}), '[\\r\\n]')"


def _escaped_path(path: Path) -> str:
    """Spell a path so that DuckDB takes it for neither a pattern nor an address."""
    return glob.escape(str(path.absolute()))


def _column_position(name: str, header: list[str]) -> int:
    """Find a column by its exact name, or else without regard to case, spaces and underscores."""
    positions = [i for i, other in enumerate(header) if other == name]
    positions = positions or [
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
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name)).casefold()


def _column_names(db: Connection, reader: str, source: str) -> list[str]:
    return [row[0] for row in db.execute(f"describe from {reader}", {"path": source}).fetchall()]


def _select_list(positions: list[int]) -> str:
    return ", ".join(f"#{position + 1} as c{i}" for i, position in enumerate(positions))


def quoted(text: str, limit: int = 60) -> str:
    """Quote a cell for a message: on one line, with control characters escaped, and cut short."""
    return repr(text if len(text) <= limit else text[:limit] + "...")
