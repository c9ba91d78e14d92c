"""The export holds the right numbers under the right names, and ArviZ takes it as it is."""

import arviz_plots as azp
import arviz_stats as azs
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import bayesbandit as bb
from bayesbandit.diagnostics import export

SAMPLE = ["chain", "draw"]
ARM, REWARD = np.arange(40) % 2, np.random.default_rng(0).normal(np.arange(40) % 2)


def normal(sigma):
    prior = {"mean": 0, "sd": 2, "sigma": sigma}
    bandit = bb.Bandit(["a", "b"], bb.models.gaussian_known_sigma, prior=prior, seed=0)
    bandit.update(np.array(["a", "b"])[ARM], REWARD)
    return bandit.to_arviz()


@pytest.fixture(scope="module")
def tree():
    return normal(1.0)


def test_every_group_has_its_closed_form(tree):
    precision = 20 + 1 / 4
    means = np.bincount(ARM, REWARD) / precision
    for draws, loc, variance in (
        (tree.posterior["value"].sel(arm="b"), means[1], 1 / precision),
        (tree.prior["mu"].sel(arm="a"), 0, 4),
        (tree.posterior_predictive["reward"].sel(row=3), means[1], 1 + 1 / precision),
        (tree.prior_predictive["reward"].sel(row=2), 0, 5),
    ):
        assert stats.kstest(draws.values.ravel(), stats.norm(loc, variance**0.5).cdf).pvalue > 1e-3
    mu = tree.posterior["mu"].values[..., ARM]
    np.testing.assert_allclose(tree.log_likelihood["reward"], stats.norm.logpdf(REWARD, mu))
    assert (tree.observed_data["reward"] == REWARD).all()
    assert tree.constant_data["chosen"].values[:2].tolist() == ["a", "b"]
    # Each prediction has noise of its own, in every draw and row.
    noise = tree.posterior_predictive["reward"].values - mu
    assert len(np.unique(noise.round(11))) > 0.999 * noise.size


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # in ArviZ 0.8's compare
def test_summary_loo_and_compare(tree):
    table = azs.summary(tree, round_to="none")
    assert list(table.index) == ["mu[a]", "mu[b]", "value[a]", "value[b]"]
    assert table["r_hat"].astype(float).isna().all()
    precision = 19 + 1 / 4
    others = (np.bincount(ARM, REWARD)[ARM] - REWARD) / precision
    exact = stats.norm.logpdf(REWARD, others, (1 + 1 / precision) ** 0.5).sum()
    assert azs.loo(tree).elpd == pytest.approx(exact, abs=0.2)
    assert azs.compare({"wide": normal(3.0), "right": tree}).index[0] == "right"


@pytest.mark.filterwarnings("ignore:Dataset.to_array")  # in ArviZ 1.3's plot_forest
@pytest.mark.parametrize(
    "name", ["plot_forest", "plot_trace", "plot_prior_posterior", "plot_ppc_dist"]
)
def test_plots(tree, name):
    figure = getattr(azp, name)(tree, backend="matplotlib").viz["figure"].item()
    assert any(axes.lines for axes in figure.axes)
    plt.close(figure)


def test_counts_become_single_observations():
    bandit = bb.Bandit([10, "10", "x"], bb.models.beta_bernoulli, seed=0)
    assert set(bandit.to_arviz().children) == {"posterior", "prior", "sample_stats"}
    bandit.update([10, "10", "x"], [3, 9, 1], trials=[40, 50, 10])
    bandit.remove_arm("x")
    tree = bandit.to_arviz()
    assert tree.posterior["arm"].values.tolist() == ["10", "'10'"]
    observed = tree.observed_data["reward"].groupby(tree.constant_data["chosen"])
    assert observed.sum().to_series().to_dict() == {"10": 3, "'10'": 9, "'x'": 1}
    assert tree.observed_data.sizes["row"] == 100
    assert tree.posterior_predictive["reward"].dtype.kind == "i"


def test_the_window_the_log_and_the_bounds_on_memory(monkeypatch):
    monkeypatch.setattr(export, "BUDGET", 10**6)
    monkeypatch.setattr(export, "MAX_ROWS", 4000)
    bandit = bb.Bandit(10_000, bb.models.beta_bernoulli, seed=0)
    log = pd.DataFrame({"arm": np.arange(3000), "reward": np.arange(3000) % 2})
    bandit.update(log["arm"], log["reward"])
    assert bandit.to_arviz().constant_data["chosen"].values.tolist() == list(range(1000, 3000))
    tree = bandit.to_arviz(log=log)
    assert tree.observed_data.sizes["row"] == 3000
    assert max(x.size for group in tree.children.values() for x in group.values()) <= 10**6
    sampled = bandit.to_arviz(log={"arm": [0, 1], "reward": [10**8, 3 * 10**8], "trials": 10**9})
    assert sampled.observed_data.sizes["row"] == 4000
    assert sampled.observed_data["reward"].mean() == pytest.approx(0.2, abs=0.025)


def test_exposure_and_huge_counts():
    bandit = bb.Bandit(1, bb.models.gamma_poisson, prior={"shape": 1, "rate": 1}, seed=0)
    bandit.update(0, [2e12, 6e12], trials=[1e6, 3e6])
    tree = bandit.to_arviz()
    expected = tree.posterior["rate"].values * tree.constant_data["trials"].values
    z = (tree.posterior_predictive["reward"].values - expected) / expected**0.5
    assert stats.kstest(z.ravel(), stats.norm.cdf).pvalue > 1e-3


def plated(context, arm, n_arms, reward=None):
    with numpyro.plate("arms", n_arms):
        level = numpyro.sample("level", dist.Normal())
    w = numpyro.sample("w", dist.Normal().expand([context.shape[1]]).to_event(1))
    bend = numpyro.sample("bend", dist.Normal().expand([3]).to_event(1))
    numpyro.deterministic("twice", 2 * level)
    mean = level[arm] + context @ w + (context[:, :1] ** jnp.arange(2, 5)) @ bend
    numpyro.sample("reward", dist.Normal(numpyro.deterministic("by_row", mean), 1.0), obs=reward)


def sized_by_hand(context, arm, reward=None):
    level = numpyro.sample("level", dist.Normal().expand([3]).to_event(1))
    w = numpyro.sample("w", dist.Normal().expand([3]).to_event(1))
    bend = numpyro.sample("bend", dist.Normal().expand([3]).to_event(1))
    mean = level[arm] + context @ w + (context[:, :1] ** jnp.arange(2, 5)) @ bend
    numpyro.sample("reward", dist.Normal(mean, 1.0), obs=reward)


@pytest.mark.parametrize("model", [plated, sized_by_hand])
def test_three_arms_three_features_and_three_of_something_else(model):
    bandit = bb.Bandit(["a", "b", "c"], model, n_features=["x", "y", "z"], seed=0)
    bandit.remove_arm("b")
    posterior = bandit.to_arviz({"z": 2, "y": 0, "x": 0}).posterior
    expected = {"level": "arm", "w": "feature", "bend": "bend_dim_0", "value": "arm"}
    expected |= {"twice": "arm"} if model is plated else {}
    assert {name: x.dims[2] for name, x in posterior.items()} == expected
    assert posterior["arm"].values.tolist() == ["a", "c"]
    by_hand = posterior["level"] + 2 * posterior["w"].sel(feature="z")
    np.testing.assert_allclose(posterior["value"], by_hand, atol=1e-12)


def test_the_default_context_is_the_mean_of_the_rows():
    bandit = bb.Bandit(2, bb.models.linear, prior={"mean": 0, "scale": 1}, n_features=2, seed=0)
    assert bandit.to_arviz().attrs["context"] == [1, 1]
    log = pd.DataFrame({"arm": [0, 1], "reward": [1.0, 2.0], "y": [0, 4], "x": [1, 5]})
    bandit.update(log["arm"], log["reward"], log[["x", "y"]])
    tree = bandit.to_arviz(log=log)
    assert tree.attrs["context"] == [3, 2]
    assert tree.constant_data["context"].sel(feature="y").values.tolist() == [0, 4]
    assert tree.posterior["weights"].dims[2:] == ("arm", "feature")
    by_hand = tree.posterior["intercept"].values + tree.posterior["weights"].values @ [3, 2]
    np.testing.assert_allclose(tree.posterior["value"], by_hand, atol=1e-12)
