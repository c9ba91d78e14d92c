"""Arms by label."""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd

Label = str | int
MAX_ARMS = 1_000_000  # one decision then takes tens of milliseconds
SHOWN = 8  # labels in a message


@dataclass(frozen=True)
class Arms:
    """Every arm that there has been, in order, with its own prior settings.

    An arm's *index* is its place here and never changes. Its *position* counts only arms on offer.
    """

    labels: tuple[Label, ...]
    settings: tuple[Mapping[str, Any], ...]
    removed: frozenset[Label] = frozenset()

    @classmethod
    def parse(cls, arms: int | Iterable[Label] | Mapping[Label, Mapping[str, Any]]) -> Self:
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
            return cls(labels, ({},) * len(labels))
        for label, settings in arms.items():
            if not isinstance(settings, Mapping):
                raise TypeError(f"The settings of {label!r} must be a dict, not {settings!r}.")
        return cls(labels, tuple(copy.deepcopy(dict(own)) for own in arms.values()))

    @cached_property
    def index(self) -> dict[Label, int]:
        return {label: i for i, label in enumerate(self.labels)}

    @cached_property
    def on_offer(self) -> tuple[Label, ...]:
        return tuple(label for label in self.labels if label not in self.removed)

    @cached_property
    def offered(self) -> np.ndarray:
        """The index of each arm on offer."""
        return np.array([self.index[label] for label in self.on_offer], np.int32)

    @cached_property
    def array(self) -> np.ndarray:
        """The labels on offer, as integers or as Python objects."""
        whole = all(type(label) is int and abs(label) < 2**63 for label in self.on_offer)
        return np.array(self.on_offer, np.int64 if whole else object)

    def find(self, label: Any) -> int:
        """Return the index of one arm, which may have been removed."""
        try:
            return self.index[label]
        except (KeyError, TypeError):
            shown = ", ".join(map(repr, self.on_offer[:SHOWN]))
            more = ", ..." if len(self.on_offer) > SHOWN else ""
            label = label.item() if isinstance(label, np.generic) else label
            raise ValueError(f"There is no arm {label!r}. The arms are {shown}{more}.") from None

    def find_all(self, labels: Any) -> np.ndarray:
        """Return the indices of many arms."""
        # A list goes in as objects, since NumPy would turn [1, "a"] into text.
        array = np.asarray(labels, None if hasattr(labels, "dtype") else object)
        if array.ndim != 1:
            raise ValueError(
                f"arm must be one label or a flat list of them, not of shape {array.shape}."
            )
        codes, distinct = pd.factorize(array, use_na_sentinel=False)
        return np.array([self.find(label) for label in distinct], np.intp)[codes]

    def added(self, label: Label, settings: Mapping[str, Any]) -> Self:
        """Append an arm, or bring back a removed one, with any changes to its settings."""
        if label in self.removed:
            own = list(self.settings)
            own[self.index[label]] = {**own[self.index[label]], **settings}
            return type(self)(self.labels, tuple(own), self.removed - {label})
        if label in self.index:
            raise ValueError(f"There is an arm {label!r} already.")
        _check_count(len(self.labels) + 1)
        return type(self)((*self.labels, label), (*self.settings, settings), self.removed)

    def without(self, label: Label) -> Self:
        """Take an arm off offer."""
        label = self.labels[self.find(label)]
        if label in self.removed:
            raise ValueError(f"The arm {label!r} has been removed already.")
        if len(self.on_offer) == 1:
            raise ValueError(f"{label!r} is the last arm. Add another before removing it.")
        return replace(self, removed=self.removed | {label})


def as_label(label: Any) -> Label:
    """Return a label as a plain str or int."""
    if isinstance(label, str):
        return str.__str__(label)
    if isinstance(label, Integral) and not isinstance(label, bool):
        return int(label)
    raise TypeError(f"An arm's label must be a str or an int, not {label!r}.")


def _check_count(count: int) -> None:
    if not 1 <= count <= MAX_ARMS:
        raise ValueError(f"A bandit has from 1 to {MAX_ARMS:,} arms, not {count:,}.")
