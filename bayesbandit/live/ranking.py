"""Lists of arms, filled slot by slot."""

from dataclasses import replace
from itertools import accumulate

import numpy as np

from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.live.deciding import Request
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom, defined
from bayesbandit.state import State


def rank(
    state: State[LivePosterior], request: Request, k: int, generator: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return positions among the candidates (slots, decisions), and each list's length."""
    n_arms = len(request.arms(state))
    k = min(k, n_arms)
    allowed = np.full(request.size, n_arms) if request.mask is None else request.mask.sum(0)
    if not (k and request.size):
        return np.zeros((k, request.size), np.intp), allowed
    if request.mask is not None:  # a policy needs some arm, even where none will be shown
        request = replace(request, mask=request.mask | (allowed == 0))
    lists = [_lists(state, k, *part) for part in request.parts(state, generator)]
    return np.hstack(lists), np.minimum(allowed, k)


def _lists(
    state: State[LivePosterior],
    k: int,
    rng: NumpyRandom,
    context: np.ndarray | None,
    mask: np.ndarray | None,
    candidates: np.ndarray | None,
) -> np.ndarray:
    view, rows = state.view(rng, context, mask, candidates)

    def order(scores: Array) -> np.ndarray:
        scores = view.allowed(scores)
        scores = defined(scores if rows is None else scores[rows])
        return np.lexsort(np.broadcast_arrays(rng.uniform(len(scores)), -scores), axis=0)[:k]

    chances, scores = zip(*state.policy.mixture(view), strict=True)
    if state.floor is None and len(scores) == 1:
        return order(scores[0])
    orders, point = list(map(order, scores)), rng.uniform(k)
    source = sum((point > end for end in accumulate(chances[:-1])), np.zeros(point.shape, np.intp))
    if state.floor is not None:
        allowed = len(view.count) if view.mask is None else view.mask.sum(0)
        left = allowed - np.arange(k)[:, None]
        source = np.where(rng.uniform(k) < state.floor * left, len(orders), source)
        orders.append(order(np.zeros(view.count.shape)))
    return _interleaved(np.stack(orders), source)


def _interleaved(orders: np.ndarray, source: np.ndarray) -> np.ndarray:
    """Give each slot the first arm of its `source` among `orders` that no earlier slot has."""
    lists, lane = np.empty_like(source), np.arange(source.shape[1])
    taken = np.zeros((orders.max() + 1, len(lane)), bool)
    depth = np.zeros((len(orders), len(lane)), np.intp)
    for slot, chosen in enumerate(source):
        while (used := taken[arm := orders[chosen, depth[chosen, lane], lane], lane]).any():
            depth[chosen, lane] += used
        lists[slot], taken[arm, lane] = arm, True
    return lists
