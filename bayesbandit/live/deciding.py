"""Many decisions at once, their masks and their probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from bayesbandit.live.arms import Arms
from bayesbandit.live.inputs import Context, common_length
from bayesbandit.numerics.random import NumpyRandom, defined
from bayesbandit.numerics.settings import whole_number
from bayesbandit.state import State

CELLS = 2**13  # arms x decisions at a time: the scores stay in cache, and a sample of each fits
DRAWS_OFTEN = 2_000  # behind `decide`, and each of many rows: a standard error of at most 0.011
# The share of `decide` that is spread evenly, so that an arm the estimate missed can be drawn.
UNIFORM_SHARE = 0.005


class Decision(NamedTuple):
    """An arm and the probability with which it was drawn; arrays of both for many decisions."""

    arm: Any
    propensity: Any


@dataclass
class Request:
    """Some decisions to make.

    Attributes
    ----------
    n
        How many, or None for a single one.
    context, mask
        (features, n or 1) and (arms, n or 1), or None.
    """

    n: int | None
    context: np.ndarray | None
    mask: np.ndarray | None

    @classmethod
    def parse(cls, arms: Arms, context: Context, n: Any, among: Any) -> Self:
        if n is among is None:
            return cls(context.rows, context.columns, None)
        mask, sets = (None, None) if among is None else _mask(arms, among)
        n = None if n is None else whole_number("n", n, low=0)
        n = common_length({"n": n, "context": context.rows, "among": sets})
        return cls(n, context.columns, mask)

    @property
    def size(self) -> int:
        return 1 if self.n is None else self.n

    @property
    def situations(self) -> Self:
        """These decisions, or just one if they are all alike."""
        alike = all(x is None or x.shape[1] == 1 for x in (self.context, self.mask))
        return type(self)(1, self.context, self.mask) if alike else self

    def parts(
        self, lanes: int, generator: np.random.Generator
    ) -> Iterator[tuple[NumpyRandom, Any, Any]]:
        """Give the draws, the context and the mask for up to `lanes` decisions at a time."""
        for start in range(0, self.size, lanes):
            rows = slice(start, min(start + lanes, self.size))
            cut = (
                x if x is None or x.shape[1] == 1 else x[:, rows] for x in (self.context, self.mask)
            )
            yield (NumpyRandom(generator, rows.stop - start), *cut)  # type: ignore[misc]


def _mask(arms: Arms, among: Any) -> tuple[np.ndarray, int | None]:
    """Return which arms are allowed (arms, sets), and the number of sets if each row has one."""
    sets = [among] if isinstance(among, str) or not np.iterable(among) else list(among)
    per_row = bool(sets) and all(np.iterable(s) and not isinstance(s, str) for s in sets)
    sets = [list(s) for s in sets] if per_row else [sets]
    labels = [label for allowed in sets for label in allowed]
    if any(isinstance(label, bool | np.bool_) for label in labels):
        raise ValueError("among takes the labels of the allowed arms, not booleans.")
    mask = np.zeros((len(arms.labels), len(sets)), bool)
    mask[arms.find_all(labels), np.repeat(np.arange(len(sets)), list(map(len, sets)))] = True
    mask = mask[arms.offered]
    if not mask.any(0).all():
        where = f" in row {mask.any(0).argmin()}" if per_row else ""
        raise ValueError(f"among leaves no arm to choose{where}.")
    return mask, len(sets) if per_row else None


def _lanes(state: State) -> int:
    return max(1, CELLS // len(state.posterior.count))


def choose(state: State, request: Request, generator: np.random.Generator) -> np.ndarray:
    """Return the position of an arm for each decision."""
    choices = [state.choose(*part) for part in request.parts(_lanes(state), generator)]
    return np.concatenate([np.zeros(0, np.intp), *choices])


def rank(state: State, request: Request, k: int, generator: np.random.Generator) -> np.ndarray:
    """Return the positions (k, decisions) of the highest scores, with ties in random order."""
    ranks = [np.zeros((k, 0), np.intp)]
    for rng, context, mask in request.parts(_lanes(state), generator):
        scores = defined(state.scores(rng, context, mask))
        keys = np.broadcast_arrays(rng.uniform(len(scores)), -scores)
        ranks.append(np.lexsort(keys, axis=0)[:k])
    return np.hstack(ranks)


def probabilities(
    state: State, request: Request, n_arms: int, draws: int, generator: np.random.Generator
) -> tuple[np.ndarray, bool]:
    """Return the chances (arms, decisions or 1), and whether they are estimates from `draws`."""
    request, exact = request.situations, [np.zeros((n_arms, 0))]
    for rng, context, mask in request.parts(_lanes(state), generator):
        if (chances := state.probabilities(rng, context, mask)) is None:
            break
        exact.append(np.broadcast_to(defined(chances), (n_arms, rng.lanes)))
    else:
        return np.hstack(exact), False
    bare, estimates = state.replace(floor=None), []
    for _, context, mask in request.parts(1, generator):
        choices = choose(bare, Request(draws, context, mask), generator)
        estimates.append(np.bincount(choices, minlength=n_arms) / draws)
    return _floored(np.column_stack(estimates), request.mask, state.floor or 0), True


def decide(
    state: State, request: Request, n_arms: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a position for each decision, and the probability with which it was drawn."""
    chances, estimated = probabilities(state, request, n_arms, DRAWS_OFTEN, generator)
    if estimated and not state.floor:
        allowed = n_arms if request.mask is None else request.mask.sum(0)
        chances = _floored(chances, request.mask, UNIFORM_SHARE / allowed)
    ends = chances.cumsum(0)
    point = generator.random(request.size) * ends[-1]
    if ends.shape[1] == 1:
        position = np.searchsorted(ends[:, 0], point, side="right")
        return position, chances[position, 0]
    position = (ends <= point).sum(0)
    return position, chances[position, np.arange(request.size)]


def _floored(chances: np.ndarray, mask: np.ndarray | None, floor: Any) -> np.ndarray:
    least = floor * (np.ones((len(chances), 1)) if mask is None else mask)
    return least + (1 - least.sum(0)) * chances
