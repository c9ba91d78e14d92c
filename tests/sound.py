"""Bandits whose model is right, and whose own policy collects their rows.

NumPyro itself draws the truth from the prior, and the rewards from the likelihood.
"""

import inspect
from functools import cache
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from gallery import gallery_model
from numpyro import handlers

import bayesbandit as bb


def shared_slopes(context, arm, n_arms, reward=None):
    w = numpyro.sample("w", dist.Normal(0, 1).expand([context.shape[1]]).to_event(1))
    with numpyro.plate("arms", n_arms):
        offset = numpyro.sample("offset", dist.Normal(0, 0.2))
    numpyro.sample("reward", dist.Normal(offset[arm] + context @ w, 1.0), obs=reward)


class Case(NamedTuple):
    """A bandit's arguments, and its rows. `truth` has settings that the prior only roughly fits."""

    model: object
    prior: dict = {}  # noqa: RUF012
    arms: int = 3
    inference: str = "auto"
    n_features: int | None = None
    batches: int = 6
    batch: int = 100
    truth: dict = {}  # noqa: RUF012


UNIT, RARE = {"mean": 0.0, "scale": 1.0}, {"a": 2.0, "b": 60.0}
CLOSE = {"mean": 0.0, "sd": 0.2, "sigma": 1.0}
CLOSED_FORMS = {
    "clicks": Case(bb.models.beta_bernoulli),
    "rare clicks, flat prior": Case(bb.models.beta_bernoulli, truth=RARE),
    "Normal, known σ": Case(bb.models.gaussian_known_sigma, CLOSE),
    "Normal": Case(bb.models.gaussian, UNIT),
    "Poisson": Case(bb.models.gamma_poisson, {"shape": 2.0, "rate": 1.0}),
}
CLOSED_FORMS = {
    f"{name}, {arms} arms": case._replace(arms=arms, batches=50, batch=batch)
    for name, case in CLOSED_FORMS.items()
    for arms, batch in ((3, 20), (200, 160))
} | {
    "clicks, 20,000 rows": Case(bb.models.beta_bernoulli, RARE, 5, batches=50, batch=400),
    "Exponential": Case(bb.models.gamma_exponential, {"shape": 20.0, "rate": 20.0}, batches=60),
    "linear, 4 features": Case(bb.models.linear, UNIT, n_features=4, batches=50, batch=20),
    "linear, 30 features": Case(bb.models.linear, UNIT, n_features=30, batches=10, batch=20),
    "joint linear": Case(shared_slopes, arms=10, n_features=3, batches=50),
}
EVERY_ROUTE = {
    "Normal": Case(gallery_model("gaussian_independent"), {"sd": 0.3}),
    "logistic": Case(bb.models.logistic, n_features=2),
    "hierarchical clicks": Case(gallery_model("hierarchical_clicks"), {"rate": 0.2}, 8),
}
GENERAL = {
    f"{name} by {route}": case._replace(inference=route)
    for name, case in EVERY_ROUTE.items()
    for route in ("smc", "nuts", "svi")
} | {
    "Student's t": Case(gallery_model("student_t"), {"sd": 0.3}),
    "negative binomial": Case(gallery_model("overdispersed_counts")),
    "revenue": Case(gallery_model("revenue"), batch=300),
    "star ratings": Case(gallery_model("star_ratings")),
    "hierarchical logistic": Case(gallery_model("hierarchical_logistic"), n_features=2),
}
CASES = CLOSED_FORMS | GENERAL


@cache
def world(name):
    """Return a function that draws rewards in the world `key`."""
    case = CASES[name]
    takes = inspect.signature(case.model).parameters

    def rewards(key, noise, arm, context):
        data = {"arm": arm, "n_arms": case.arms, "context": context, "reward": jnp.zeros(len(arm))}
        given = {k: x for k, x in data.items() if k in takes} | case.prior | case.truth
        sites = handlers.trace(handlers.seed(case.model, key)).get_trace(**given).values()
        (observed,) = (site for site in sites if site.get("is_observed"))
        return observed["fn"].expand(arm.shape).sample(noise)

    @jax.jit
    def pull(key, batch, arm, context):
        noise = jax.random.fold_in(jax.random.fold_in(key, 0), batch)
        keys = jax.random.split(jax.random.fold_in(key, 1), case.arms)
        if "arm" in takes:
            return rewards(keys[0], noise, arm, context)
        every = jax.vmap(rewards, (0, None, None, None))(keys, noise, arm, context)
        return every[arm, jnp.arange(len(arm))]

    return pull


def alarms(name, seed):
    """Run one bandit, and return the names of the problems that `diagnose` finds in it."""
    case, pull, rng = CASES[name], world(name), np.random.default_rng(seed)
    options = {"prior": case.prior, "inference": case.inference, "n_features": case.n_features}
    bandit = bb.Bandit(case.arms, case.model, seed=seed, **options)  # compiled code is shared
    for batch in range(case.batches):
        context = case.n_features and rng.normal(size=(case.batch, case.n_features))
        arm = bandit.choose(context, n=case.batch)
        bandit.update(arm, np.asarray(pull(jax.random.key(seed), batch, arm, context)), context)
    return [problem.check for problem in bandit.diagnose().problems]
