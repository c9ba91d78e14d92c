"""When a simulated bandit gets to learn from a reward."""

from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from jax import lax

from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.records import Record, static
from bayesbandit.state import State


class Feedback(Record):
    """A reward arrives `delay` steps late; after every `batch` steps, those that have are learned.

    Attributes
    ----------
    size
        Room for the rows that wait, at least `batch` + `delay`. With 1, none ever does.
    waiting
        Their arms, rewards and any contexts, each (size, ..., lanes), in a ring buffer.
    """

    batch: jax.Array | int
    delay: jax.Array | int
    size: int = static()
    waiting: tuple[jax.Array, ...] = ()

    @classmethod
    def of(cls, batch: int, delay: int, steps: int) -> Self:
        if max(batch, delay + 1) >= steps > 1:  # no reward comes in time, so none needs room
            return cls(1, steps, 2)
        # Powers of 2 let a sweep over delays share a few compilations.
        return cls(batch, delay, 1 << (min(batch + delay, steps) - 1).bit_length())

    def start(self, row: Rows) -> Self:
        """Make room for rows like this one."""
        if self.size == 1:
            return self
        return self.replace(
            waiting=tuple(jnp.zeros((self.size, *x.shape), x.dtype) for x in _columns(row))
        )

    def deliver(
        self, state: State, row: Rows, step: Array, learn: Callable[[State, Rows, Array], State]
    ) -> tuple[Self, State]:
        """Take the `row` of this `step`, and `learn` from each row that is due, with its step."""
        if self.size == 1:
            return self, learn(state, row, step)
        pairs = zip(self.waiting, _columns(row), strict=True)
        waiting = tuple(ring.at[step % self.size].set(x) for ring, x in pairs)
        end = step + 1 - self.delay
        begin = jnp.where((step + 1) % self.batch == 0, jnp.maximum(end - self.batch, 0), end)

        def learn_one(due: Array, state: State) -> State:
            return learn(state, Rows(*(ring[due % self.size] for ring in waiting)), due)

        return self.replace(waiting=waiting), lax.fori_loop(begin, end, learn_one, state)


def _columns(row: Rows) -> list[Array]:
    return [x for x in (row.arm, row.reward, row.context) if x is not None]
