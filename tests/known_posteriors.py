"""Models and rows whose posterior is known by other means, and the error of a route on them."""

import inspect
import json
from functools import cache, partial
from typing import NamedTuple

import gallery
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
from near_misses import NEAR_MISSES
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from scipy.special import betaln, expit

import bayesbandit as bb
from bayesbandit.numerics.random import NumpyRandom

DRAWS = 2**15


class Known(NamedTuple):
    """`truth()` gives the mean and sd of some sites and of "value"; of arm 0 if per-arm."""

    model: object
    arms: object
    rows: dict
    truth: object

    def bandit(self, inference, one_by_one, seed=0):
        context = self.rows.get("context")
        width = None if context is None else context.shape[1]
        bandit = bb.Bandit(self.arms, self.model, inference=inference, n_features=width, seed=seed)
        for i in range(len(self.rows["arm"])) if one_by_one else [slice(None)]:
            bandit.update(**{name: column[i] for name, column in self.rows.items()})
        return bandit

    def errors(self, bandit):
        """The worst error of a mean in posterior sds, and of an sd as a share of itself."""
        posterior, rng = bandit.state.posterior, NumpyRandom(np.random.default_rng(0))
        context = np.ones((bandit.n_features, 1)) if bandit.n_features else None
        draws = bandit.model.spelled(posterior.latents(rng, DRAWS))
        draws["value"] = posterior.values(context, rng).draw(DRAWS)[..., 0].T
        means, sds = [], []
        for name, (mean, sd) in self.truth().items():
            x = draws[name] if is_joint(self.model) else draws[name][0]
            means.append(abs((x.mean(-1) - mean) / sd).max())
            sds.append(abs(x.std(-1) / sd - 1).max())
        return np.max(means), np.max(sds)


def is_joint(model):
    return "arm" in inspect.signature(model).parameters


def near_miss(name):
    case = NEAR_MISSES[name]
    rows = {"arm": np.zeros(len(case.reward), int), "reward": case.reward}
    return Known(case.model, 1, rows, lambda: {"value": case.value_moments()})


def from_gallery(name):
    case = gallery.example(name)
    rows = {"arm": case.arm, "reward": case.reward}
    rows |= {} if case.context is None else {"context": case.context}
    return Known(case.model, case.arms, rows, partial(long_nuts, name))


@cache
def long_nuts(name):
    case = gallery.example(name)
    asked, joint = inspect.signature(case.model).parameters, is_joint(case.model)

    def arguments(**data):
        data |= {"n_arms": 3, "price": jax.numpy.asarray(gallery.PRICES)}
        return {name: x for name, x in data.items() if name in asked}

    def value(latents):
        rows = arguments(arm=np.arange(3), reward=np.zeros(3, int), context=np.ones((3, 2)))
        sites = handlers.trace(handlers.substitute(case.model, latents)).get_trace(**rows)
        return sites["value"]["value"] if "value" in sites else sites["reward"]["fn"].mean

    whole = (case.reward == case.reward.round()).all()
    reward = case.reward.astype(int if whole else float)[joint | (case.arm == 0)]
    with jax.enable_x64(True):
        kernel = NUTS(case.model, target_accept_prob=0.95)
        mcmc = MCMC(kernel, num_warmup=1000, num_samples=20_000, progress_bar=False)
        mcmc.run(jax.random.key(0), **arguments(arm=case.arm, reward=reward, context=case.context))
        latents = {site: mcmc.get_samples()[site] for site in mcmc.last_state.z}
        draws = jax.tree.map(np.asarray, latents | {"value": jax.vmap(value)(latents)})
    return {site: (x.mean(0), x.std(0)) for site, x in draws.items()}


def schools(arm, n_arms, sigma, reward=None):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5))
    z = numpyro.sample("z", dist.Normal(0, 1).expand([n_arms]))
    numpyro.sample("reward", dist.Normal((mu + tau * z)[arm], sigma[arm]), obs=reward)


def regression(context, reward=None):
    beta = numpyro.sample("beta", dist.Normal(0, 10).expand([context.shape[1]]))
    sigma = numpyro.sample("sigma", dist.HalfNormal(10))
    numpyro.sample("reward", dist.Normal(context @ beta, sigma), obs=reward)


def tumours(arm, n_arms, trials, reward=None):
    m = numpyro.sample("m", dist.Uniform(0, 1))
    k = numpyro.sample("k", dist.Pareto(1, 1.5))
    rate = numpyro.sample("rate", dist.Beta(m * k, (1 - m) * k).expand([n_arms]))
    numpyro.sample("reward", dist.Binomial(trials, rate[arm]), obs=reward)


def _published(folder, name):
    """Return a posteriordb file's data, and a function from names to their means and sds."""
    file = json.loads((folder / "posteriordb" / f"{name}.json").read_text())

    def moments(*names):
        return np.squeeze([[file["reference"][n][key] for n in names] for key in ("mean", "sd")])

    return file["data"], moments


def eight_schools(folder):
    data, moments = _published(folder, "eight_schools")
    thetas = moments(*(f"theta[{i}]" for i in range(1, 9)))
    truth = {"mu": moments("mu"), "tau": moments("tau"), "value": thetas}
    arms = {i: {"sigma": float(sigma)} for i, sigma in enumerate(data["sigma"])}
    return Known(schools, arms, {"arm": np.arange(8), "reward": np.array(data["y"])}, lambda: truth)


def correlated_regression(folder):
    data, moments = _published(folder, "sblrc")
    truth = {"beta": moments(*(f"beta[{i}]" for i in range(1, 6))), "sigma": moments("sigma")}
    rows = {"reward": np.array(data["y"]), "context": np.array(data["X"])}
    return Known(regression, 1, rows | {"arm": np.zeros(len(data["y"]), int)}, lambda: truth)


def rat_tumours(folder):
    table = pd.read_csv(folder / "rat_tumors.csv")
    y, n = table["tumors"].to_numpy(), table["rats"].to_numpy()

    def truth():
        log_odds, log_k = np.meshgrid(np.linspace(-3, -0.7, 150), np.linspace(0.5, 7, 150))
        m, k = expit(log_odds).reshape(-1, 1), np.exp(log_k).reshape(-1, 1)
        a, b = m * k, (1 - m) * k
        evidence = (betaln(a + y, b + n - y) - betaln(a, b)).sum(1, keepdims=True)
        log_density = evidence + np.log(m * (1 - m)) - 1.5 * np.log(k)
        weights = np.exp(log_density - log_density.max())

        def moments(first, second):
            mean, square = ((weights * x).sum(0) / weights.sum() for x in (first, second))
            return mean, np.sqrt(square - mean**2)

        rate = (a + y) / (k + n)
        return {"m": moments(m, m * m), "value": moments(rate, rate * (a + y + 1) / (k + n + 1))}

    return Known(tumours, len(y), {"arm": np.arange(len(y)), "reward": y, "trials": n}, truth)


REFERENCES = {f.__name__: f for f in (eight_schools, correlated_regression, rat_tumours)}
