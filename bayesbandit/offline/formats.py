"""From a file of each format to a `Table`."""

import csv
import glob
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, product
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pandas as pd
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook
from xopen import xopen

from bayesbandit.offline.tables import Connection, Layout, column_positions, header_score

# A title and export details take a few lines; a header further down is more likely to be data.
HEADER_LINES = 100
# The records whose keys are a JSON file's columns; DuckDB's own sample has this size.
JSON_SAMPLE = 20_480
# Characters to decode: first enough to hold the header, and then blocks that fit the cache.
FIRST_BLOCK, BLOCK = 1 << 20, 1 << 17
DELIMITERS = ",;\t|"

# At the end of a file, DuckDB silently drops a quote that never closes, and the rows in it. This
# last row is blank, but inside an open quote it is a syntax error.
_LAST_ROW = '\n"\f"\n'
_EMPTY = "It is empty."
_ENCODINGS = "Give --encoding, such as cp1252 (Excel's CSV on Windows) or utf-16, or save as UTF-8."


def load_table(
    db: Connection, table: str, path: Path, wanted: Sequence[str], encoding: str, sheet: str | None
) -> Layout:
    """Create `table` from the `wanted` columns of a local file."""
    try:
        if not path.is_file():
            raise ValueError("It is not a file. Give the path of a log on this computer.")
        if not path.stat().st_size:
            raise ValueError(_EMPTY)
        match Path(re.sub(r"\.(gz|gzip|bz2|xz|zst)$", "", path.name.lower())).suffix:
            case ".xlsx" | ".xlsm" | ".xlsb" | ".xls" | ".ods":
                return _load_workbook(db, table, path, wanted, sheet)
            case ".parquet" | ".pq":
                return _load_parquet(db, table, path, wanted)
            case ".zip":
                raise ValueError("It is an archive. Unpack it, and give the logs in it.")
            case ".jsonl" | ".ndjson" | ".json":
                return _load_json(db, table, _text_blocks(path, encoding), wanted)
            case _:
                return _load_delimited(db, table, _text_blocks(path, encoding), wanted)
    except (ValueError, duckdb.Error, csv.Error, CalamineError) as error:
        cause = str(error).splitlines()[0].rstrip(". ")
        raise ValueError(f"Cannot read {str(path)!r}. {cause}.") from None


def _text_blocks(path: Path, encoding: str) -> Iterator[str]:
    """Decompress and decode a file, with one kind of line end and no byte-order mark."""
    try:
        with (
            xopen(path.absolute(), "rb", threads=0) as data,
            io.TextIOWrapper(data, encoding) as file,
        ):
            yield file.read(FIRST_BLOCK).removeprefix("\ufeff")
            yield from iter(lambda: file.read(BLOCK), "")
    except LookupError:
        raise ValueError(f"There is no text encoding {encoding!r}. {_ENCODINGS}") from None
    except UnicodeError:
        raise ValueError(f"It is not {encoding} text. {_ENCODINGS}") from None
    except PermissionError:
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise ValueError(f"It is cut short or damaged ({error}). Copy it again.") from None


@contextmanager
def _temporary_file(text: Iterable[str]) -> Iterator[Path]:
    with TemporaryDirectory() as folder:
        path = Path(folder, "log")
        with path.open("w", encoding="utf-8", newline="") as file:
            file.writelines(text)
        yield path


def _literal(path: Path) -> str:
    """Spell a path so that DuckDB takes it for neither a pattern nor an address."""
    return glob.escape(str(path.absolute()))


def _load_delimited(
    db: Connection, table: str, text: Iterator[str], wanted: Sequence[str]
) -> Layout:
    lines = io.StringIO(next(text)).readlines()
    header, delimiter, start, end = _find_header(lines[:HEADER_LINES], wanted)
    positions = column_positions(header, wanted)
    fields = [f"f{i}" for i in range(len(header) + 1)]
    columns = ", ".join(
        f"if(breaks > 0, replace(f{p}, $line_end, chr(10)), f{p}) as c{i}"
        for i, p in enumerate(positions)
    )
    # DuckDB skips empty lines uncounted, so each line gets one more empty cell.
    line_end, rest = f"{delimiter}\n", chain(["".join(lines[end:])], text, [_LAST_ROW])
    with _temporary_file(block.replace("\n", line_end) for block in rest) as path:
        db.execute(
            f"""create table {table} as
            select if(contains(cells, chr(10)), len(split(cells, chr(10))) - 1, 0) as breaks,
                {columns}, record, trim({fields[-1]}) > '' as too_wide
            from (
                select *, row_number() over () as record, concat({", ".join(fields)}) as cells
                from read_csv($path, delim=$delim, columns=$columns, auto_detect=false,
                    header=false, quote='"', escape='"', null_padding=true, parallel=false,
                    store_rejects=true))
            where regexp_matches(cells, '[^\\pZ\\pC]|\\n')""",
            dict(
                path=_literal(path),
                delim=delimiter,
                columns=dict.fromkeys(fields, "varchar"),
                line_end=line_end,
            ),
        )
    faults = f"""select line, error_type::varchar from reject_errors union all
        select record, 'TOO MANY COLUMNS' from {table} where too_wide order by all limit 1"""
    rows = db.execute(f"select record, breaks from {table}").fetchnumpy()
    for record, kind in db.execute(faults).fetchall():
        fault = {
            "TOO MANY COLUMNS": f"has a cell beyond the header's {len(header)} columns. "
            f"Name that column, or put quotes around a cell that contains {delimiter!r}.",
            "LINE SIZE OVER MAXIMUM": "is over 2 MB long. Look for a quote that is never closed.",
        }.get(kind, "has a quote out of place. Close it, or double it inside a quoted cell.")
        line = end + record + rows["breaks"][rows["record"] < record].sum()
        raise ValueError(f"Line {line} {fault}")
    return Layout(
        [header[p] for p in positions],
        "line",
        end + rows["record"] + rows["breaks"].cumsum() - rows["breaks"],
        decimal="." if delimiter == "," else None,
        skipped=sum(bool(line.strip(f"{DELIMITERS} \n")) for line in lines[:start]),
    )


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[list[str], str, int, int]:
    """Return the header's names and delimiter, and the range of lines that it takes.

    The wanted names tell both. A sniffer lacks them, and is misled by a title or decimal commas.
    """
    best, found = (0, 0), None
    for start, delimiter in product(range(len(lines)), DELIMITERS):
        reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
        names = [name.strip() for name in next(reader)]
        if (score := header_score(names, wanted)) > best:
            width = max((i + 1 for i, name in enumerate(names) if name), default=0)
            best, found = score, (names[:width], delimiter, start, start + reader.line_num)
        if best[0] == len(wanted):
            break
    if found is None:
        raise ValueError(_EMPTY)
    return found


def _load_json(db: Connection, table: str, text: Iterator[str], wanted: Sequence[str]) -> Layout:
    with _temporary_file(text) as path:
        try:
            names = _load_records(db, table, _literal(path), wanted)
        except duckdb.InvalidInputException:
            _check_json(path.read_text("utf-8"))
            raise
    return Layout(names, "record", _counted(db, table), decimal=".", json=True)


def _check_json(text: str) -> None:
    """Name the line of a syntax error. DuckDB gives only a record's number, which may be off."""
    end, decoder, visible = 0, json.JSONDecoder(), re.compile(r"\S")
    try:
        while start := visible.search(text, end):
            end = decoder.raw_decode(text, start.start())[1]
    except json.JSONDecodeError as error:
        raise ValueError(
            f"Line {error.lineno} is not JSON, from character {error.colno}."
        ) from None


def _load_records(db: Connection, table: str, path: str, wanted: Sequence[str]) -> list[str]:
    # DuckDB's `read_json` would rename keys that differ in case, and turn labels into dates.
    records = "read_json_objects($path, format='auto')"
    query = f"select distinct json_keys(json) from (from {records} limit {JSON_SAMPLE})"
    keys: Counter[str] = Counter()
    for (found,) in db.execute(f"{query} order by 1", {"path": path}).fetchall():
        keys |= Counter(found)
    if not keys:
        raise ValueError('It has no records, such as {"arm": "a", "reward": 1}.')
    header = list(keys.elements())
    names = [header[p] for p in column_positions(header, wanted)]
    columns = ", ".join(f"cells[{i + 1}] as c{i}" for i in range(len(names)))
    pointers = ["/" + name.replace("~", "~0").replace("/", "~1") for name in names]
    db.execute(
        f"""create table {table} as select {columns}
        from (select json_extract(json, $pointers) as cells from {records})""",
        {"path": path, "pointers": pointers},
    )
    return names


def _load_parquet(db: Connection, table: str, path: Path, wanted: Sequence[str]) -> Layout:
    # `read_parquet` renames columns that differ in case. The schema lists its tree depth first.
    schema = db.execute("select name, num_children from parquet_schema(?)", [_literal(path)])
    header, nested = [], 0
    for name, children in schema.fetchall()[1:]:
        if not nested:
            header.append(name)
        nested = max(nested - 1, 0) + (children or 0)
    positions = column_positions(header, wanted)
    columns = ", ".join(f"#{p + 1} as c{i}" for i, p in enumerate(positions))
    db.execute(
        f"create table {table} as select {columns} from read_parquet(?, hive_partitioning=false)",
        [_literal(path)],
    )
    return Layout([header[p] for p in positions], "record", _counted(db, table), decimal=".")


def _counted(db: Connection, table: str) -> range:
    return range(1, len(db.table(table)) + 1)


def _load_workbook(
    db: Connection, table: str, path: Path, wanted: Sequence[str], sheet: str | None
) -> Layout:
    has_merges = path.suffix.lower() != ".ods"  # the library cannot tell them there
    with CalamineWorkbook.from_path(str(path)) as book:
        if sheet is not None and sheet not in book.sheet_names:
            raise ValueError(f"There is no sheet {sheet!r}. The sheets are {book.sheet_names}.")
        sheets = {
            name: _filled_rows(book.get_sheet_by_name(name, load_merged_cells=has_merges))
            for name in book.sheet_names
            if sheet in (None, name)
        }
    scores = {
        (name, i): header_score([*map(_text, row)], wanted)
        for name, rows in sheets.items()
        for i, (_, row) in enumerate(rows[:HEADER_LINES])
    }
    if not scores:
        raise ValueError(_EMPTY)
    name, start = max(scores, key=scores.__getitem__)
    header, rows = [*map(_text, sheets[name][start][1])], sheets[name][start + 1 :]
    positions = column_positions(header, wanted)
    if others := [n for (n, _), score in scores.items() if n != name and score[0] == len(wanted)]:
        raise ValueError(f"Sheets {name!r} and {others[0]!r} both have the columns. Give --sheet.")
    cells = {f"c{i}": [_json(row[p]) for _, row in rows] for i, p in enumerate(positions)}
    db.from_df(pd.DataFrame(cells, dtype=object)).create(table)
    places = [place for place, _ in rows]
    return Layout([header[p] for p in positions], "row", places, skipped=start, json=True)


def _filled_rows(sheet: CalamineSheet) -> list[tuple[int, list]]:
    """Return a sheet's rows that are not blank, with their numbers."""
    rows = sheet.to_python(skip_empty_area=False)
    # Text that is merged down a column belongs to each of its rows. A number would count twice.
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:
            if left < len(row) and isinstance(rows[top][left], str) and any(map(_text, row)):
                row[left] = rows[top][left]
    return [(place, row) for place, row in enumerate(rows, 1) if any(map(_text, row))]


def _text(cell: object) -> str:
    """Spell a workbook's cell as it shows: every number is a float there, also the label 1."""
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()


def _json(cell: object) -> str:
    return _text(cell) if type(cell) in (int, float) else json.dumps(_text(cell))
