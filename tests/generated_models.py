"""Seeded random models and data, each with a posterior found by other means.

Every part of a model is written twice: for NumPyro, and for SciPy. `Case(seed)` picks the parts.
`CASES_PER_MODEL` seeds in a row pick the same ones with other numbers and data, so that they share
compiled code. The posterior comes from a grid, or for many weights from NumPyro's own NUTS.
"""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from typing import NamedTuple

import grid
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from grid import Marginal
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from numpyro.infer.reparam import LocScaleReparam
from scipy import special, stats

import bayesbandit as bb
from bayesbandit.numerics.random import NumpyRandom

CASES_PER_MODEL = 5
MAX_ERRORS = 0.15, 0.15, 0.06  # as `Marginal.errors` gives them
DRAWS = 2**15
SPIKE = 1e-3  # of the slab's width


class Prior(NamedTuple):
    """Functions of a centre and a width: a distribution, and the log density up to a constant."""

    numpyro: Callable
    scipy: Callable
    widths: tuple = (0.5, 2, 10, 1000)


def two_normals(share, centres, widths):
    choice = dist.Categorical(jnp.array([share, 1 - share]))
    return dist.MixtureSameFamily(choice, dist.Normal(jnp.stack(centres), jnp.stack(widths)))


def two_densities(x, share, centres, widths):
    first, second = (stats.norm.logpdf(x, *pair) for pair in zip(centres, widths, strict=True))
    return np.logaddexp(np.log(share) + first, np.log1p(-share) + second)


def mixture(parts, widths):
    return Prior(
        lambda c, w: two_normals(*parts(c, w)),
        lambda x, c, w: two_densities(x, *parts(c, w)),
        widths,
    )


PRIORS = {
    "normal": Prior(dist.Normal, stats.norm.logpdf),
    "vague": Prior(dist.Normal, stats.norm.logpdf, (1e3, 1e4, 1e6)),
    "cauchy": Prior(dist.Cauchy, stats.cauchy.logpdf, (0.05, 1, 10)),
    "laplace": Prior(dist.Laplace, stats.laplace.logpdf),
    "student": Prior(partial(dist.StudentT, 3.0), lambda x, c, w: stats.t.logpdf(x, 3, c, w)),
    "uniform": Prior(
        lambda c, w: dist.Uniform(c - w, c + w),
        lambda x, c, w: stats.uniform.logpdf(x, c - w, 2 * w),
        (3, 30, 1000),
    ),
    "truncated": Prior(
        lambda c, w: dist.TruncatedNormal(c, w, low=c - w),
        lambda x, c, w: np.where(x > c - w, stats.norm.logpdf(x, c, w), -np.inf),
        (2, 10),
    ),
    "flat": Prior(
        lambda c, w: dist.ImproperUniform(dist.constraints.real, (), ()), lambda x, c, w: 0 * x
    ),
    "spike": mixture(lambda c, w: (0.8, (c, c), (SPIKE * w, w)), (1, 3)),
    "two humps": mixture(lambda c, w: (0.5, (c - 3 * w, c + 3 * w), (w, w)), (0.1, 0.4)),
}
SCALE_PRIORS = {
    "half-normal": Prior(dist.HalfNormal, lambda x, w: stats.halfnorm.logpdf(x, 0, w), (1, 5, 100)),
    "half-cauchy": Prior(dist.HalfCauchy, lambda x, w: stats.halfcauchy.logpdf(x, 0, w), (1, 25)),
    "log-normal": Prior(partial(dist.LogNormal, 0.0), stats.lognorm.logpdf, (0.5, 2)),
    "gamma": Prior(
        lambda w: dist.Gamma(2.0, 1 / w), lambda x, w: stats.gamma.logpdf(x, 2, 0, w), (0.5, 10)
    ),
}


class Likelihood(NamedTuple):
    """Functions of a predictor and a scale: a distribution for NumPyro, and one of SciPy's."""

    numpyro: Callable
    scipy: Callable
    has_scale: bool = False
    real: bool = False


def softplus(x):
    return np.logaddexp(0, x)


LIKELIHOODS = {
    "normal": Likelihood(dist.Normal, stats.norm, True, True),
    "student": Likelihood(partial(dist.StudentT, 4.0), partial(stats.t, 4), True, True),
    "cauchy": Likelihood(dist.Cauchy, stats.cauchy, True, True),
    "laplace": Likelihood(dist.Laplace, stats.laplace, True, True),
    "gumbel": Likelihood(dist.Gumbel, stats.gumbel_r, True),
    "square": Likelihood(lambda m, s: dist.Normal(m * m, s), lambda m, s: stats.norm(m * m, s)),
    "log-normal": Likelihood(dist.LogNormal, lambda m, s: stats.lognorm(s, 0, np.exp(m)), True),
    "logit": Likelihood(
        lambda m, s: dist.Bernoulli(logits=m), lambda m, s: stats.bernoulli(special.expit(m))
    ),
    "sigmoid": Likelihood(
        lambda m, s: dist.Bernoulli(jax.nn.sigmoid(m)),
        lambda m, s: stats.bernoulli(special.expit(m)),
    ),
    "probit": Likelihood(
        lambda m, s: dist.Binomial(20, jax.scipy.special.ndtr(m)),
        lambda m, s: stats.binom(20, special.ndtr(m)),
    ),
    "poisson": Likelihood(
        lambda m, s: dist.Poisson(jnp.exp(m)), lambda m, s: stats.poisson(np.exp(m))
    ),
    "softplus": Likelihood(
        lambda m, s: dist.Poisson(jax.nn.softplus(m)), lambda m, s: stats.poisson(softplus(m))
    ),
    "negative binomial": Likelihood(
        lambda m, s: dist.NegativeBinomial2(jnp.exp(m), 1 / s),
        lambda m, s: stats.nbinom(1 / s, 1 / (1 + s * np.exp(m))),
        True,
    ),
    "exponential": Likelihood(
        lambda m, s: dist.Exponential(jnp.exp(-m)), lambda m, s: stats.expon(0, np.exp(m))
    ),
    "gamma": Likelihood(
        lambda m, s: dist.Gamma(1 / s, jnp.exp(-m) / s),
        lambda m, s: stats.gamma(1 / s, 0, s * np.exp(m)),
        True,
    ),
    "weibull": Likelihood(
        lambda m, s: dist.Weibull(jnp.exp(m), 1 / s),
        lambda m, s: stats.weibull_min(1 / s, 0, np.exp(m)),
        True,
    ),
}
LAYOUTS = ("one", "one", "scale", "scale", "slope", "shared", "hierarchy", "centred", "weights")
HANDLERS = (None, None, "scope", "reparam", "scale", "factor", "plate")
POWER, PENALTY = 0.5, 0.01  # of the handlers "scale" and "factor"
PRICES = np.array([-1.0, 0.0, 0.5, 2.0])
AT = 0.5  # the context at which values are compared


def pick(rng, options):
    return list(options)[rng.integers(len(options))]


class Design(NamedTuple):
    """The structure of a model.

    Its layout is one latent for each arm, that and a `scale` or a `slope`, a line in the arms'
    prices that is `shared`, a `hierarchy` that may be `centred`, or a regression on many `weights`.
    """

    layout: str
    likelihood: str
    prior: str
    scale_prior: str
    handler: str | None
    n_features: int | None

    @classmethod
    def of(cls, number):
        rng = np.random.default_rng([0, number])
        layout = LAYOUTS[number % len(LAYOUTS)]
        likelihoods = [k for k, x in LIKELIHOODS.items() if x.has_scale or layout != "scale"]
        priors = list(PRIORS)
        if layout == "weights":  # the reference needs one mode
            likelihoods = ["normal", "logit", "sigmoid", "poisson", "student", "gamma"]
            priors = ["normal", "laplace", "student", "vague", "flat"]
        elif layout in ("hierarchy", "centred"):
            likelihoods.remove("square")
        n_features = {"slope": 1, "weights": pick(rng, (4, 9, 18))}.get(layout)
        parts = (pick(rng, x) for x in (likelihoods, priors, SCALE_PRIORS, HANDLERS))
        return cls(layout, *parts, n_features)

    @property
    def arms(self):
        return len(PRICES) if self.layout in ("shared", "hierarchy", "centred") else 1

    def run(self, arm, context, reward, weight, centre, width, spread):
        """The body of the model. Only the reference for many weights passes a `weight`."""
        with handlers.scope(prefix="shop") if self.handler == "scope" else nullcontext():
            prior = PRIORS[self.prior].numpyro(centre, width)
            moved = self.handler == "reparam" and self.prior in ("normal", "vague", "laplace")
            with handlers.reparam(config={"base": LocScaleReparam(0)} if moved else {}):
                base = numpyro.sample("base", prior)
            if self.handler == "factor":
                numpyro.factor("penalty", -PENALTY * abs(base))
            predictor, scale = self._predictor(base, arm, context, spread)
            numpyro.deterministic("value", predictor)
            power = POWER * weight if self.handler == "scale" else weight
            rows = numpyro.plate("rows", len(reward)) if self.handler == "plate" else nullcontext()
            with rows, nullcontext() if power is ONE else handlers.scale(scale=power):
                fn = LIKELIHOODS[self.likelihood].numpyro(predictor, scale)
                numpyro.sample("reward", fn, obs=reward)

    def _predictor(self, base, arm, context, spread):
        positive = SCALE_PRIORS[self.scale_prior].numpyro(spread)
        if self.layout == "one":
            return base, 1.0
        if self.layout == "scale":
            return base, numpyro.sample("scale", positive)
        if self.layout in ("slope", "shared"):
            x = context[:, 0] if self.layout == "slope" else jnp.asarray(PRICES)[arm]
            return base + numpyro.sample("slope", dist.Normal(0.0, spread)) * x, 1.0
        if self.layout == "weights":
            slopes = numpyro.sample("slope", dist.Normal(0.0, spread).expand([self.n_features]))
            return base + context @ slopes, 1.0
        scale = numpyro.sample("scale", positive)
        with numpyro.plate("arms", self.arms):
            if self.layout == "centred":
                return numpyro.sample("own", dist.Normal(base, scale))[arm], 1.0
            return base + scale * numpyro.sample("z", dist.Normal(0.0, 1.0))[arm], 1.0

    @cache  # noqa: B019
    def model(self):
        def per_arm(reward=None, centre=0.0, width=1.0, spread=1.0):
            self.run(None, None, reward, ONE, centre, width, spread)

        def contextual(context, reward=None, centre=0.0, width=1.0, spread=1.0):
            self.run(None, context, reward, ONE, centre, width, spread)

        def joint(arm, reward=None, centre=0.0, width=1.0, spread=1.0):
            self.run(arm, None, reward, ONE, centre, width, spread)

        return joint if self.arms > 1 else contextual if self.n_features else per_arm

    @cache  # noqa: B019
    def sampler(self):
        options = dict(num_chains=4, chain_method="vectorized", jit_model_args=True)
        kernel = NUTS(self.run, dense_mass=True, target_accept_prob=0.9)
        return MCMC(kernel, num_warmup=500, num_samples=2500, progress_bar=False, **options)


ONE = 1.0


class Case:
    """A model with its numbers, and rows that come in some order and in some batches."""

    def __init__(self, seed):
        self.seed, self.design = seed, Design.of(seed // CASES_PER_MODEL)
        rng, design = np.random.default_rng([1, seed]), self.design
        self.settings = {
            "centre": float(pick(rng, (0, 0, 1, -2))),
            "width": float(pick(rng, PRIORS[design.prior].widths)),
            "spread": float(pick(rng, SCALE_PRIORS[design.scale_prior].widths)),
        }
        self.flaw = pick(rng, (None, None, "outliers", "shift", "rounded"))
        self.order = pick(rng, ("as drawn", "rising", "falling"))
        self.batches = pick(rng, ("one", "rows", "rows", "uneven"))
        self.weighted = rng.random() < 0.3
        self.decay = 0.99 if rng.random() < 0.2 and design.prior != "flat" else 1.0
        n = 300 if design.layout == "weights" else pick(rng, (12, 60, 400))
        self._draw_rows(rng, n)
        while len(np.unique(self.reward)) < 2:  # or a flat prior would leave no posterior
            self._draw_rows(rng, n)
        order = {"as drawn": np.arange(n), "rising": np.argsort(self.reward, kind="stable")}
        order = order.get(self.order, order["rising"][::-1])
        self.arm, self.context, self.reward = (
            self.arm[order],
            self.context[order],
            self.reward[order],
        )
        self.weight = rng.choice([0.3, 1.0, 4.0], n) if self.weighted else np.ones(n)
        cuts = {"one": [], "rows": range(1, n), "uneven": np.unique(rng.integers(1, n, 6))}
        self.calls = np.split(np.arange(n), cuts[self.batches])

    def _draw_rows(self, rng, n):
        design, likelihood = self.design, LIKELIHOODS[self.design.likelihood]
        self.arm, width = rng.integers(design.arms, size=n), design.n_features or 1
        self.context = rng.normal(size=(n, width)) + rng.normal(size=(n, 1)) / 2 + rng.normal() / 2
        centre = self.settings["centre"] + pick(rng, (0, 0.2, 1)) * rng.normal()
        predictor = centre + rng.normal(0, 0.4, design.arms)[self.arm]
        if design.n_features:
            predictor += self.context @ rng.normal(0, 0.5 / width**0.5, width)
        # Robust likelihoods then have several modes, which a single run of NUTS cannot weigh.
        far = likelihood.real and design.layout != "weights"
        if self.flaw == "shift":
            predictor[int(n * rng.uniform(0.2, 0.45)) :] += 15 if far else 1
        scale = pick(rng, (0.3, 1)) if design.layout == "scale" else 1
        self.reward = likelihood.scipy(predictor, scale).rvs(n, random_state=rng).astype(float)
        if self.flaw == "outliers" and likelihood.real:
            self.reward[:2] += rng.normal(0, 30, 2)
        if self.flaw == "rounded" and likelihood.real and design.likelihood != "cauchy":
            self.reward = np.round(self.reward / 2) * 2

    def __repr__(self):
        rows = f"{len(self.arm)} rows, {self.flaw}, {self.order}, batches: {self.batches}"
        extras = ", weighted" * self.weighted + ", decay" * (self.decay < 1)
        return f"{self.seed} {tuple(self.design)} {tuple(self.settings.values())} {rows}{extras}"

    def bandit(self, inference="auto"):
        design = self.design
        options = dict(n_features=design.n_features, decay=self.decay, inference=inference)
        bandit = bb.Bandit(
            design.arms, design.model(), prior=self.settings, seed=self.seed, **options
        )
        for rows in self.calls:
            context = self.context[rows] if design.n_features else None
            bandit.update(self.arm[rows], self.reward[rows], context, weight=self.weight[rows])
        return bandit

    def errors(self, bandit):
        """The errors of `Marginal.errors`, for each arm's value and for the shared latents."""
        context = [AT] * bandit.n_features if bandit.n_features else None
        values = np.asarray(bandit.draws(DRAWS, context))
        drawn = {f"value {arm}": values[:, arm] for arm in range(self.design.arms)}
        latents = bandit.state.posterior.latents(NumpyRandom(np.random.default_rng(0)), DRAWS)
        for name, x in latents.items():
            name, first = name.removeprefix("shop/"), np.asarray(x).reshape(-1, DRAWS)[0]
            drawn[name] = np.log(first) if name == "scale" else first
        return {name: exact.errors(drawn[name]) for name, exact in self.truth().items()}

    @property
    def evidence(self):
        """Each row's weight in the end. Each observation decays those of the calls before it."""
        later = [[self.weight[rows[-1] + 1 :].sum()] * len(rows) for rows in self.calls]
        return self.weight * self.decay ** np.concatenate(later)

    def truth(self):
        """The posterior of the values, of the slope and of the scale's logarithm."""
        layout = self.design.layout
        if layout == "weights":
            return self._by_nuts()
        return self._of_hierarchy() if layout in ("hierarchy", "centred") else self._on_a_grid()

    def _log_prior(self, base):
        centre, width, _ = self.settings.values()
        penalty = PENALTY * abs(base) * (self.design.handler == "factor")
        return PRIORS[self.design.prior].scipy(base, centre, width) - penalty

    def _log_prior_of_scale(self, log):
        return (
            SCALE_PRIORS[self.design.scale_prior].scipy(np.exp(log), self.settings["spread"]) + log
        )

    def _log_likelihood(self, rows, x, predictor, scale=1.0):
        """Sum over some rows. `predictor` is a function of their `x`, on a last axis."""
        distinct, group = np.unique([self.reward[rows], x[rows]], axis=1, return_inverse=True)
        weight = np.bincount(group.ravel(), self.evidence[rows], distinct.shape[1])
        weight, total = weight * (POWER if self.design.handler == "scale" else 1), 0.0
        for start in range(0, len(weight), 50):
            reward, own = distinct[:, start : start + 50]
            fn = LIKELIHOODS[self.design.likelihood].scipy(predictor(own), scale)
            each = fn.logpmf(reward) if hasattr(fn.dist, "pmf") else fn.logpdf(reward)
            total = total + each @ weight[start : start + 50]
        return total

    def _edges(self):
        """For `base`: every size, and finely where its prior may have a spike or an end."""
        centre, width, _ = self.settings.values()
        near = centre + width * np.r_[SPIKE * np.linspace(-4, 4, 17), -1, 1]
        return np.unique(np.r_[grid.every_size(1e4), near])

    def _on_a_grid(self):
        layout, spread, rows = self.design.layout, self.settings["spread"], slice(None)
        x = {"slope": self.context[:, 0], "shared": PRICES[self.arm]}.get(layout, 0 * self.reward)

        def log_density(base, other=None):
            m, log_prior = base[..., None], self._log_prior(base)
            if other is None:
                return log_prior + self._log_likelihood(rows, x, lambda _: m)
            if layout == "scale":
                log_prior = log_prior + self._log_prior_of_scale(other)
                scale = np.exp(other)[..., None]
                return log_prior + self._log_likelihood(rows, x, lambda _: m, scale)
            log_prior = log_prior + stats.norm.logpdf(other, 0, spread)
            return log_prior + self._log_likelihood(rows, x, lambda x: m + other[..., None] * x)

        if layout == "one":
            (base,), mass = grid.posterior(log_density, [self._edges()], 1000)
            return {"value 0": Marginal.of(base, mass)}
        second = grid.every_size(12 if layout == "scale" else 1e3)
        (base, other), mass = grid.posterior(log_density, [self._edges(), second], 100)
        if layout == "scale":
            return {"value 0": Marginal.of(base, mass), "scale": Marginal.of(other, mass)}
        at = [AT] if layout == "slope" else PRICES
        values = {f"value {i}": Marginal.of(base + other * x, mass) for i, x in enumerate(at)}
        return values | {"slope": Marginal.of(other, mass)}

    def _of_hierarchy(self):
        """Given the centre and the scale, each arm's value is an integral along one line."""
        x, edges, likelihoods = 0 * self.reward, [], []
        for arm in range(self.design.arms):

            def log_likelihood(value, arm=arm):
                return 0 * value + self._log_likelihood(
                    self.arm == arm, x, lambda _: value[:, None]
                )

            def weakly_held(value):
                return log_likelihood(value) + stats.cauchy.logpdf(value)

            (value,), _ = grid.posterior(weakly_held, [grid.every_size(1e4)], 160)
            edges.append(value)
            likelihoods.append(
                np.exp(
                    (log := grid.log_masses(log_likelihood, [value]) - np.log(np.diff(value)))
                    - log.max()
                )
            )

        def shares(arm, base, log):
            return np.diff(special.ndtr((edges[arm] - base[..., None]) / np.exp(log)[..., None]))

        def log_density(base, log):
            each = (np.log(shares(arm, base, log) @ x) for arm, x in enumerate(likelihoods))
            return self._log_prior(base) + self._log_prior_of_scale(log) + sum(each)

        (base, log), mass = grid.posterior(log_density, [self._edges(), grid.every_size(12)], 48)
        found = {"scale": Marginal.of(log, mass)}
        for arm, likelihood in enumerate(likelihoods):
            joint = shares(arm, base, log) * likelihood
            own = np.tensordot(mass / np.maximum(joint.sum(-1), 1e-300), joint, 2)
            found[f"value {arm}"] = Marginal.of(grid.middles(edges[arm]), own)
        return found

    def _by_nuts(self):
        with jax.enable_x64():
            sampler = self.design.sampler()
            rows = self.arm, self.context, self.reward, self.evidence
            sampler.run(jax.random.key(self.seed), *rows, *self.settings.values())
            draws = {
                k.removeprefix("shop/"): np.asarray(x) for k, x in sampler.get_samples().items()
            }
        value = draws["base"] + AT * draws["slope"].sum(1)
        return {"value 0": Marginal.of(value), "slope": Marginal.of(draws["slope"][:, 0])}
