"""Checks of the computation, and the export, on the general routes."""

from dataclasses import replace

import arviz_stats as azs
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from gallery import example
from numpyro.infer.autoguide import AutoMultivariateNormal, AutoNormal
from numpyro.infer.reparam import LocScaleReparam

import bayesbandit as bb
from bayesbandit.diagnostics import computation
from bayesbandit.numerics.random import NumpyRandom

RICHER = bb.SVI(guide=AutoMultivariateNormal)
GROUPS = {"posterior", "prior", "posterior_predictive", "prior_predictive", "observed_data"}
GROUPS |= {"constant_data", "log_likelihood", "sample_stats"}


def centred(arm, n_arms, reward=None):
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    with numpyro.plate("arms", n_arms):
        theta = numpyro.sample("theta", dist.Normal(mu, tau))
    numpyro.sample("reward", dist.Normal(theta[arm], 12.0), obs=reward)


def regression(context, reward=None):
    w = numpyro.sample("w", dist.Normal(0, 3).expand([2]).to_event(1))
    numpyro.sample("reward", dist.Normal(context @ w, 1.0), obs=reward)


@pytest.fixture(scope="module")
def funnel():
    bandit = bb.Bandit(8, centred, inference="nuts", seed=0)
    bandit.update(np.arange(8), [28, 8, -3, 7, -1, 1, 18, 12])
    return bandit


@pytest.fixture(scope="module")
def particles():
    made = example("gaussian_independent")
    bandit = bb.Bandit(["a", "b", "c"], made.model, seed=0)
    bandit.update(np.array(bandit.arms)[made.arm], made.reward)
    return bandit


def altered(bandit, change):
    """Return the problems in a bandit's record of its fit, after a change to it."""
    fit = bandit.state.posterior.fit(NumpyRandom(np.random.default_rng(0)))
    _, findings = computation.check(bandit._now, replace(fit, **change(fit)))
    return {finding.check: finding for finding in findings if finding.problem}


def test_a_centred_funnel(funnel):
    diagnosis = funnel.diagnose()
    (found,) = (problem for problem in diagnosis.problems if problem.check == "divergences")
    assert "non-centred" in found.remedy
    assert "R-hat" in diagnosis.overview
    tree = funnel.to_arviz()
    assert set(tree.children) == GROUPS
    assert tree.posterior["theta"].dims == ("chain", "draw", "arm")
    assert f"divergences: {tree.sample_stats['diverging'].sum().item()}," in found.message
    assert np.isfinite(azs.summary(tree, round_to="none")["r_hat"].astype(float)).all()


@pytest.mark.parametrize(
    ("count", "accepted", "problem"), [(4, 0.8, False), (4, 0.97, True), (40, 0.8, True)]
)
def test_sporadic_divergences_are_a_problem_only_at_small_steps(funnel, count, accepted, problem):
    def change(fit):
        diverging = np.arange(2048).reshape(4, 512, 1) < count
        stats = {"diverging": diverging, "acceptance_rate": np.full(diverging.shape, accepted)}
        return {"sample_stats": fit.sample_stats | stats}

    assert ("divergences" in altered(funnel, change)) == problem


def test_chains_that_disagree_or_crawl(funnel):
    def apart(fit):
        return {
            "latents": fit.latents | {"mu": fit.latents["mu"] + 5 * np.repeat(np.arange(4), 512)}
        }

    def crawling(fit):
        energy = np.sort(fit.sample_stats["energy"], axis=1)
        latents = {"mu": np.repeat(fit.latents["mu"][::64], 64)}
        return {"latents": latents, "sample_stats": fit.sample_stats | {"energy": energy}}

    assert "'mu'" in altered(funnel, apart)["R-hat"].message
    assert {"ESS", "energy"} <= set(altered(funnel, crawling))


def test_particles_are_not_chains(particles):
    diagnosis, tree = particles.diagnose(), particles.to_arviz()
    assert diagnosis.ok
    assert "particle diversity" in diagnosis.overview
    assert "R-hat" not in diagnosis.overview
    assert set(tree.children) == GROUPS
    assert tree.posterior.sizes["chain"] == 1
    assert tree.sample_stats["weight_ess"].arm.values.tolist() == ["a", "b", "c"]
    table = particles.summary()
    error = tree.posterior["value"].mean(["chain", "draw"]).values - table["mean"]
    assert (abs(error) < 0.15 * table["sd"]).all()


def test_worn_particles(particles):
    worn = {"weight_ess": np.array([900, 12, 900]), "diversity": np.array([1, 1, 0.1])}
    found = altered(particles, lambda fit: worn)
    assert (found["weight ESS"].arms, found["diversity"].arms) == (("b",), ("c",))


def test_a_mean_field_guide_on_a_correlated_posterior():
    rng = np.random.default_rng(0)
    bandit = bb.Bandit(2, regression, n_features=2, inference=bb.SVI(guide=AutoNormal), seed=0)
    for arm, correlation in enumerate([0, 0.98]):
        context = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 200)
        bandit.update(arm, rng.normal(context.sum(1)), context)
    (found,) = bandit.diagnose().problems
    assert (found.check, found.arms) == ("Pareto k", (1,))
    assert "R-hat" not in bandit.diagnose().overview
    tree = bandit.to_arviz()
    assert set(tree.children) == GROUPS
    assert tree.sample_stats["pareto_k"].sel(arm=1) > 0.7
    bandit = bb.Bandit(2, regression, n_features=2, inference=RICHER, seed=0)
    bandit.update(1, rng.normal(context.sum(1)), context)
    assert "AutoMultivariateNormal" in found.remedy
    assert bandit.diagnose().ok


@pytest.mark.slow
def test_the_non_centred_form_mends_a_funnel():
    model = numpyro.handlers.reparam(centred, {"theta": LocScaleReparam(0)})
    bandit = bb.Bandit(8, model, inference=bb.NUTS(target_accept_prob=0.95), seed=0)
    bandit.update(np.arange(8), [28, 8, -3, 7, -1, 1, 18, 12])
    assert bandit.diagnose().ok


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "few", "more"),
    [
        ("ESS", bb.NUTS(num_samples=32), bb.NUTS(num_samples=500)),
        ("weight ESS", bb.SMC(num_particles=64), bb.SMC(num_particles=1000)),
    ],
)
def test_more_draws_mend_too_few(check, few, more):
    made = example("gaussian_independent")
    for route in few, more:
        bandit = bb.Bandit(3, made.model, inference=route, seed=0)
        bandit.update(made.arm, made.reward)
        found = {problem.check: problem.bears_on_ranking for problem in bandit.diagnose().problems}
        assert found.get(check) if route is few else not found


@pytest.mark.slow
def test_a_high_pareto_k_is_a_problem_only_if_the_values_move():
    made = example("gaussian_independent")
    bandit = bb.Bandit(3, made.model, inference="svi", seed=0)
    bandit.update(made.arm, made.reward)

    def tilting(site):
        def change(fit):
            x = fit.guide[site]
            return {"pareto_k": np.full(3, 0.9), "log_ratio": 0.6 * x / x.std(1, keepdims=True)}

        return change

    assert not altered(bandit, tilting("sigma"))
    assert altered(bandit, tilting("mu"))["Pareto k"].bears_on_ranking
