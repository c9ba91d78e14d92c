"""Reading a log of arms and rewards as people save it."""

import filecmp
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from bayesbandit.live.inputs import LARGEST
from bayesbandit.offline.cells import Column
from bayesbandit.offline.formats import load_table
from bayesbandit.offline.tables import NAMES_SHOWN, Table, connect, quoted

# A context column with a larger share of numbers is numeric, and its other cells are mistakes.
NUMERIC_SHARE = 0.5

_TOTAL = re.compile(
    r"(grand |sub)?(total[se]?|totaal|sum(me|a)?|gesamt|итого|合[計计]|average|overall)(:.*)?",
    re.IGNORECASE,
)
_SUBTOTAL = re.compile("(sub)?total|ergebnis", re.IGNORECASE)  # a pivot table's, after a label


@dataclass(frozen=True)
class Log:
    """Every row of a log.

    Attributes
    ----------
    arm
        Text labels, (rows,).
    reward, trials
        (rows,); `trials` is positive, or None where each row is one event.
    context
        A float or categorical column for each context column, or None.
    notes
        What the reader did or noticed that its user should know.
    sd
        (rows,) or None. The sample sd of the `trials` rewards whose mean is `reward`.
    name_row
        From an index into the arrays to its place in the files, for `RowError.naming`.
    """

    arm: pd.Categorical
    reward: np.ndarray
    trials: np.ndarray | None = None
    context: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    sd: np.ndarray | None = None
    name_row: Callable[[int], str] = lambda row: f"record {row + 1}"


def read_log(
    paths: str | PathLike[str] | Sequence[str | PathLike[str]],
    arm: str,
    reward: str,
    *,
    trials: str | None = None,
    sd: str | None = None,
    context: Sequence[str] = (),
    categorical: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
    sheet: str | None = None,
) -> Log:
    """Read one file or several in turn, or raise a ValueError that names the fault.

    Parameters
    ----------
    paths
        Delimited text, JSON, Parquet or workbooks.
    arm, reward, trials, sd, context
        Column names. Letter case, spaces and underscores need not match.
    categorical
        Context columns to read as categories even if they hold numbers.
    decimal
        "." or ",", needed only where a file leaves it open, as 1,234 does.
    encoding
        Of text and JSON: any of Python's codecs.
    sheet
        Of a workbook, needed only where several sheets have the columns.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if sd is not None and trials is None:
        raise ValueError("--sd needs --trials: the number of rewards behind each mean and sd.")
    files = _distinct_files([paths] if isinstance(paths, str | PathLike) else paths)
    features = list(dict.fromkeys([*context, *categorical]))
    wanted = [arm, reward, *features, *(name for name in (trials, sd) if name is not None)]
    with closing(connect()) as db:
        tables = []
        for i, path in enumerate(files):
            layout = load_table(db, f"log{i}", path, wanted, encoding, sheet)
            tables.append(Table(db, f"log{i}", layout, f" of {str(path)!r}" * (len(files) > 1)))
        rows = _Rows(tables, wanted, decimal)
        labels = rows.arms(arm)
        counts = None if trials is None else rows.numbers(trials, whole=True)
        tried = True if counts is None else counts != 0
        rewards = rows.numbers(reward, tried)
        sds = None if sd is None or counts is None else rows.numbers(sd, tried & (counts != 1))
        cells = {
            rows.columns[name][0].name: rows.feature(name, name in categorical, tried)
            for name in features
        }
        if trials is not None and counts is not None:
            rows.check_trials(trials, counts, rewards)
    notes = rows.notes + _lookalikes(labels, "arms")
    for name, x in cells.items():
        notes += [] if isinstance(x, np.ndarray) else _lookalikes(x, f"categories of {name!r}")
    frame = pd.DataFrame(cells) if features else None
    return _tried(Log(labels, rewards, counts, frame, tuple(notes), sds, rows.name_row))


def _tried(log: Log) -> Log:
    """Leave out the rows with 0 trials, and the labels that only they have."""
    if log.trials is None or log.trials.all():
        return log
    kept = np.flatnonzero(log.trials)
    arm, n = log.arm[kept].remove_unused_categories(), len(log.arm) - len(kept)
    gone = ", ".join(map(quoted, log.arm.categories.difference(arm.categories)[:NAMES_SHOWN]))
    note = f"Skipped {n:,} row{'s' * (n > 1)} with 0 trials{f', and all of {gone}' * bool(gone)}."
    context = log.context
    if context is not None:
        context = context.iloc[kept].reset_index(drop=True)
        for name in context.select_dtypes("category"):
            context[name] = context[name].cat.remove_unused_categories()
    return Log(
        arm,
        log.reward[kept],
        log.trials[kept],
        context,
        (*log.notes, note),
        None if log.sd is None else log.sd[kept],
        lambda row: log.name_row(kept[row]),
    )


def _distinct_files(paths: Sequence[str | PathLike[str]]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in map(Path, paths):
        if path.resolve() in files:
            raise ValueError(f"{str(path)!r} is given twice, and would count twice. Give it once.")
        for other in filter(Path.is_file, files.values()) if path.is_file() else ():
            if filecmp.cmp(path, other, shallow=False):
                both = f"{str(path)!r} is a copy of {str(other)!r}"
                raise ValueError(f"{both}, and would count twice. Give only one of them.")
        files[path.resolve()] = path
    return list(files.values())


class _Rows:
    """The rows of all files, one after another. Each file has its own decimal mark."""

    def __init__(self, tables: list[Table], wanted: list[str], decimal: str | None) -> None:
        self.tables, self.decimal = [t for t in tables if len(t.layout.places)], decimal
        if not self.tables:
            raise ValueError("The log has a header but no rows.")
        self.columns = {name: [Column(t, i) for t in self.tables] for i, name in enumerate(wanted)}
        self.starts = np.cumsum([0, *(len(t.layout.places) for t in self.tables)])
        self.notes = [
            f"Skipped {n} row{'s' * (n > 1)} above the header{t.of_file}."
            for t in self.tables
            if (n := t.layout.skipped)
        ]

    def name_row(self, row: int) -> str:
        file, row = self._locate(row)
        return self.tables[file].name_row(row)

    def arms(self, name: str) -> pd.Categorical:
        labels = self._labels(name)
        if "" in labels.categories:
            row = int((labels == "").argmax())
            remedy = "Fill it in, or remove that row if it holds totals, units or a remark"
            raise self._error(name, row, f"names no arm. {remedy}")
        totals = "looks like a row of totals. Remove or rename it"
        for start, end in pairwise(self.starts):
            for row in (start, end - 1):
                if _TOTAL.fullmatch(labels[row]) and (labels[start:end] == labels[row]).sum() == 1:
                    raise self._error(name, row, totals)
        for label in labels.categories:
            stem, _, last = label.rpartition(" ")
            if _SUBTOTAL.fullmatch(last) and stem in labels.categories:
                raise self._error(name, int((labels == label).argmax()), totals)
        self.notes += [
            f"{quoted(label)} is counted as an arm. If its rows are totals, remove them."
            for label in filter(_TOTAL.fullmatch, labels.categories)
        ][:1]
        return labels

    def numbers(
        self, name: str, needed: np.ndarray | bool = True, whole: bool = False
    ) -> np.ndarray:
        columns = self.columns[name]
        needs = np.split(np.broadcast_to(needed, self.starts[-1]), self.starts[1:-1])
        found = np.concatenate(
            [x.numbers(self.decimal, need, whole) for x, need in zip(columns, needs, strict=True)]
        )
        units = {x.unit: x.table.of_file for x in columns if x.unit is not None}
        if len(units) > 1:
            both = " and ".join(
                f"{unit or 'no unit'} in the rows{of}" for unit, of in units.items()
            )
            raise ValueError(f"Column {name!r} has {both}. Convert them to one unit.")
        if "%" in units:
            self.notes.append(f"Column {name!r} has percentages, so 5% is read as 0.05.")
        if max(-found.min(), found.max()) > LARGEST:
            raise self._error(name, int(abs(found).argmax()), f"is beyond ±{LARGEST:g}")
        return found

    def feature(
        self, name: str, categorical: bool, needed: np.ndarray | bool
    ) -> np.ndarray | pd.Categorical:
        if not categorical:
            numbers, filled = np.sum([x.count_numbers() for x in self.columns[name]], 0)
            if numbers > NUMERIC_SHARE * filled:
                try:
                    return self.numbers(name, needed)
                except ValueError as error:
                    remedy = f"For categories, give --categorical {name!r}."
                    raise ValueError(f"{error} {remedy}") from None
        return self._labels(name)

    def check_trials(self, name: str, trials: np.ndarray, reward: np.ndarray) -> None:
        bad = (trials < 0) | ((trials == 0) & (reward != 0))
        if bad.any():
            row = int(bad.argmax())
            complaint = f"cannot be the trials of a reward of {reward[row]:g}. Correct it"
            raise self._error(name, row, complaint)
        if not trials.any():
            raise ValueError(f"Column {name!r} is 0 in every row, so the log shows nothing.")

    def _labels(self, name: str) -> pd.Categorical:
        labels = union_categoricals([x.labels() for x in self.columns[name]])
        return labels.reorder_categories(pd.Index(sorted(labels.categories, key=_natural), object))

    def _error(self, name: str, row: int, complaint: str) -> ValueError:
        file, row = self._locate(row)
        return self.columns[name][file].error(row, complaint)

    def _locate(self, row: int) -> tuple[int, int]:
        file = int(np.searchsorted(self.starts, row, "right")) - 1
        return file, int(row - self.starts[file])


def _natural(label: str) -> tuple[list[str | tuple[int, str]], str]:
    """Sort 2 before 10: runs of digits go by length first, which is by value without parsing."""
    parts = re.split(r"([0-9]+)", label)
    return [(len(part), part) if i % 2 else part for i, part in enumerate(parts)], label


def _lookalikes(labels: pd.Categorical, kind: str) -> list[str]:
    """Point out the first two labels that may be one typed in two ways."""
    seen: dict[str, str] = {}
    for label in labels.categories:
        plain = " ".join(unicodedata.normalize("NFKC", label).casefold().strip('"').split())
        first = seen.setdefault(re.sub(r"\.0*$", "", plain), label)
        if first != label:
            both = f"{quoted(first)} and {quoted(label)}"
            return [f"{both} look alike, and are counted as two {kind}."]
    return []
