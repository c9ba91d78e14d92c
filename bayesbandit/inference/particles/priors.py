"""The prior draws of a live posterior, and the room that draws may take."""

from typing import TYPE_CHECKING

import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.inference.particles import fitting
from bayesbandit.inference.particles.draws import WeightedDraws
from bayesbandit.inference.particles.target import Target
from bayesbandit.inference.particles.ties import Ties
from bayesbandit.numerics.arrays import put
from bayesbandit.numerics.compiling import call_on_host
from bayesbandit.numerics.random import Random

if TYPE_CHECKING:
    from bayesbandit.inference.particles.posterior import ParticlePosterior

MAX_NUMBERS = 2**29  # in the draws of all blocks: 4 GB
NUMBERS_BESIDE = 8  # for each draw, beside its latents in both spaces: weights, features and value


def check_room(posterior: "ParticlePosterior", blocks: int) -> None:
    """Raise if so many sets of draws would not fit in memory."""
    n, model = posterior.n, posterior.model
    each = (2 * posterior.space.dimension + NUMBERS_BESIDE) * n
    if min(blocks, model.n_blocks) * each > MAX_NUMBERS:
        arms = f"{MAX_NUMBERS // each:,} arms that have rows or priors of their own"
        raise ValueError(
            f"With {n:,} draws, the route {posterior.route.route!r} has room for "
            f"{arms if model.n_blocks > 1 else f'{MAX_NUMBERS // (2 * n):,} latents'}. Use fewer "
            "draws, a conjugate model, or a hierarchy whose arms are conjugate given its shared "
            "latents."
        )


def draw_prior(posterior: "ParticlePosterior", block: int) -> WeightedDraws:
    """Draw from one block's prior. The draws follow from the seed and the number of renewals."""
    model, route, space = posterior.model, posterior.route, posterior.space
    table, real = (x[: max(space.arms, 1)] for x in posterior.table_of(block, np.zeros(1, int)))
    ties = Ties(model.structure, lambda: np.zeros((1, 2)))
    empty = posterior.store.emptied(1).data(0 * table, real, 0, ties)
    target = Target(model.select(table), real, empty, space)
    key = posterior.seed + np.array([posterior.renewals, 0], np.uint32)
    particles, log_weights = call_on_host(fitting.first, route, posterior.n, target, key)
    sampled = log_weights.max() > -np.inf
    if sampled and not fitting.samples_directly(model):
        particles, sampled = call_on_host(
            fitting.settle, route, target, particles, log_weights, key
        )
    if not sampled:
        raise ModelError(
            "The prior could not be sampled. Check that its factors allow some of its draws, and "
            "that its density has a finite integral."
        )
    return WeightedDraws.even(particles, particles.baseline)


def with_own_latents(
    posterior: "ParticlePosterior", draws: WeightedDraws, rng: Random
) -> WeightedDraws:
    """Fill a spare row with the last arm's latents, from their prior given the shared ones."""
    space, arm = posterior.space, posterior.model.n_arms - 1
    sites = space.split(draws.particles.points)
    model = posterior.model.select(slice(arm, None))
    own = {name: sites[name][:1] for name, is_own, _ in space.sites if is_own}
    shared = model.constrained({name: x for name, x in sites.items() if name not in own})
    new = call_on_host(fitting.own_given_shared, model, shared, own, rng.key_data()[0])
    sites |= {name: put(sites[name], arm, x[0]) for name, x in new.items()}
    return draws.replace(particles=draws.particles.replace(points=space.join(sites)))
