"""Arms by label."""

import copy
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self, TypeAlias

import numpy as np
import pandas as pd

from bayesbandit.errors import RowError
from bayesbandit.numerics.arrays import appended
from bayesbandit.numerics.records import cached

Label: TypeAlias = str | int
Settings: TypeAlias = Mapping[str, object]
FEW = 64  # labels, which a dict looks up faster than pandas
MAX_ARMS = 1_000_000  # one decision then takes tens of milliseconds
SHOWN = 8  # labels in a message


@dataclass
class _Table:
    """Labels and settings that only grow, so that all versions of a bandit's arms can share them.

    `tip` holds its length, for the one version that may append next.
    """

    labels: list[Label]
    settings: list[Settings]
    index: dict[object, int]
    tip: set[int]


@dataclass(eq=False)
class Arms:
    """Every arm that there has been, in order, with its own prior settings. It never changes.

    An arm's *index* is its place here. Its *position* counts only the arms on offer.

    Attributes
    ----------
    candidates
        The indices of the arms on offer, or None if that is all of them.
    whole
        Whether every label is an integer that NumPy can hold.
    """

    table: _Table
    length: int
    candidates: np.ndarray | None
    whole: bool

    @classmethod
    def of(
        cls, labels: Iterable[Label], settings: Iterable[Settings], removed: Iterable[Label] = ()
    ) -> Self:
        labels, gone = list(labels), set(removed)
        index: dict[object, int] = {label: i for i, label in enumerate(labels)}
        table = _Table(labels, list(settings), index, {len(labels)})
        candidates = np.flatnonzero([label not in gone for label in labels]) if gone else None
        return cls(table, len(labels), candidates, all(map(_is_whole, labels)))

    @classmethod
    def parse(cls, arms: int | Iterable[Label] | Mapping[Label, Settings]) -> Self:
        """Read a count, labels, or labels with their settings."""
        if isinstance(arms, Integral) and not isinstance(arms, bool):
            _check_count(int(arms))
            arms = range(int(arms))
        if isinstance(arms, str | set | frozenset) or not isinstance(arms, Iterable):
            raise TypeError(f"arms must be a count, a list of labels or a dict, not {arms!r}.")
        labels = tuple(map(as_label, arms))
        _check_count(len(labels))
        if len(set(labels)) < len(labels):
            index = pd.Index(labels, dtype=object)
            raise ValueError(f"The arm {index[index.duplicated()][0]!r} is listed twice.")
        if not isinstance(arms, Mapping):
            return cls.of(labels, [{}] * len(labels))
        for label, settings in arms.items():
            if not isinstance(settings, Mapping):
                raise TypeError(f"The settings of {label!r} must be a dict, not {settings!r}.")
        return cls.of(labels, (copy.deepcopy(dict(own)) for own in arms.values()))

    def __len__(self) -> int:
        return self.length

    def __reduce__(self) -> tuple[object, ...]:
        return Arms.of, (self.labels, self.settings, self.removed)

    @cached
    def labels(self) -> list[Label]:
        return self.table.labels[: self.length]

    @property
    def settings(self) -> list[Settings]:
        return self.table.settings[: self.length]

    @property
    def n_offered(self) -> int:
        return self.length if self.candidates is None else len(self.candidates)

    @cached
    def offered(self) -> np.ndarray:
        """The index of each arm on offer."""
        return np.arange(self.length) if self.candidates is None else self.candidates

    @cached
    def on_offer(self) -> list[Label]:
        return [self.table.labels[index] for index in self.offered.tolist()]

    @property
    def removed(self) -> list[Label]:
        return [self.labels[index] for index in np.setdiff1d(np.arange(self.length), self.offered)]

    def is_offered(self, index: np.ndarray | int) -> np.ndarray:
        """Say which of some indices are on offer."""
        if self.candidates is None:
            return np.ones(np.shape(index), bool)
        return self.candidates.take(self.candidates.searchsorted(index), mode="clip") == index

    def array(self, indices: np.ndarray) -> np.ndarray:
        """Return the labels of some arms, as integers or as Python objects."""
        labels, dtype = self.table.labels, np.int64 if self.whole else object
        if indices.size < self.length:
            return np.array([labels[i] for i in indices.flat], dtype).reshape(indices.shape)
        return np.array(self.labels, dtype)[indices]

    def get(self, label: object) -> int | None:
        """Return the index of one arm, if there is such an arm."""
        index = self.table.index.get(label)
        return index if index is not None and index < self.length else None

    def find(self, label: object, row: int | None = None) -> int:
        """Return the index of one arm, which may have been removed."""
        if isinstance(label, Hashable) and (index := self.get(label)) is not None:
            return index
        shown = ", ".join(map(repr, self.on_offer[:SHOWN]))
        more = ", ..." if self.n_offered > SHOWN else ""
        label = label.item() if isinstance(label, np.generic) else label
        before, after = f"There is no arm {label!r}", f". The arms are {shown}{more}."
        raise ValueError(before + after) if row is None else RowError(f"{before} in ", row, after)

    def find_all(self, labels: object) -> np.ndarray:
        """Return the indices of many arms."""
        # A list goes in as objects, since NumPy would turn [1, "a"] into text.
        array = np.asarray(labels, None if hasattr(labels, "dtype") else object)
        if array.ndim != 1:
            raise ValueError(
                f"arm must be one label or a flat list of them, not of shape {array.shape}."
            )
        if len(array) <= FEW:
            return np.array([self.find(x, row) for row, x in enumerate(array.tolist())], np.intp)
        codes, distinct = pd.factorize(array, use_na_sentinel=False)
        # Codes are given in order of appearance.
        first = np.maximum.accumulate(codes).searchsorted(np.arange(len(distinct))).tolist()
        return np.array(list(map(self.find, distinct, first)), np.intp)[codes]

    def added(self, label: Label, settings: Settings) -> Self:
        """Append an arm, or bring back a removed one, with any changes to its settings."""
        table, length, candidates = self.table, self.length, self.candidates
        if (index := self.get(label)) is not None:
            if candidates is None or self.is_offered(index):
                raise ValueError(f"There is an arm {label!r} already.")
            if settings:
                table = Arms.of(self.labels, self.settings).table
                table.settings[index] = {**table.settings[index], **settings}
            candidates = np.insert(candidates, candidates.searchsorted(index), index)
            candidates = candidates if len(candidates) < length else None
            return replace(self, table=table, candidates=candidates)
        _check_count(length + 1)
        try:
            table.tip.remove(length)
        except KeyError:  # a copy of the bandit, or a call that failed, has appended already
            table = Arms.of(self.labels, self.settings).table
            table.tip.clear()
        table.labels.append(label)
        table.settings.append(settings)
        table.index[label] = length
        table.tip.add(length + 1)
        candidates = None if candidates is None else appended(candidates, np.array([length]))
        return type(self)(table, length + 1, candidates, self.whole and _is_whole(label))

    def without(self, label: Label) -> Self:
        """Take an arm off offer."""
        index = self.find(label)
        label = self.table.labels[index]
        if not self.is_offered(index):
            raise ValueError(f"The arm {label!r} has been removed already.")
        if self.n_offered == 1:
            raise ValueError(f"{label!r} is the last arm. Add another before removing it.")
        return replace(self, candidates=self.offered[self.offered != index])


def _is_whole(label: Label) -> bool:
    return type(label) is int and abs(label) < 2**63


def as_label(label: object) -> Label:
    """Return a label as a plain str or int."""
    if isinstance(label, str):
        return str.__str__(label)
    if isinstance(label, Integral) and not isinstance(label, bool):
        return int(label)
    raise TypeError(f"An arm's label must be a str or an int, not {label!r}.")


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_ARMS:
        raise ValueError(f"A bandit has from 1 to {MAX_ARMS:,} arms, not {count:,}.")
