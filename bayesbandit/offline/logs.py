"""Reading a log of arms and rewards as people save it."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from bayesbandit.live.inputs import LARGEST
from bayesbandit.offline.cells import Column
from bayesbandit.offline.tables import connect, load_table, quoted

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|average|overall):?", re.IGNORECASE)


@dataclass(frozen=True)
class Log:
    """Every row of a log.

    Attributes
    ----------
    arm
        Text labels, (rows,).
    reward, trials
        (rows,); `trials` is None where each row is one event.
    context
        A float or categorical column for each context column, or None.
    notes
        What the reader did or noticed that its user should know.
    sd
        (rows,) or None. The sample sd of the `trials` rewards whose mean is `reward`.
    """

    arm: pd.Categorical
    reward: np.ndarray
    trials: np.ndarray | None = None
    context: pd.DataFrame | None = None
    notes: tuple[str, ...] = ()
    sd: np.ndarray | None = None

    def name_row(self, row: int) -> str:
        """Return what the reader calls this index into the arrays, for `RowError.naming`."""
        return f"data row {row + 1}"


def read_log(
    path: str | PathLike[str],
    arm: str,
    reward: str,
    *,
    trials: str | None = None,
    sd: str | None = None,
    context: Sequence[str] = (),
    categorical: Sequence[str] = (),
    decimal: str | None = None,
    encoding: str = "utf-8",
) -> Log:
    """Read a CSV, TSV, Parquet or JSON Lines file, or raise a ValueError that names the fault.

    Parameters
    ----------
    arm, reward, trials, sd, context
        Column names. Letter case, spaces and underscores need not match.
    categorical
        Context columns to read as categories even if they hold numbers.
    decimal
        "." or ",", needed only where the file leaves it open, as 1,234 does.
    encoding
        Of a CSV or TSV file: "utf-8", "utf-16" or "latin-1".
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if sd is not None and trials is None:
        raise ValueError("--sd needs --trials: the number of rewards behind each mean and sd.")
    features = list(dict.fromkeys([*context, *categorical]))
    wanted = [arm, reward, *features, *(name for name in (trials, sd) if name is not None)]
    with closing(connect()) as db:
        table = load_table(db, Path(path), wanted, encoding)
        for name in table.names:
            if table.names.count(name) > 1:
                raise ValueError(f"Column {name!r} is given twice. Use each column once.")
        if not db.execute("from log limit 1").fetchall():
            raise ValueError("The log has a header but no rows.")
        columns = {name: Column(db, i, table.names[i]) for i, name in enumerate(wanted)}

        def numbers(name: str) -> np.ndarray:
            found = columns[name].numbers(decimal, table.decimal)
            if max(-found.min(), found.max()) > LARGEST:
                raise columns[name].error(int(abs(found).argmax()), f"is beyond ±{LARGEST:g}")
            return found

        def feature(name: str) -> np.ndarray | pd.Categorical:
            if name in categorical or not columns[name].is_numeric():
                return columns[name].labels()
            try:
                return numbers(name)
            except ValueError as error:
                raise ValueError(f"{error} For categories, give --categorical {name!r}.") from None

        labels, rewards = _arms(columns[arm]), numbers(reward)
        trial_counts = (
            None if trials is None else _checked_trials(columns[trials], numbers(trials), rewards)
        )
        sds = None if sd is None else numbers(sd)
        frame = pd.DataFrame({columns[name].name: feature(name) for name in features})
    notes = (*table.notes, *_lookalikes(labels))
    return Log(labels, rewards, trial_counts, frame if features else None, notes, sds)


def _arms(column: Column) -> pd.Categorical:
    labels = column.labels()
    if "" in labels.categories:
        row = int((labels == "").argmax())
        raise column.error(row, "names no arm. Fill it in or remove that row")
    if _TOTAL.fullmatch(labels[-1]) and (labels == labels[-1]).sum() == 1:
        raise column.error(len(labels) - 1, "looks like a row of totals. Remove or rename it")
    return labels


def _checked_trials(column: Column, trials: np.ndarray, reward: np.ndarray) -> np.ndarray:
    bad = (trials < 0) | ((trials == 0) & (reward != 0))
    if bad.any():
        row = int(bad.argmax())
        raise column.error(row, f"cannot be the trials of a reward of {reward[row]:g}. Correct it")
    return trials


def _lookalikes(labels: pd.Categorical) -> list[str]:
    """Point out the first two labels that may be one arm typed in two ways."""
    seen: dict[str, str] = {}
    for label in labels.categories:
        first = seen.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
        if first != label:
            return [f"{quoted(first)} and {quoted(label)} look alike, and are counted as two arms."]
    return []
