"""Many decisions at once, their masks and their probabilities."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeAlias, TypeGuard

import numpy as np

from bayesbandit.errors import RowError
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.live.arms import Arms, Label
from bayesbandit.live.inputs import Context, common_index, common_length
from bayesbandit.numerics.random import NumpyRandom, defined
from bayesbandit.numerics.settings import whole_number
from bayesbandit.state import State

CELLS = 2**13  # arms x decisions at a time: the scores stay in cache, and a sample of each fits
DRAWS_OFTEN = 2_000  # behind `decide`, and each of many rows: a standard error of at most 0.011
# The share of `decide` that is spread evenly, so that an arm the estimate missed can be drawn.
UNIFORM_SHARE = 0.005
BOOLEANS = frozenset({bool, np.bool_})
NO_MASK = "among takes the labels of the allowed arms, not booleans or a mask of 0 and 1."


Among: TypeAlias = Label | Iterable[Label] | Iterable[Iterable[Label]]
"""The labels that may be chosen: one collection, or one for each row."""


class Decision(NamedTuple):
    """An arm and the probability with which it was drawn; arrays of both for many decisions."""

    arm: Label | np.ndarray
    propensity: float | np.ndarray


@dataclass
class Request:
    """Some decisions to make. Their work follows the candidates, not the number of all arms.

    Attributes
    ----------
    n
        How many, or None for a single one.
    candidates
        The indices of the arms that some decision may choose, or None for all on offer.
    context, mask
        (features, n or 1) and (candidates, n), or None.
    """

    n: int | None
    context: np.ndarray | None
    mask: np.ndarray | None
    candidates: np.ndarray | None

    @classmethod
    def parse(cls, arms: Arms, context: Context, n: int | None, among: Among | None) -> Self:
        if n is among is None:
            return cls(context.rows, context.columns, None, None)
        candidates, mask = (None, None) if among is None else as_mask(*read_among(arms, among))
        n = None if n is None else whole_number("n", n, low=0)
        masks = None if mask is None else mask.shape[1]
        n = common_length({"n": n, "context": context.rows, "among": masks})
        if masks and context.labels is not None:
            common_index({"context": context.labels, "among": among})
        return cls(n, context.columns, mask, candidates)

    def check_some_arm(self) -> None:
        """Raise if a decision has no arm to choose."""
        if self.mask is not None and not (some := self.mask.any(0)).all():
            raise RowError("There is no arm to choose in ", some.argmin(), " of among.")
        if self.candidates is not None and not len(self.candidates):
            raise ValueError("among leaves no arm to choose.")

    @property
    def size(self) -> int:
        return 1 if self.n is None else self.n

    @property
    def situations(self) -> Self:
        """These decisions, or just one if they are all alike."""
        alike = all(x is None or x.shape[1] == 1 for x in (self.context, self.mask))
        return replace(self, n=1) if alike else self

    def arms(self, state: State[LivePosterior]) -> np.ndarray:
        """Return the indices of the candidates."""
        chosen = state.offered if self.candidates is None else self.candidates
        return np.arange(len(state.posterior.count)) if chosen is None else np.asarray(chosen)

    def parts(
        self, state: State[LivePosterior], generator: np.random.Generator, lanes: int | None = None
    ) -> Iterator[tuple[NumpyRandom, np.ndarray | None, np.ndarray | None, np.ndarray | None]]:
        """Give the draws, the context, the mask and the candidates for some decisions at a time."""
        seen = self.arms(state) if state.policy.sees_only_candidates else state.posterior.count
        lanes = lanes or max(1, CELLS // len(seen))
        for start in range(0, self.size, lanes):
            rows = slice(start, min(start + lanes, self.size))
            context, mask = (
                x if x is None or x.shape[1] == 1 else x[:, rows] for x in (self.context, self.mask)
            )
            yield NumpyRandom(generator, rows.stop - start), context, mask, self.candidates


def _is_collection(thing: object) -> TypeGuard[Iterable[object]]:
    return not isinstance(thing, str) and np.iterable(thing)


def _listed(collection: Iterable[object]) -> list[object]:
    if isinstance(collection, Mapping) and BOOLEANS & set(map(type, collection.values())):
        raise ValueError(NO_MASK)
    return list(collection)


def _is_mask(cells: Iterable[object]) -> bool:
    return all(np.isscalar(cell) and cell in (0, 1) for cell in cells)


def read_among(arms: Arms, among: Among) -> tuple[np.ndarray, np.ndarray, int | None]:
    """Return each allowed arm on offer with its row, and how many rows if each has its own."""
    items = _listed(among) if _is_collection(among) else [among]
    collections = [_listed(item) for item in items if _is_collection(item)]
    per_row = 0 < len(collections) == len(items)
    sets = collections if per_row else [items]
    labels = [label for allowed in sets for label in allowed]
    if BOOLEANS & set(map(type, labels)):
        raise ValueError(NO_MASK)
    if (n := arms.n_offered) > 2 and labels and all(len(x) == n and _is_mask(x) for x in sets):
        raise ValueError(NO_MASK)
    row = np.repeat(np.arange(len(sets)), list(map(len, sets)))
    try:
        index = arms.find_all(labels)
    except RowError as error:
        if per_row:
            raise RowError(error.before, row[error.row], f" of among{error.after}") from None
        raise ValueError(error.naming("among")) from None
    offered = arms.is_offered(index)
    return index[offered], row[offered], len(sets) if per_row else None


def as_mask(
    index: np.ndarray, row: np.ndarray, n_rows: int | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """Turn the result of `read_among` into candidates, and any mask (candidates, rows)."""
    candidates, position = np.unique(index, return_inverse=True)
    if n_rows is None:
        return candidates, None
    mask = np.zeros((len(candidates), n_rows), bool)
    mask[position, row] = True
    return candidates, mask


def choose(
    state: State[LivePosterior], request: Request, generator: np.random.Generator
) -> np.ndarray:
    """Return the position among the candidates of each decision's arm."""
    choices = [state.choose(*part) for part in request.parts(state, generator)]
    return np.concatenate([np.zeros(0, np.intp), *choices])


def probabilities(
    state: State[LivePosterior], request: Request, draws: int, generator: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Return the chances (candidates, decisions or 1), and whether `draws` estimated them."""
    request, n_arms, floor = request.situations, len(request.arms(state)), state.floor or 0
    exact = [np.zeros((n_arms, 0))]
    for rng, *situation in request.parts(state, generator):
        if (chances := state.probabilities(rng, *situation)) is None:
            break
        exact.append(np.broadcast_to(defined(chances), (n_arms, rng.lanes)))
    else:
        return _floored(np.hstack(exact), request.mask, floor), False
    bare, estimates = state.replace(floor=None), []
    for _, *situation in request.parts(state, generator, lanes=1):
        choices = choose(bare, Request(draws, *situation), generator)
        estimates.append(np.bincount(choices, minlength=n_arms) / draws)
    return _floored(np.column_stack(estimates), request.mask, floor), True


def decide(
    state: State[LivePosterior], request: Request, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a position for each decision, and the probability with which it was drawn."""
    chances, estimated = probabilities(state, request, DRAWS_OFTEN, generator)
    if estimated and not state.floor:
        allowed = len(chances) if request.mask is None else request.mask.sum(0)
        chances = _floored(chances, request.mask, UNIFORM_SHARE / allowed)
    ends = chances.cumsum(0)
    point = generator.random(request.size) * ends[-1]
    if ends.shape[1] == 1:
        position = np.searchsorted(ends[:, 0], point, side="right")
        return position, chances[position, 0]
    position = (ends <= point).sum(0)
    return position, chances[position, np.arange(request.size)]


def _floored(chances: np.ndarray, mask: np.ndarray | None, floor: np.ndarray | float) -> np.ndarray:
    least = floor * (np.ones((len(chances), 1)) if mask is None else mask)
    return least + (1 - least.sum(0)) * chances
