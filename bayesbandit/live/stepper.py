"""Single steps: one decision, or one row, at the least cost for any policy.

On ten arms a NumPy call costs more than its arithmetic. So where each arm is a few numbers, it gets
a posterior of its own, of the same class but with floats for arrays. An update computes on that one
arm and logs the row; the snapshot catches up only when it is needed. The other arms' draws stay
valid, so they are made in blocks. The policy runs as ever, on a view of these arms.
"""

from collections.abc import Callable
from struct import Struct
from typing import Protocol, Self, TypeAlias, cast, overload

import numpy as np

from bayesbandit.inference.by_arm import ArmPosterior
from bayesbandit.inference.posterior import Posterior
from bayesbandit.inference.values import Values
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.stream import Stream
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.random import Random
from bayesbandit.numerics.records import cached
from bayesbandit.policies.policy import View

MAX_SCALAR_ARMS = 64  # beyond this, one NumPy call for all arms is faster
# A call costs as much as a dozen draws, and an update discards those that are left. So an arm gets
# about as many at a time as there have been steps between its rows.
MIN_BLOCK, MAX_BLOCK = 16, 128
MAX_PENDING = 2000  # rows that wait for the snapshot, which bounds their memory

SpareDraws: TypeAlias = list[list[float] | None]
"""Each arm's unused posterior draws, or None if it has had none since its update."""


class _Counted(Protocol):
    count: float


class _OneValue(Protocol):
    """`Values` of one arm, with floats for arrays."""

    mean: float

    @overload
    def draw(self) -> float: ...
    @overload
    def draw(self, n: int, /) -> np.ndarray: ...


class _OneArm(Protocol):
    """The result of `ArmPosterior.one_arm`."""

    statistics: _Counted

    def values(self, context: None, rng: Random) -> _OneValue: ...
    def plus(self, row: Rows) -> Self: ...


class _Arm(list[float]):
    """One arm's posterior and its values, as a list of its unused draws."""

    __slots__ = ("drawn", "mean", "posterior", "values")

    def __init__(self, posterior: _OneArm, rng: Random) -> None:
        self.posterior = posterior
        self.values = posterior.values(None, rng)
        self.drawn = False
        self.mean: float | None = None

    def refill(self, stepper: "Stepper") -> float:
        """Draw without spare draws: just once if the arm has only now been updated."""
        if not self.drawn:
            self.drawn = True
            return self.values.draw()
        gap = stepper.seen / (1 + self.posterior.statistics.count)
        self += self.values.draw(int(min(max(gap, MIN_BLOCK), MAX_BLOCK))).tolist()
        return self.pop()

    def find_mean(self) -> float:
        self.mean = mean = self.values.mean
        return mean


class Stepper:
    """A snapshot, and the single rows that have come since.

    One writer at a time may call `update`. Readers need no lock: an update becomes visible in one
    assignment, and they never write what a writer reads.
    """

    def __init__(self, now: Snapshot, stream: Stream, spare: SpareDraws | None = None) -> None:
        self.base, self.stream, self._spare = now, stream, spare
        self._log: list[tuple[Numeric, Numeric, _OneArm]] = []
        self._caught_up = 0, now
        posterior, state = now.posterior, now.state
        self._is_scalar = (
            state.decay is state.memory is None
            and isinstance(posterior, ArmPosterior)
            and now.arms.n_offered <= MAX_SCALAR_ARMS
            and now.features.count is None  # the log has no place for a context
            and posterior.is_scalar
            and (state.offered is None or state.policy.sees_only_candidates)
        )

    def snapshot(self) -> Snapshot:
        """Return the bandit as it is now."""
        done, now = self._caught_up
        if pending := self._log[done:]:
            arm, reward, _ = zip(*pending, strict=True)
            newest = {arm: one for arm, _, one in pending}
            posterior = now.posterior.with_rows(newest)  # type: ignore[attr-defined]
            state = now.state.replace(posterior=posterior, seen=now.state.seen + len(pending))
            rows = Rows(np.array(arm), np.array(reward)) if len(arm) > 1 else Rows(*arm, *reward)
            now = Snapshot(*now[:-3], state, now.window.plus(rows), now.version + len(pending))
            self._caught_up = done + len(pending), now
        return now

    @property
    def seen(self) -> float:
        return self.base.state.seen.item() + len(self._log)

    @property
    def spare(self) -> SpareDraws | None:
        """What a copy needs to go on with the same draws."""
        if "_view" not in vars(self):
            return self._spare
        return [list(arm) if arm.drawn else None for arm in self._view.values.arms]

    @cached
    def _view(self) -> "_StepView":
        # Of two threads that get here at once, both must end with the same view.
        view = vars(self).setdefault("_view", _StepView(self, self._spare))
        self.stream.spare = view.values.arms
        return view

    def choose(self) -> int:
        """Return the index of an arm, for a bandit without a context."""
        state = self.base.state
        if self._is_scalar:
            scores = state.scores_in(self._view)
            listed, position = scores.ravel().tolist(), int(scores.argmax())
            top = listed[position]  # or the first NaN
            if top != top or listed.count(top) > 1:
                position = self.stream.random.argmax(scores).item()
        else:
            position = state.choose(self.stream.random).item()
        return position if state.offered is None else state.offered.item(position)

    def update(self, row: Rows) -> "Stepper":
        """Learn from a checked row of Python numbers. Return the stepper that has the result."""
        position = self._view.positions.get(row.arm) if self._is_scalar else None
        if position is None:
            now = self.snapshot()
            state = now.state.update_one(row, self.stream.fold_in(now.version + 1))
            return Stepper(now.updated(state, row), self.stream)
        if len(self._log) >= MAX_PENDING:
            return Stepper(self.snapshot(), self.stream, self.spare).update(row)
        arms = self._view.values.arms
        arm = _Arm(arms[position].posterior.plus(row), self.stream.scalar)
        entry = row.arm, row.reward, arm.posterior
        # Python raises an interrupt only after a call, so these two happen both or not at all.
        arms[position] = arm
        self._log.append(entry)
        return self


class _StepView(View):
    """A view that follows a stepper from row to row."""

    context = mask = memory = None
    values: "_StepValues"

    def __init__(self, stepper: Stepper, spare: SpareDraws | None) -> None:
        now, stream = stepper.base, stepper.stream
        self.stepper, self.rng, self.candidates = stepper, stream.random, now.state.offered
        offered = now.arms.offered.tolist()
        self.positions = {arm: i for i, arm in enumerate(offered)}
        table = cast(ArmPosterior, now.posterior)
        arms = [_Arm(cast(_OneArm, table.one_arm(i)), stream.scalar) for i in offered]
        for arm, draws in zip(arms, spare or (), strict=False):
            arm.drawn = draws is not None
            arm += draws or []
        self.values = _StepValues(self, arms)

    @property
    def posterior(self) -> Posterior:  # type: ignore[override]
        return self.stepper.snapshot().posterior

    @property
    def t(self) -> Array:  # type: ignore[override]
        return np.array([self.stepper.seen + 1])

    @property
    def count(self) -> np.ndarray:
        return np.array([arm.posterior.statistics.count for arm in self.values.arms])[:, None]


class _StepValues(Values):
    """Gives draws and means arm by arm, and leaves the rest to the values of the whole table."""

    def __init__(self, view: _StepView, arms: list[_Arm]) -> None:
        self.view, self.arms, self.rng, self._shape = view, arms, view.rng, (len(arms), 1)
        # This is the quickest way from floats to an array.
        self._pack: Callable[..., None] = Struct(f"{len(arms)}d").pack_into
        self._whole: tuple[int, Values | None] = -1, None

    def draw(self, *shape: int) -> Array:
        if shape:
            return self.whole.draw(*shape)
        try:
            draws = [arm.pop() if arm else arm.refill(self.view.stepper) for arm in self.arms]
        except IndexError:  # another thread took the last one
            return self.draw()
        self._pack(column := np.empty(self._shape), 0, *draws)
        return column

    @property
    def mean(self) -> Array:
        means = [arm.find_mean() if arm.mean is None else arm.mean for arm in self.arms]
        self._pack(column := np.empty(self._shape), 0, *means)
        return column

    @property
    def whole(self) -> Values:
        now, (version, values) = self.view.stepper.snapshot(), self._whole
        if values is None or version != now.version:
            values = now.posterior.values(None, self.rng, self.view.candidates)
            self._whole = now.version, values
        return values

    @property
    def sample(self) -> Array:
        return self.whole.sample

    @property
    def sd(self) -> Array:
        return self.whole.sd

    def quantile(self, q: Numeric) -> Array:
        return self.whole.quantile(q)

    def cdf(self, x: Array) -> Array:
        return self.whole.cdf(x)

    def excess(self, x: Array) -> tuple[Array, Array]:
        return self.whole.excess(x)
