"""NumPyro's stochastic variational inference, run until it has converged."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from numpyro import handlers, infer
from numpyro.infer import autoguide

from bayesbandit.inference.general import chains, guides
from bayesbandit.inference.general.cloud import relative, systematic
from bayesbandit.inference.general.method import Inference, Previous, Refit
from bayesbandit.inference.general.target import Target
from bayesbandit.model.model import TRACING
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.jax_random import as_key

LIVE_SAMPLES = 2048
RUN_SAMPLES = 256  # a simulation averages over runs
DENSE_LATENTS = 64  # above this a full covariance is too noisy to learn, and too slow
COOLING = 0.02  # what the learning rate falls to within a round, so that the noise dies down
# A fit has converged when a round moves the means and the logarithms of the sds by less than this
# many sd, as a root mean square, and none by more than the second number.
STILL = 0.07
STILL_AT_MOST = 0.25
# Ratios that lose less than this share of their draws have no tail to fit: a fit would find any
# shape in their last digits. Their k is taken from their variance.
NEARLY_EXACT = 0.1
ROUNDING = 1e-12
MAX_ROUNDS = 24
PATIENCE = 4  # rounds, after each of which the rounds get twice as long


@dataclass(frozen=True)
class SVI(Inference):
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

    guide: Callable[..., Any] | None = None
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
    def _written(self) -> bool:
        return self.guide is not None and guides.autoguide_class(self.guide) is None

    def notes(self, target: Target, free: Array) -> tuple[dict[str, Array], dict[str, Array]]:
        stats = {"log_ratio": jnp.zeros_like(free[0]), "steps": jnp.zeros((), free.dtype)}
        if not self._written:
            return {}, stats
        with _alone():
            pair = guides.written(self.guide, target)  # type: ignore[arg-type]
            pair.draw(params := _first_params(pair), jax.random.key(0))
        return {"params": ravel_pytree(params)[0].astype(free.dtype)}, stats

    def findings(self, free: np.ndarray, stats: dict[str, np.ndarray]) -> dict[str, Any]:
        pareto_k = np.array([_tail_index(x) for x in stats["log_ratio"]])
        return {"pareto_k": pareto_k, "steps": stats["steps"].astype(int)}

    def refit(self, target: Target, previous: Previous, key: Array) -> Refit:
        free, n = previous.free, previous.free.shape[1]
        weights = jnp.where(previous.warm, relative(previous.log_weights), 1)
        start = Round(
            free=free[:, systematic(weights, 0.5, n)],
            log_ratio=jnp.zeros_like(free[0]),
            tuning=previous.tuning,
            number=jnp.int32(0),
            steps=jnp.int32(0),
            still=jnp.array(False),
        )
        key = as_key(key)
        with _alone():
            last = jax.lax.while_loop(
                lambda at: ~at.still & (at.number < MAX_ROUNDS),
                partial(self._round, target, previous.warm, key),
                start,
            )
        log_prior, _, log_likelihood = target.parts(last.free, 0, target.data.size)
        # A guide may put a few draws where the posterior has none.
        allowed = log_prior + log_likelihood > -jnp.inf
        index = systematic(allowed.astype(free.dtype), 0.5, n)
        stats = {"log_ratio": last.log_ratio, "steps": last.steps}
        ok = last.still & (allowed.mean() > 1 / 2)
        # A guide that has run away proves nothing about the data.
        log_likelihood = jnp.where(ok, log_likelihood[index], previous.log_weights)
        return Refit(last.free[:, index], log_likelihood, ok, last.tuning, stats)

    def _pair(self, target: Target, free: Array, trusted: Array) -> guides.Pair:
        if self._written:
            return guides.written(self.guide, target)  # type: ignore[arg-type]
        small = len(free) <= DENSE_LATENTS
        make = self.guide or (autoguide.AutoMultivariateNormal if small else autoguide.AutoNormal)
        # Draws from a prior may have no moments.
        loc = jnp.where(trusted, free.mean(1), jnp.median(free[:, : chains.CANDIDATES], 1))
        root = jnp.where(trusted, free.std(1), chains.spread(free))
        # Any other family would be changed by a rotation.
        if guides.autoguide_class(make) is autoguide.AutoMultivariateNormal:
            dense = jnp.linalg.cholesky(jnp.atleast_2d(jnp.cov(free)))
            root = jnp.where(trusted & jnp.isfinite(dense).all(), dense, jnp.diag(root))
        return guides.automatic(make, target, loc, root)

    def _round(self, target: Target, warm: Array, key: Array, at: "Round") -> "Round":
        pair, dtype = self._pair(target, at.free, warm | (at.number > 0)), at.free.dtype
        steps = self.num_steps << at.number // PATIENCE
        optimiser = numpyro.optim.Adam(lambda i: self.step_size * COOLING ** (i / steps), b2=0.95)
        svi = infer.SVI(pair.model, pair.guide, optimiser, infer.Trace_ELBO(self.num_particles))
        begun = None
        if self._written:
            like, restore = ravel_pytree(_first_params(pair))
            begun = restore(at.tuning["params"].astype(like.dtype))
        state = svi.init(jax.random.fold_in(key, at.number + 1), init_params=begun)
        state = jax.lax.fori_loop(0, steps, lambda _, state: svi.stable_update(state)[0], state)
        params = svi.get_params(state)

        # Every round uses the same noise, so that draws differ only where the guide does.
        keys = jax.random.split(jax.random.fold_in(key, 0), at.free.shape[1])
        free = jax.vmap(partial(pair.draw, params), out_axes=-1)(keys).astype(dtype)
        loss = partial(
            infer.Trace_ELBO().loss, param_map=params, model=pair.model, guide=pair.guide
        )
        log_ratio = -jax.vmap(loss)(keys).astype(dtype)

        sd, before = free.std(1), at.free.std(1)
        moved = jnp.concatenate([(free - at.free).mean(1) / sd, jnp.log(sd / before)])
        still = ((moved**2).mean() < STILL**2) & (abs(moved).max() < STILL_AT_MOST)
        # An optimiser that only meets infinite losses stands still too.
        still &= (at.number > 0) & (state.optim_state[0] > steps / 2)
        tuning = {"params": ravel_pytree(params)[0].astype(dtype)} if self._written else {}
        free = jnp.where(jnp.isfinite(moved).all() | (at.number == 0), free, at.free)
        return Round(free, log_ratio, tuning, at.number + 1, at.steps + steps, still)


class Round(NamedTuple):
    """The guide's draws between two rounds, with the log of the posterior over the guide."""

    free: Array
    log_ratio: Array
    tuning: dict[str, Array]
    number: Array
    steps: Array
    still: Array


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


@contextmanager
def _alone() -> Iterator[None]:
    """Use NumPyro's global handlers without meeting another thread's, or the caller's."""
    with TRACING, numpyro.validation_enabled(False), handlers.block():
        yield


def _first_params(pair: guides.Pair) -> dict[str, Any]:
    sites = handlers.trace(handlers.seed(pair.guide, 0)).get_trace()
    return {name: site["value"] for name, site in sites.items() if site["type"] == "param"}
