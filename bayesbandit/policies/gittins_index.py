"""Gittins indices of Bernoulli and Gaussian arms, by backward induction in float64."""

import math

import numpy as np
from numpy.typing import ArrayLike

from bayesbandit.numerics.iteration import converge
from bayesbandit.numerics.settings import in_range
from bayesbandit.policies.settings import positive

MAX_DISCOUNT = 0.999
"""The work grows as (1 - discount) ** -1.5, so a policy's table is already slow here."""
DEPTH = 7
"""Look ahead this many times 1 / (1 - discount) steps; the rest moves the bonus by under 0.1%."""
BELOW, ABOVE = 0.5, 1.5
"""In units of sqrt(steps): an arm this far behind is left, and this far ahead hardly ever."""
GRID, KERNEL = 16, 5
"""For a Gaussian arm: grid points per sd of one step's change in the mean, and sds of it kept."""
TOLERANCE = 1e-3
"""Policy iteration is Newton's method, so a step of this share of the bonus leaves far less."""
MAX_STEPS = 30
"""A guard only: policy iteration takes a few steps."""


def gittins_index(
    discount: float,
    a: ArrayLike | None = None,
    b: ArrayLike | None = None,
    *,
    mean: ArrayLike = 0.0,
    sd: ArrayLike | None = None,
    sigma: ArrayLike = 1.0,
) -> np.ndarray:
    """Return the sure reward per step that is worth as much as an arm that one may leave for it.

    The index is the highest E[Σ discount^t reward] / E[Σ discount^t] over all rules for stopping.
    Give `a` and `b`, or `sd`. Array arguments are broadcast together.

    Parameters
    ----------
    discount
        What a reward one step later is worth: above 0, and at most 0.999.
    a, b
        A Bernoulli arm whose rate has the posterior Beta(a, b).
    mean, sd, sigma
        A Gaussian arm whose mean has the posterior N(mean, sd), and whose noise has the sd sigma.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> bb.gittins_index(0.9, a=[1, 2], b=1).round(4).tolist()
    [0.7029, 0.8001]
    >>> round(float(bb.gittins_index(0.9, sd=1)), 2)
    0.75
    """
    discount = checked_discount(discount)
    if a is not None and b is not None and sd is None:
        first, second = _positive_arrays(a=a, b=b)
        return first / (first + second) + beta_bonus(discount, first, second)
    if a is None and b is None and sd is not None:
        spread, noise = _positive_arrays(sd=sd, sigma=sigma)
        return np.asarray(mean) + spread * gaussian_bonus(discount, (noise / spread) ** 2)
    raise ValueError("Give a and b for a Bernoulli arm, or sd for a Gaussian arm.")


def checked_discount(discount: object) -> float:
    """Return the discount as a float, or raise."""
    return positive("discount", in_range("discount", discount, high=MAX_DISCOUNT))


def beta_bonus(
    discount: float, a: np.ndarray, b: np.ndarray, steps: int | None = None
) -> np.ndarray:
    """Return the index less the mean, by policy iteration on the rule for stopping."""
    shape, a, n = a.shape, a.ravel(), (a + b).ravel()
    spans = _discounted_steps(discount, steps)
    # Only a band of success counts about the sure rate matters: an arm is left below it, and kept
    # for ever above it. Its width is that of a random walk over the span.
    below, above = (math.ceil(width * spans[0] ** 0.5) + 2 for width in (BELOW, ABOVE))
    band = np.arange(-below, above + 1)[:, None]

    def improve(bonus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rate = a / n + bonus
        continuation = None
        for depth, span in reversed(list(enumerate(spans))):
            centre = np.floor(rate * depth)
            lead = (band + (centre - rate * depth - bonus * n)) / (n + depth)
            if continuation is None:
                inner = span * np.stack([lead, np.ones_like(lead)])[:, 1:-1]
            else:
                moved = np.where(
                    np.floor(rate * (depth + 1)) > centre, continuation[:, :-1], continuation[:, 1:]
                )
                success = np.clip(rate + lead[1:-1], 0, 1)
                inner = discount * (moved[:, :-1] + success * (moved[:, 1:] - moved[:, :-1]))
                inner[0] += lead[1:-1]
                inner[1] += 1
            # The discounted lead over the sure rate, and the discounted time, until stopping.
            continuation = np.zeros((2, *lead.shape))
            continuation[:, 1:-1] = inner * (inner[0] > 0)
            continuation[0, -1], continuation[1, -1] = span * lead[-1], span
        change = inner[0, below - 1] / inner[1, below - 1]
        return bonus + change, np.abs(change) <= TOLERANCE * bonus

    return converge(improve, np.zeros_like(n), MAX_STEPS).reshape(shape)


def gaussian_bonus(discount: float, n: np.ndarray, steps: int | None = None) -> np.ndarray:
    """Return the index less the mean, in posterior sds, of arms known as well as by `n` rewards."""
    spans = _discounted_steps(discount, steps)
    reach = math.ceil(GRID * (ABOVE * spans[0] ** 0.5 + 2 * KERNEL))
    grid = np.arange(-reach, reach + 1) / GRID
    # Linear interpolation adds a variance of 1/6 of a squared spacing, so the kernel leaves it out.
    kernel = np.exp(-(np.arange(-GRID * KERNEL, GRID * KERNEL + 1) ** 2) / (GRID**2 - 1 / 6) / 2)
    kernel /= kernel.sum()
    inside = grid[GRID * KERNEL : -GRID * KERNEL]

    def solve(prior_count: float) -> float:
        # With a sure reward of 0, the index is how far below 0 the mean may be for going on to pay.
        means = value = np.zeros(1)
        for depth, span in reversed(list(enumerate(spans[1:]))):
            move = 1 / math.sqrt((prior_count + depth) * (prior_count + depth + 1))
            continuation = np.maximum(
                np.interp(move * grid, means, value, 0, 0), span * move * grid
            )
            means = move * inside
            value = means + discount * np.convolve(np.maximum(continuation, 0), kernel, "valid")
        return -np.interp(0, value, means) * math.sqrt(prior_count)

    return np.vectorize(solve, otypes=[float])(n)


def _discounted_steps(discount: float, steps: int | None) -> list[float]:
    """Return the discounted number of steps left, at each depth that is looked at."""
    if steps is None:
        return [1 / (1 - discount)] * math.ceil(DEPTH / (1 - discount))
    return np.cumsum(discount ** np.arange(steps, dtype=float))[::-1].tolist()


def _positive_arrays(**named: ArrayLike) -> tuple[np.ndarray, ...]:
    for name, values in named.items():
        for value in np.ravel(values).tolist():
            positive(name, value)
    return np.broadcast_arrays(*(np.asarray(values, float) for values in named.values()))
