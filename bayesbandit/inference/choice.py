"""Choosing the route by which a model is updated."""

from typing import NamedTuple

from bayesbandit.inference.conjugate import route as conjugate
from bayesbandit.inference.conjugate.route import ClosedForm
from bayesbandit.inference.particles.nuts import NUTS
from bayesbandit.inference.particles.route import ParticleRoute
from bayesbandit.inference.particles.smc import SMC
from bayesbandit.inference.particles.svi import SVI
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.inference.route import Route
from bayesbandit.model.model import Model
from bayesbandit.numerics.random import Random

ROUTES: dict[str, Route] = {route.route: route for route in (ClosedForm(), SMC(), NUTS(), SVI())}
"""The routes that `inference=` can name."""

# Up to here SMC is as accurate as NUTS and cheaper: see docs/routes.md.
MAX_SMC_LATENTS = 16


class Start(NamedTuple):
    """A model's prior on some route, and the reason for that route in a sentence or two."""

    prior: LivePosterior
    reason: str


def asked_for(inference: object) -> Route | None:
    """Return the route that `inference=` names or is, or None for "auto"."""
    if isinstance(inference, ParticleRoute):
        return inference
    if not isinstance(inference, str) or inference not in ("auto", *ROUTES):
        raise ValueError(
            f"inference must be one of {', '.join(map(repr, ('auto', *ROUTES)))}, or bb.SMC(...), "
            f"bb.NUTS(...) or bb.SVI(...), not {inference!r}."
        )
    return ROUTES.get(inference)


def start(
    model: Model, route: Route | None, capacity: int, rng: Random, exact: bool = True
) -> Start:
    """Return a model's prior on a route, or on the cheapest that is right, `exact` or not."""
    if route is None and exact and (closed_form := conjugate.find(model)) is not None:
        return Start(closed_form, closed_form.describe())
    if route is None:
        route, reason = _automatic(model, capacity)
    else:
        reason = f"{route.route.upper()} was asked for."
    prior = route.start(model, capacity, rng)
    return Start(prior, f"{reason} {prior.describe()}" if route.refits else prior.describe())


def _automatic(model: Model, capacity: int) -> tuple[Route, str]:
    space = SMC().space(model, capacity)
    latents, scope = space.dimension, "for each arm" if model.independent else "in all"
    if space.collapsed is not None and latents <= MAX_SMC_LATENTS:
        scope = f"besides {space.collapsed.name!r}, which has a closed form given the rest"
    elif space.arms > model.n_arms:
        scope += f", with room for {capacity:,} arms"
    counted = f"{latents} latent{'s' * (latents > 1)}"
    size = f"The model is not proved conjugate, and has {counted} {scope}"
    if latents <= MAX_SMC_LATENTS:
        return SMC(), f"{size}. Weighted particles suit up to {MAX_SMC_LATENTS}."
    return NUTS(), f"{size}. NUTS suits more than {MAX_SMC_LATENTS}."
