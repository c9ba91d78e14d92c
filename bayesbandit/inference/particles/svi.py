"""NumPyro's stochastic variational inference, run until it has converged."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from numpyro import handlers, infer
from numpyro.infer import autoguide
from numpyro.infer.util import log_density

from bayesbandit.inference.fit import Fit
from bayesbandit.inference.particles import chains, guides
from bayesbandit.inference.particles.draws import relative, systematic
from bayesbandit.inference.particles.fitting import ELSEWHERE, Named, Previous, Refit
from bayesbandit.inference.particles.route import ParticleRoute
from bayesbandit.inference.particles.target import Target
from bayesbandit.model.trace import own_handlers
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import as_key

LIVE_SAMPLES = 2048
RUN_SAMPLES = 256  # a simulation averages over runs
DENSE_LATENTS = 64  # above this a full covariance is too noisy to learn, and too slow
FINAL_STEP_SHARE = 0.02  # the learning rate falls to this within a round, to damp the noise
# A fit has converged when a round moves the means and the logarithms of the sds by less than this
# many sd, as a root mean square, and none by more than the second number.
MAX_RMS_CHANGE = 0.07
MAX_CHANGE = 0.25
# Ratios that lose less than this share of their draws have no tail to fit: a fit would find any
# shape in their last digits. Their k is taken from their variance.
NEARLY_EXACT = 0.1
ROUNDING = 1e-12
MAX_ROUNDS = 24
PATIENCE = 4  # rounds, after each of which the rounds get twice as long


@dataclass(frozen=True)
class SVI(ParticleRoute):
    """NumPyro's SVI, which approximates the posterior by the best of a family of guides.

    Each row multiplies the weights of the guide's draws by its likelihood. When fewer than half of
    them are effective, the guide is fitted again from where it was, in rounds, until its means and
    sds stand still. `Bandit.diagnose` reports its Pareto k.

    Parameters
    ----------
    guide
        An autoguide's class, such as `numpyro.infer.autoguide.AutoNormal`, or `functools.partial`
        of one. Or a guide function, which may ask for any of the model's arguments by name and
        gets placeholders for the data. By default `AutoMultivariateNormal` up to 64 latents, and
        `AutoNormal` beyond.
    num_steps
        The length of the first rounds.
    num_particles
        The draws behind each gradient.
    step_size
        Adam's learning rate at the start of a round.
    num_samples
        Draws kept from the guide. By default 2,048, and 256 in each run of a simulation.

    Examples
    --------
    >>> import bayesbandit as bb
    >>> from numpyro.infer.autoguide import AutoNormal
    >>> bb.SVI(guide=AutoNormal).route
    'svi'
    """

    guide: Callable[..., object] | None = None
    num_steps: int = 300
    num_particles: int = 8
    step_size: float = 0.1
    num_samples: int | None = None

    route = "svi"
    failure = (
        "SVI did not converge. Check that the guide covers the latents' support and starts near "
        "the data, lower bb.SVI(step_size=...), or use inference='auto'."
    )

    def __post_init__(self) -> None:
        self.require("num_steps", 10)
        self.require("num_particles", 1)
        if self.num_samples is not None:
            self.require("num_samples", 64)
        if not 0 < self.step_size < np.inf:
            raise ValueError(f"step_size must be a positive number, not {self.step_size!r}.")
        if isinstance(self.guide, autoguide.AutoGuide) or not callable(self.guide or print):
            raise TypeError(
                f"guide must be an autoguide's class or a guide function, not {self.guide!r}. "
                "Pass AutoNormal, for instance, rather than AutoNormal(model)."
            )
        if guides.autoguide_class(self.guide) is autoguide.AutoDelta:
            raise ValueError("AutoDelta has no uncertainty to explore by. Use AutoNormal.")

    def size(self, dimension: int, live: bool) -> int:
        return self.num_samples or (LIVE_SAMPLES if live else RUN_SAMPLES)

    @property
    def separates_arms(self) -> bool:
        return self._function is None  # a guide function is written for the model as it stands

    @property
    def _function(self) -> Callable[..., object] | None:
        """The guide, if it is a function and not an autoguide."""
        return None if guides.autoguide_class(self.guide) else self.guide

    def notes(self, target: Target, draws: jax.Array) -> tuple[Named, Named]:
        stats = {"log_ratio": jnp.zeros_like(draws[0]), "steps": jnp.zeros((), draws.dtype)}
        if self._function is None:
            return {}, stats
        with own_handlers():
            guided = guides.written(self._function, target)
            guided.draw(params := _first_params(guided), jax.random.key(0))
        return {"params": ravel_pytree(params)[0].astype(draws.dtype)}, stats

    def described(self, fit: Fit, draws: Sequence[Array], info: dict[str, np.ndarray]) -> Fit:
        pareto_k = np.array([_tail_index(x) for x in info["log_ratio"]])
        return replace(fit, pareto_k=pareto_k, steps=info["steps"].astype(int))

    def refit(self, target: Target, previous: Previous, key: jax.Array) -> Refit:
        draws = jnp.where(
            previous.attempt == ELSEWHERE, previous.around_origin(key), previous.draws
        )
        n, weights = draws.shape[1], jnp.where(previous.warm, relative(previous.log_weights), 1)
        start = Round(
            draws=draws[:, systematic(weights, 0.5, n)],
            log_ratio=jnp.zeros_like(draws[0]),
            tuning=previous.tuning,
            number=jnp.int32(0),
            steps=jnp.int32(0),
            converged=jnp.array(False),
        )
        key = as_key(key)

        def unfinished(at: Round) -> jax.Array:
            return ~at.converged & (at.number < MAX_ROUNDS)

        with own_handlers():
            advance = partial(self._round, target, previous.warm, key)
            last = jax.lax.while_loop(unfinished, advance, start)
        log_prior, _, log_likelihood = target.parts(last.draws, 0, target.data.size)
        # A guide may put a few draws where the posterior has none.
        allowed = log_prior + log_likelihood > -jnp.inf
        index = systematic(allowed.astype(draws.dtype), 0.5, n)
        stats = {"log_ratio": last.log_ratio, "steps": last.steps}
        ok = last.converged & (allowed.mean() > 1 / 2)
        return Refit(last.draws[:, index], ok, last.tuning, stats)

    def _guided(self, target: Target, draws: jax.Array, trusted: jax.Array) -> guides.Guided:
        if self._function is not None:
            return guides.written(self._function, target)
        small = len(draws) <= DENSE_LATENTS
        make = self.guide or (autoguide.AutoMultivariateNormal if small else autoguide.AutoNormal)
        # Draws from a prior may have no moments.
        loc = jnp.where(trusted, draws.mean(1), jnp.median(draws[:, : chains.CANDIDATES], 1))
        root = jnp.where(trusted, draws.std(1), chains.spread(draws))
        # Any other family would be changed by a rotation.
        if guides.autoguide_class(make) is autoguide.AutoMultivariateNormal:
            dense = jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(draws)))
            root = jnp.where(trusted & jnp.isfinite(dense).all(), dense, jnp.diag(root))
        return guides.automatic(make, target, loc, root)

    def _round(self, target: Target, warm: jax.Array, key: jax.Array, at: "Round") -> "Round":
        guided, dtype = self._guided(target, at.draws, warm | (at.number > 0)), at.draws.dtype
        steps = self.num_steps << at.number // PATIENCE
        optimiser = numpyro.optim.Adam(
            lambda i: self.step_size * FINAL_STEP_SHARE ** (i / steps), b2=0.95
        )
        svi = infer.SVI(guided.model, guided.guide, optimiser, infer.Trace_ELBO(self.num_particles))
        init_params = None
        if self._function is not None:
            like, restore = ravel_pytree(_first_params(guided))
            init_params = restore(at.tuning["params"].astype(like.dtype))
        state = svi.init(jax.random.fold_in(key, at.number + 1), init_params=init_params)
        state = jax.lax.fori_loop(0, steps, lambda _, state: svi.stable_update(state)[0], state)
        params = svi.get_params(state)

        # Every round uses the same noise, so that draws differ only where the guide does.
        keys = jax.random.split(jax.random.fold_in(key, 0), at.draws.shape[1])
        draws = jax.vmap(partial(guided.draw, params), out_axes=-1)(keys).astype(dtype)
        log_ratio = jax.vmap(partial(_log_ratio, guided, params))(keys).astype(dtype)

        sd, before = draws.std(1), at.draws.std(1)
        moved = jnp.concatenate([(draws - at.draws).mean(1) / sd, jnp.log(sd / before)])
        converged = ((moved**2).mean() < MAX_RMS_CHANGE**2) & (abs(moved).max() < MAX_CHANGE)
        # An optimiser that only meets infinite losses stands still too.
        converged &= (at.number > 0) & (state.optim_state[0] > steps / 2)
        tuning = (
            {"params": ravel_pytree(params)[0].astype(dtype)} if self._function is not None else {}
        )
        draws = jnp.where(jnp.isfinite(moved).all() | (at.number == 0), draws, at.draws)
        return Round(draws, log_ratio, tuning, at.number + 1, at.steps + steps, converged)


class Round(NamedTuple):
    """The guide's draws between two rounds, with the log of the posterior over the guide."""

    draws: jax.Array
    log_ratio: jax.Array
    tuning: Named
    number: jax.Array
    steps: jax.Array
    converged: jax.Array


def _log_ratio(guided: guides.Guided, params: guides.Params, key: jax.Array) -> jax.Array:
    """Return the log of the posterior over the guide, at the draw that `key` gives."""
    log_guide, sites = log_density(handlers.seed(guided.guide, key), (), {}, params)
    return log_density(handlers.replay(guided.model, sites), (), {}, params)[0] - log_guide


def _tail_index(log_ratio: np.ndarray) -> float:
    """Return the Pareto k of some importance ratios, or NaN if they do not vary."""
    from arviz_stats.base import array_stats

    finite = log_ratio[np.isfinite(log_ratio)]
    if not len(finite) or np.ptp(finite) <= ROUNDING * (1 + abs(finite).max()):
        return np.nan
    weights = relative(finite)
    lost = 1 - weights.mean() ** 2 / (weights**2).mean()
    if lost < NEARLY_EXACT:  # a Pareto distribution loses (k / (1 - k))² of its draws
        return float(lost**0.5 / (1 + lost**0.5))
    # ArviZ takes log likelihoods, which are the weights' logarithms negated.
    return float(array_stats.psislw(-finite)[1])


def _first_params(guided: guides.Guided) -> Named:
    sites = handlers.trace(handlers.seed(guided.guide, 0)).get_trace()
    return {name: site["value"] for name, site in sites.items() if site["type"] == "param"}
