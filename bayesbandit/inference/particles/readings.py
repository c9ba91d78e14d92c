"""What a live posterior's draws say of its arms: latents, features and values, in NumPy.

A set of particles serves until the next fit, so what is computed from it is cached.
"""

import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, TypeAlias

import jax
import numpy as np

from bayesbandit.inference.particles import ties
from bayesbandit.inference.particles.draws import Particles, WeightedDraws
from bayesbandit.inference.particles.values import ranked
from bayesbandit.model.model import Latents
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom, Random

if TYPE_CHECKING:
    from bayesbandit.inference.particles.posterior import ParticlePosterior

Where: TypeAlias = np.ndarray | int | slice
"""Positions among some arms."""


@dataclass
class Readings:
    posterior: "ParticlePosterior"

    def groups(self, arms: Array) -> Iterator[tuple[WeightedDraws, Where]]:
        """Give the draws that some arms have, each with the positions of its arms."""
        posterior = self.posterior
        if not posterior.model.independent:
            yield posterior.draws_of(0), slice(None)
            return
        fitted, untried = posterior.fitted, []
        for position, arm in enumerate(arms.tolist()):
            if arm in fitted:
                yield fitted[arm], position
            else:
                untried.append(position)
        if untried:
            which = posterior.prior_of[arms[untried]]
            order = np.array(untried)[np.argsort(which, kind="stable")]
            for positions in np.split(order, np.flatnonzero(np.diff(np.sort(which))) + 1):
                yield posterior.draws_of(arms.item(positions[0])), positions

    def weights(self, arms: Array) -> np.ndarray:
        """Return the weights of some arms' draws: (arms or 1, 1, n)."""
        blocks = self.posterior.model.blocks_of(arms).tolist()
        return np.array([self.posterior.draws_of(block).weights for block in blocks])[:, None]

    def _all_latents(self, particles: Particles, arm: int) -> Latents:
        """Return the latents of the block that has `arm`, at all its points."""

        def compute() -> Latents:
            posterior, model = self.posterior, self.posterior.model
            table, _ = posterior.table_of(int(model.block_of(arm)), np.array([arm]))
            return model.select(table).constrained(posterior.space.split(particles.points))

        return particles.once("latents", compute)

    def _at_points(self, particles: Particles, arms: Array) -> Latents:
        """Return the latents of some arms of one block, at all its points."""
        model, latents = self.posterior.model, self._all_latents(particles, arms.item(0))
        return latents if model.independent else model.take(latents, arms)

    def _latents(self, particles: Particles, arms: Array) -> Latents:
        """Return the same at its draws alone."""
        n = particles.n
        return {name: x[..., :n] for name, x in self._at_points(particles, arms).items()}

    def _key(self, kind: str, arm: int) -> tuple[str, bytes | int]:
        """Name what an arm computes from its block's draws. Exchangeable arms get the same name."""
        own = self.posterior.space.arms
        return kind, self.posterior.model.key_of(arm) if own == 0 else 0 if own == 1 else arm

    def features(self, block: int, arms: Sequence[int] | np.ndarray) -> Array:
        """Return the store's features (arms, features, points) of some arms of one block."""
        posterior = self.posterior
        particles = posterior.draws_of(block).particles

        def compute(new: list[int]) -> np.ndarray:
            some = np.asarray(arms)[new]
            model = posterior.model.select(some)
            with np.errstate(all="ignore"):
                found = posterior.summed.features(model, self._at_points(particles, some))
            shape = len(some), len(particles.baseline)
            return np.stack([np.broadcast_to(x, shape) for x in found], 1)

        found = particles.once_each([self._key("features", arm) for arm in arms], compute)
        return found[0][None] if len(found) == 1 else np.stack(found)

    def noise(self, arms: Array) -> np.ndarray:
        """Return `ties.noise_of` some arms of one block."""
        model = self.posterior.model
        particles = self.posterior.prior_draws(int(model.block_of(arms.item(0)))).particles

        def compute(new: list[int]) -> np.ndarray:
            return ties.noise_of(model.select(arms[new]), self._latents(particles, arms[new]))

        keys = [self._key("noise", arm) for arm in arms.tolist()]
        return np.array(particles.once_each(keys, compute))

    def _with_collapsed(self, latents: Latents, arms: Array) -> Latents:
        """Add one draw of a collapsed site for each particle, always the same for the same rows."""
        posterior = self.posterior
        if (collapsed := posterior.space.collapsed) is None:
            return latents
        if not collapsed.site.own:
            arms = np.arange(posterior.model.n_arms)
        statistics = posterior.summed.statistics
        held = np.hstack(jax.tree.leaves(statistics.each(lambda x: x[arms])))
        pairs = zip(arms.tolist(), held, strict=True)
        keys = [(self._key("collapsed", arm), row.tobytes()) for arm, row in pairs]

        def draw(position: int) -> Array:
            arm = arms.item(position)
            seed = [*posterior.seed, zlib.crc32(repr(keys[position]).encode())]
            rng = NumpyRandom(np.random.default_rng(seed))
            features = self.features(0, [arm])[..., : posterior.n].swapaxes(0, 1)
            own = statistics.each(lambda x: x[[arm]])
            return collapsed.draw(features, own, rng, posterior.n)[0]

        found = posterior.draws_of(0).particles.once_each(keys, lambda new: map(draw, new))
        return {**latents, collapsed.name: np.array(found)}

    def _values(self, particles: Particles, arms: Array, context: Array | None) -> Array:
        latents = self._with_collapsed(self._latents(particles, arms), arms)
        return ranked(self.posterior.model.select(arms).values_of_pairs(latents, context))

    def own_values(self, particles: Particles, arms: Array, where: Where) -> Array:
        """Return the values (n,) of a group of independent arms that have no context."""
        found = particles.memo.get("values")
        if found is not None:
            return found
        first = np.atleast_1d(arms[where])[:1]
        return particles.once("values", lambda: self._values(particles, first, None)[0, 0])

    def table(self, arms: Array, context: Array | None) -> Array:
        """Return the values (arms, lanes or 1, n) at every draw and `context` (features, lanes)."""
        posterior = self.posterior
        if not posterior.model.independent:
            particles = posterior.draws_of(0).particles
            if context is not None or posterior.space.collapsed is not None:
                return self._values(particles, arms, context)
            keys = [self._key("values", arm) for arm in arms.tolist()]
            rows = particles.once_each(keys, lambda new: self._values(particles, arms[new], None))
            return np.array(rows)
        table = np.empty((len(arms), 1 if context is None else context.shape[1], posterior.n))
        for draws, where in self.groups(arms):
            if context is None:
                table[where] = self.own_values(draws.particles, arms, where)
            else:
                first = np.atleast_1d(arms[where])[:1]
                table[where] = self._values(draws.particles, first, context)
        return table

    def latents_at(
        self,
        arms: Array,
        choose: Callable[[WeightedDraws, Where], Array],
        rng: Random,
        draws: int,
    ) -> dict[str, Array]:
        """Return the latents of some arms, at the draws that `choose` gives for each group."""
        posterior = self.posterior
        model, collapsed = posterior.model, posterior.space.collapsed
        if model.independent:
            return self._own_latents_at(arms, choose, draws * rng.lanes)
        weighted = posterior.draws_of(0)
        index, sites = choose(weighted, 0), model.structure.sites
        found: dict[str, Array] = {}
        for name, x in self._all_latents(weighted.particles, arms.item(0)).items():
            if sites[name].own:
                found[name] = x[arms[:, None], ..., index].transpose(0, *range(2, x.ndim), 1)
            else:
                found[name] = x[..., index]
        if collapsed is not None:
            some = arms if collapsed.site.own else np.arange(model.n_arms)
            statistics = posterior.summed.statistics.each(lambda x: x[some])
            features = collapsed.features(model.select(some), found)
            found[collapsed.name] = collapsed.draw(features, statistics, rng, draws)
        return found

    def _own_latents_at(
        self, arms: Array, choose: Callable[[WeightedDraws, Where], Array], size: int
    ) -> dict[str, Array]:
        structure = self.posterior.model.structure
        shapes = {name: structure.sites[name].shape for name in structure.priors}
        ends = list(accumulate(map(math.prod, shapes.values())))
        flat = np.empty((len(arms), size, ends[-1]))

        def by_draw(particles: Particles, where: Where) -> np.ndarray:
            latents = self._all_latents(particles, np.atleast_1d(arms[where])[0])
            return np.hstack([latents[k].reshape(-1, len(particles.baseline)).T for k in shapes])

        for weighted, where in self.groups(arms):
            particles = weighted.particles
            rows = particles.once("by draw", partial(by_draw, particles, where))
            flat[where] = rows[choose(weighted, where)]
        parts = zip(shapes.items(), [0, *ends], ends, strict=False)
        return {
            k: flat[..., start:end].swapaxes(1, 2).reshape(len(arms), *shape, size)
            for (k, shape), start, end in parts
        }
