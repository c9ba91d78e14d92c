"""A live posterior in its other forms: for diagnostics, for compiled code, and for a file."""

from dataclasses import replace
from typing import TYPE_CHECKING

import jax
import numpy as np

from bayesbandit.inference.fit import Fit
from bayesbandit.inference.particles.draws import Particles, WeightedDraws, systematic, weigh
from bayesbandit.inference.particles.lanes import LaneParticles
from bayesbandit.inference.particles.readings import Readings, Where
from bayesbandit.inference.particles.scouts import DRAWS_PER_SCOUT
from bayesbandit.inference.statistics import Saved, section, within
from bayesbandit.numerics.arrays import Numeric
from bayesbandit.numerics.random import Random

if TYPE_CHECKING:
    from bayesbandit.inference.particles.posterior import ParticlePosterior


def as_fit(posterior: "ParticlePosterior", weight_ess: np.ndarray, rng: Random) -> Fit:
    """Return equally weighted draws. Chains must have been run on all rows so far."""
    model, route, n = posterior.model, posterior.route, posterior.n

    def evenly(weighted: WeightedDraws, where: Where) -> np.ndarray:
        group = where.shape if isinstance(where, np.ndarray) else ()
        index = np.broadcast_to(systematic(weighted.weights, 0.5, n), (*group, n))
        if route.chains is not None and not group:
            return index
        # Resampling leaves copies of a draw side by side, and untried arms share their draws.
        shuffle = np.argsort(rng.uniform(*index.shape)[..., 0])
        return np.take_along_axis(index, shuffle, -1)

    def in_order(weighted: WeightedDraws, where: Where) -> np.ndarray:
        return np.broadcast_to(np.arange(n), (*getattr(where, "shape", ()), n))

    drawn = Readings(posterior).latents_at(np.arange(model.n_arms), evenly, rng, n)
    fit = Fit({name: np.asarray(x) for name, x in drawn.items()}, route.chains, {}, weight_ess)
    each = [posterior.draws_of(block).particles for block in range(model.n_blocks)]
    info = {name: np.array([x.info[name] for x in each]) for name in each[0].info}
    if "log_ratio" in info:
        guide = Readings(posterior).latents_at(np.arange(model.n_arms), in_order, rng, n)
        fit = replace(fit, guide=dict(guide), log_ratio=info["log_ratio"])  # type: ignore[arg-type]
    return route.described(fit, [x.unconstrained for x in each], info)


def as_lanes(posterior: "ParticlePosterior") -> LaneParticles:
    """Give every block its own few draws, in one lane."""
    model, readings = posterior.model, Readings(posterior)
    n, blocks = posterior.route.size(posterior.space.dimension, live=False), range(model.n_blocks)

    def thinned(block: int) -> WeightedDraws:
        """Keep `n` equally weighted draws, spread evenly over the first arm's values."""
        draws = posterior.draws_of(block)
        vectors = draws.particles.unconstrained
        values = vectors[0] if model.n_features else readings.table(np.array([block]), None)[0, 0]
        order = np.argsort(values)
        index = order[systematic(draws.weights[order], 0.5, n)]
        far = np.arange(n // DRAWS_PER_SCOUT)
        index = np.concatenate([index, posterior.n + far])
        few = draws.particles.replace(points=draws.particles.points[:, index], info={})
        even = WeightedDraws.even(few, draws.log_likelihood[index], draws.scout_log_weights[far])
        return even.replace(decay_since_fit=np.zeros(()))

    priors, stride = [x.particles.unconstrained for x in posterior.priors], posterior.n // n
    prior_draws = np.stack([x[:, ::stride][:, :n] for x in priors])
    return LaneParticles(
        model=model,
        store=posterior.store.compilable(),
        draws=jax.tree.map(lambda *each: np.stack(each)[None], *map(thinned, blocks)),
        features=None,
        table=None,
        prior_draws=prior_draws[posterior.prior_of],
        noise=np.vstack([readings.noise(model.arms_of(block)) for block in blocks]),
        exchangeable_arms=model.exchangeable_arms,
        rows_since_renewal=np.array([posterior.rows_since_renewal]),
        route=posterior.route,
        space=posterior.space,
        faults=np.zeros(1, bool),
    )


def saved_draws(posterior: "ParticlePosterior") -> dict[str, np.ndarray]:
    """Name the draws of the blocks that have had rows. Each array has a first axis of those."""

    def named(draws: WeightedDraws) -> dict[str, Numeric]:
        particles = draws.particles
        return {
            "log_likelihood": draws.log_likelihood,
            "baseline": particles.baseline,
            "decay_since_fit": draws.decay_since_fit,
            "fits": particles.number,
            **within("draws", posterior.space.split(particles.points)),
            **within("tuning", particles.tuning),
            **within("info", particles.info),
        }

    each = list(map(named, posterior.fitted.values()))
    arrays = {name: np.array([one[name] for one in each]) for name in (each[0] if each else ())}
    return arrays | {"blocks": np.array(list(posterior.fitted), int)}


def restored_draws(prior: "ParticlePosterior", arrays: Saved) -> dict[int, WeightedDraws]:
    """Undo `saved_draws`."""
    like, fitted = prior.priors[0].particles, {}
    parts = [section(arrays, name) for name in ("draws", "tuning", "info")]
    for i, block in enumerate(arrays["blocks"].tolist()):
        sites, tuning, info = ({k: x[i] for k, x in part.items()} for part in parts)
        points, baseline = prior.space.join(sites), arrays["baseline"][i]
        if points.shape != like.points.shape:
            raise ValueError(
                "The saved draws do not fit this route. Pass the same inference= as before."
            )
        number = arrays["fits"][i]
        particles = Particles(points, baseline, number, like.tuning | tuning, like.info | info)
        log_likelihood, decay = arrays["log_likelihood"][i], arrays["decay_since_fit"][i]
        cumulative, _ = weigh(log_likelihood - baseline)
        fitted[block] = WeightedDraws(particles, log_likelihood, cumulative, decay)
    return fitted
