"""Iterating to convergence on NumPy or JAX arrays."""

from collections.abc import Callable

import jax
import numpy as np

from bayesbandit.numerics.arrays import Array, T, namespace


def converge(step: Callable[[T], tuple[T, Array]], start: T, limit: int) -> T:
    """Apply `step` to a tree of equally shaped arrays until every element has converged.

    `step` returns the next tree and where it has converged. A converged element stays as it is, so
    its result does not depend on the others. There are at most `limit` steps.
    """
    first = jax.tree.leaves(start)[0]
    xp = namespace(first)

    def unfinished(carry: tuple[T, Array, int]) -> Array | np.bool_:
        return (carry[2] < limit) & ~carry[1].all()

    def advance(carry: tuple[T, Array, int]) -> tuple[T, Array, int]:
        old, done, taken = carry
        new, converged = step(old)
        return (
            jax.tree.map(lambda x, y: xp.where(done, x, y), old, new),
            done | converged,
            taken + 1,
        )

    carry = (start, xp.zeros(first.shape, bool), 0)
    if xp is not np:
        return jax.lax.while_loop(unfinished, advance, carry)[0]
    while unfinished(carry):
        carry = advance(carry)
    return carry[0]
