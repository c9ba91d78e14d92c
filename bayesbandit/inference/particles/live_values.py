"""The values of a live posterior's weighted draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesbandit.inference.particles.readings import Readings
from bayesbandit.inference.particles.values import Statistic, WeightedValues, ranked
from bayesbandit.numerics.arrays import Array, Numeric
from bayesbandit.numerics.records import cached

if TYPE_CHECKING:
    from bayesbandit.inference.particles.posterior import ParticlePosterior

AT_ONCE = 2**22  # numbers that a call works on at a time: 32 MB


@dataclass(eq=False)
class ParticleValues(WeightedValues):
    """The values of `arms`. The work follows those that have data or differ, not their number."""

    readings: Readings
    context: Array | None
    arms: Array

    @property
    def posterior(self) -> "ParticlePosterior":
        return self.readings.posterior

    @property
    def _has_own_rows(self) -> bool:
        """Whether each block has one row of values, which lasts from fit to fit."""
        return self.context is None and self.posterior.model.independent

    def draw(self, *shape: int) -> Array:
        readings, rng, draws = self.readings, self.rng, math.prod(shape)
        if self._has_own_rows:
            values = rng.uniform(len(self.arms), draws)
            for weighted, where in readings.groups(self.arms):
                row = readings.own_values(weighted.particles, self.arms, where)
                values[where] = row[weighted.cumulative.searchsorted(values[where])]
        else:
            model = self.posterior.model.select(self.arms)
            latents = self.posterior.latents(rng, draws, self.arms)
            values = ranked(model.values_of_draws(latents, self.context, draws))
        return values.swapaxes(0, 1).reshape(*shape, -1, rng.lanes)

    @cached
    def _distinct(self) -> tuple[Array, np.ndarray | slice]:
        """The arms whose values are computed, and where each of `arms` is among them."""
        untried = self.posterior.count[self.arms, 0] == 0
        if np.count_nonzero(untried) < 2:
            return self.arms, slice(None)
        alike = self.posterior.model.exchangeable_arms[self.arms]
        classes = np.where(untried, -1 - alike, self.arms)
        _, first, inverse = np.unique(classes, return_index=True, return_inverse=True)
        return self.arms[first], inverse

    @cached
    def _tables(self) -> dict[tuple[bytes, int], tuple[Array, Array]]:
        """The last values and weights that were computed, since a policy may ask several things."""
        return {}

    def summarise(self, statistic: Statistic, *inputs: Numeric) -> np.ndarray:
        if inputs or not self._has_own_rows:
            return self._in_pieces(statistic, inputs)
        result = np.empty((len(self.arms), 1))
        for weighted, where in self.readings.groups(self.arms):
            if statistic not in weighted.summaries:
                row = self.readings.own_values(weighted.particles, self.arms, where)
                with np.errstate(invalid="ignore", over="ignore"):
                    weighted.summaries[statistic] = statistic(row, weighted.weights).item()
            result[where] = weighted.summaries[statistic]
        return result

    def _in_pieces(self, statistic: Statistic, inputs: Sequence[Numeric]) -> np.ndarray:
        arrays, (arms, inverse) = [np.atleast_2d(x) for x in inputs], self._distinct
        if any(len(x) > 1 for x in arrays):
            arms, inverse = arms[inverse], slice(None)
        context = np.empty((0, 1)) if self.context is None else self.context
        lanes = max(x.shape[1] for x in (context, *arrays))
        room = max(AT_ONCE // self.posterior.n, 1)
        tall, wide = min(len(arms), room), max(room // len(arms), 1)
        result = np.empty((len(arms), lanes))

        def cut(x: Array, down: slice, across: slice) -> Array:
            return x[down if len(x) > 1 else slice(None), across if x.shape[1] > 1 else slice(None)]

        for i in range(0, len(arms), tall):
            for j in range(0, lanes, wide):
                down, across = slice(i, i + tall), slice(j, j + wide)
                key = arms[down].tobytes(), j * (context.shape[1] > 1)
                if key not in self._tables:
                    some = None if self.context is None else cut(context, slice(None), across)
                    self._tables.clear()
                    table = self.readings.table(arms[down], some)
                    self._tables[key] = table, self.readings.weights(arms[down])
                pieces = (cut(x, down, across)[..., None] for x in arrays)
                with np.errstate(invalid="ignore", over="ignore"):
                    result[down, across] = statistic(*self._tables[key], *pieces)
        return result[inverse]
