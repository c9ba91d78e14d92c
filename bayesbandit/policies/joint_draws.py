"""Joint draws of the values, standardised, and which arm is best in each."""

from bayesbandit.numerics.arrays import Array
from bayesbandit.policies.policy import View

MAX_VALUE = 1e30
"""Stands in for an infinite draw; differences and sums of such values still fit float32."""
TINY = 1e-30
"""Keeps a divisor above 0, with a quotient that still fits float32."""


def draws_and_wins(view: View, draws: int) -> tuple[Array, Array]:
    """Return joint draws (draws, arms, lanes), and each arm's share of winning each of them.

    A lane's draws are shifted and scaled to lie from 0 to 1, so that their squares are safe. A
    masked arm is always 0, and never wins.
    """
    xp = view.xp
    allowed = True if view.mask is None else view.mask
    sample = xp.clip(view.values.draw(draws), -MAX_VALUE, MAX_VALUE)
    best = xp.where(allowed, sample, -MAX_VALUE).max(1, keepdims=True)
    wins = ((sample == best) & allowed).astype(sample.dtype)
    low = xp.where(allowed, sample, MAX_VALUE).min((0, 1))
    scaled = xp.where(allowed, sample - low, 0) / xp.maximum(best.max(0) - low, TINY)
    return scaled, wins / wins.sum(1, keepdims=True)
