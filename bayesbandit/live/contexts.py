"""From the contexts that callers pass to checked numbers."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.live.features import Features
from bayesbandit.live.frames import RawRows
from bayesbandit.live.inputs import NO_CONTEXT, Context, common_index, numbers
from bayesbandit.numerics.settings import whole_number

MAX_FEATURES = 4095  # with an intercept, as many weights as a regression may have

ContextLike: TypeAlias = ArrayLike | RawRows | Context
"""One row of features or many, by position or by name."""


@dataclass(frozen=True)
class ContextSpec:
    """A context's width, its features' names once they are known, and any encoding of raw rows."""

    count: int | None
    names: tuple[str, ...] | None = None
    encoding: Features | None = None

    @classmethod
    def parse(
        cls, n_features: int | Iterable[str] | None, features: Features | RawRows | None = None
    ) -> Self:
        """Read a count or a list of names, or else an encoding or the sample for one."""
        if features is not None:
            if n_features is not None:
                raise ValueError(
                    "Give features= for raw rows or n_features= for numbers, not both."
                )
            encoding = features if isinstance(features, Features) else _sampled(features)
            names = _distinct(encoding.names)
            count = whole_number("the number of features", len(names), high=MAX_FEATURES)
            return cls(count, names, encoding)
        if n_features is None:
            return cls(None)
        if isinstance(n_features, str) or not isinstance(n_features, Iterable):
            return cls(whole_number("n_features", n_features, high=MAX_FEATURES))
        names = _distinct(n_features)
        return cls(whole_number("n_features", len(names), high=MAX_FEATURES), names)

    @property
    def columns(self) -> list[str]:
        """The names by which callers give a context, if there are any."""
        if self.encoding is None:
            return list(self.names or ())
        return [column.name for column in self.encoding.columns]

    @property
    def unit(self) -> Context:
        """The row that stands in where there is none: ones, and each column's first category."""
        if self.encoding is None:
            return NO_CONTEXT if self.count is None else _context(np.ones(self.count))
        return _context(np.hstack([np.eye(1, len(x.names))[0] for x in self.encoding.columns]))

    def read(self, given: object) -> tuple[Context, Self]:
        """Check a context. Return it, and this spec with any names that it brought."""
        if type(given) is Context:
            return given, self
        if self.count is None:
            if given is not None:
                raise ValueError("This bandit takes no context: its model has no such argument.")
            return NO_CONTEXT, self
        if given is None:
            what = self.columns if self.encoding else f"{self.count} features"
            raise ValueError(f"This bandit needs a context of {what}.")
        if self.encoding is not None:
            return _context(self.encoding.encode(given), given), self  # type: ignore[arg-type]
        names = _names_of(given)
        cells = given
        if names and isinstance(given, Mapping):
            cells = np.array(list(given.values()), object).T
        array = numbers("context", cells)
        if array.size == 0 and array.ndim == 1:
            array = array.reshape(0, self.count)
        if names and self.names and names != self.names:
            array = array[..., self._order(names)]
        if array.ndim not in (1, 2) or array.shape[-1] != self.count:
            raise ValueError(
                f"context must have shape ({self.count},) or (rows, {self.count}), "
                f"not {array.shape}."
            )
        spec = self if self.names or not names else type(self)(self.count, names)
        return _context(array, given), spec

    def _order(self, names: tuple[str, ...]) -> list[int]:
        known, place = self.names or (), {name: i for i, name in enumerate(names)}
        missing, extra = [n for n in known if n not in place], sorted(place.keys() - set(known))
        if missing or extra:
            raise ValueError(f"The context lacks the features {missing} and has others: {extra}.")
        return [place[name] for name in known]


def _sampled(sample: RawRows) -> Features:
    """Return the encoding of a sample, unless it is a whole log, with what follows a decision."""
    features = Features.from_frame(sample)
    if outcomes := [x.name for x in features.columns if x.name in ("arm", "reward")]:
        raise ValueError(
            f"Every column of the sample is a feature, and {outcomes[0]!r} is not known before a "
            "decision. Give features= only the columns of the context, or rename this one."
        )
    return features


def _context(array: np.ndarray, given: object = None) -> Context:
    if array.ndim == 1:
        return Context(array[:, None])
    columns = given if isinstance(given, Mapping) else {"context": given}
    return Context(array.T, len(array), common_index(columns))


def _names_of(given: object) -> tuple[str, ...] | None:
    """Return the feature names of a table, a labelled row or a dict."""
    if hasattr(given, "columns"):
        return _distinct(given.columns)
    return _distinct(given.keys()) if hasattr(given, "keys") else None


def _distinct(names: Iterable[object]) -> tuple[str, ...]:
    listed = tuple(map(str, names))
    if len(set(listed)) < len(listed):
        raise ValueError(f"The features must have different names, not {list(listed)}.")
    return listed
