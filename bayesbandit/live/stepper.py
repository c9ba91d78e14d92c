"""Thompson sampling one row at a time, on Python floats.

On ten arms a NumPy call costs more than its arithmetic. So each arm gets a posterior of its own,
of the same class but with floats for arrays, and the snapshot catches up only when it is needed.
An update changes one arm, so the others' draws stay valid and are made in blocks.
"""

from typing import Any

import jax
import numpy as np

from bayesbandit.inference.evidence import ArmPosterior
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.stream import Stream
from bayesbandit.model.rows import Rows
from bayesbandit.policies.thompson import Thompson

MAX_ARMS = 64  # beyond this, one call for all arms is faster
BLOCK = 16  # draws at a time: a call costs as much as a dozen, and an update discards them
MAX_PENDING = 2000  # rows that wait for the snapshot, which bounds their memory


def suits(now: Snapshot) -> bool:
    """Say whether a bandit is plain Thompson sampling on a few arms that are single numbers."""
    state = now.state
    return (
        type(state.policy) is Thompson
        and isinstance(state.posterior, ArmPosterior)
        and state.decay is state.floor is state.offered is None
        and len(now.arms.labels) <= MAX_ARMS
        and all(leaf.ndim == 2 for leaf in vars(state.posterior.evidence).values())
    )


class Stepper:
    """A snapshot, and the single rows that have come since. Hold the stream's lock to use it."""

    def __init__(self, now: Snapshot, stream: Stream) -> None:
        leaves, tree = jax.tree.flatten(now.state.posterior)
        self._arms = [jax.tree.unflatten(tree, own) for own in np.hstack(leaves).tolist()]
        self._settled: tuple[Snapshot, list[tuple[int, float]]] = now, []
        self._stream = stream

    def choose(self) -> int:
        """Return the index of the arm with the highest draw."""
        stream = self._stream
        if not stream.spare:
            stream.spare = [None] * len(self._arms)
        draws = [own.pop() if own else self._draw(arm) for arm, own in enumerate(stream.spare)]
        top = max(draws)
        if draws.count(top) == 1:
            return draws.index(top)
        return stream.random.argmax(np.array(draws)[:, None])[0]

    def update(self, arm: int, reward: float) -> None:
        """Learn from one checked row."""
        if len(self._settled[1]) >= MAX_PENDING:
            self.snapshot()
        own, spare = self._arms[arm], self._stream.spare
        own = own.replace(evidence=own.evidence + own.summarise(Rows(arm, reward), float))
        # Python raises an interrupt only after a call, so these happen all or not at all.
        if spare:
            spare[arm] = None
        self._arms[arm] = own
        self._settled[1].append((arm, reward))

    def snapshot(self) -> Snapshot:
        """Return the bandit as it is now."""
        now, pending = self._settled
        if pending:
            evidence: Any = now.state.posterior.evidence  # type: ignore[attr-defined]
            columns = {
                name: np.array([getattr(own.evidence, name) for own in self._arms])[:, None]
                for name in vars(evidence)
            }
            posterior = now.state.posterior.replace(evidence=evidence.replace(**columns))
            now = now._replace(
                state=now.state.replace(posterior=posterior, seen=now.state.seen + len(pending)),
                window=now.window.plus(Rows(*map(np.array, zip(*pending, strict=True)))),
                version=now.version + len(pending),
            )
            self._settled = now, []
        return now

    def _draw(self, arm: int) -> float:
        """Draw for an arm with no spare draws: just once if it has only now been updated."""
        spare, values = self._stream.spare, self._arms[arm].values(None, self._stream.scalar)
        if spare[arm] is None:
            spare[arm] = []
            return values.draw()
        block = spare[arm] = values.draw(BLOCK).tolist()
        return block.pop()
