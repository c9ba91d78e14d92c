"""What is assumed of the arms is proved from the model's structure, or not assumed."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from scipy import stats

import bayesbandit as bb
from bayesbandit.model.structure import Layout


def own_rates(arm, n_arms, reward=None):
    rate = numpyro.sample("rate", dist.Beta(1, 1).expand([n_arms]))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def one_curve(arm, dose, reward=None):
    half = numpyro.sample("half", dist.LogNormal(np.log(500), 0.3))
    numpyro.sample("reward", dist.Bernoulli(dose[arm] / (dose[arm] + half)), obs=reward)


def pooled(arm, n_arms, reward=None):
    centre = numpyro.sample("centre", dist.Beta(2, 6))
    with numpyro.plate("arms", n_arms):
        rate = numpyro.sample("rate", dist.Beta(30 * centre, 30 * (1 - centre)))
    numpyro.sample("reward", dist.Bernoulli(rate[arm]), obs=reward)


def centred(arm, n_arms, reward=None):
    raw = numpyro.sample("raw", dist.Normal(0, 1).expand([n_arms]))
    numpyro.sample("reward", dist.Normal((raw - raw.mean())[arm], 1), obs=reward)


def by_half(arm, n_arms, context, reward=None):
    """The weights of the second half of the rows move when an arm is added."""
    w = numpyro.sample("w", dist.Normal(0, 100).expand([2 * n_arms]))
    mean = jnp.where(context[:, 0] > 1000, w[n_arms + arm], w[arm])
    numpyro.sample("reward", dist.Normal(mean, 0.01), obs=reward)


DOSES = {f"{dose} mg": {"dose": dose} for dose in (200, 900, 4000)}


@pytest.mark.parametrize(
    ("model", "arms", "layout", "separable"),
    [
        (bb.models.beta_bernoulli, 3, Layout.INDEPENDENT, True),
        (own_rates, 3, Layout.INDEPENDENT, True),
        (one_curve, DOSES, Layout.SHARED, True),
        (pooled, 3, Layout.HIERARCHICAL, True),
        (centred, 3, Layout.SHARED, False),
    ],
)
def test_the_layout_follows_from_the_structure(model, arms, layout, separable):
    structure = bb.Bandit(arms, model).model.structure
    assert (structure.layout, structure.separable) == (layout, separable)


@pytest.mark.parametrize(
    "width",
    [
        lambda n, _: 5.0 if n == 3 else 1.0,
        lambda n, _: 1.0 if n - 1 != 2 else 5.0,
        lambda n, _: 5.0 if n % 2 else 1.0,
        lambda _, level: 5.0 if len(level) == 3 else 1.0,
        lambda n, _: {3: 5.0}.get(n, 1.0),
        lambda _, level: 5.0 if level.shape == (3,) else 1.0,
    ],
)
def test_a_prior_may_test_the_number_of_arms(width):
    def model(arm, n_arms, level, reward=None):
        mu = numpyro.sample("mu", dist.Normal(level, width(n_arms, level)))
        numpyro.sample("reward", dist.Normal(mu[arm], 1), obs=reward)

    bandit = bb.Bandit({k: {"level": k} for k in range(2)}, model)
    assert bandit.summary()["sd"].tolist() == pytest.approx([1, 1])
    bandit.add_arm(2, level=2)
    assert bandit.summary()["sd"].tolist() == pytest.approx([5, 5, 5])


def test_a_check_that_holds_at_every_size_keeps_the_proof():
    def model(arm, n_arms, dose, reward=None):
        assert dose.shape == (n_arms,) == (len(dose),)
        one_curve(arm, dose, reward)

    assert bb.Bandit(DOSES, model).model.structure.separable


def test_each_arms_latent_series_is_drawn_step_by_step():
    def walk(reward=None):
        def step(x, _):
            return numpyro.sample("x", dist.Normal(x, 1)), None

        last, _ = scan(step, 0.0, None, length=8)
        numpyro.sample("reward", dist.StudentT(5, last, 1), obs=reward)

    draws = bb.Bandit(2, walk, seed=0).draws(4000)
    assert draws.std(0) == pytest.approx([8**0.5] * 2, rel=4 / np.sqrt(4000))


def test_untried_arms_differ_when_the_index_says_so():
    doses = jnp.array([200.0, 900.0, 4000.0])
    half = np.random.default_rng(0).lognormal(np.log(500), 0.3, 200_000)
    expected = [np.mean(dose / (dose + half)) for dose in np.asarray(doses)]
    for arms, model in (
        (3, lambda arm, reward=None: one_curve(arm, doses, reward)),
        (DOSES, one_curve),
    ):
        summary = bb.Bandit(arms, model, seed=0).summary()
        assert summary["mean"].to_numpy() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("route", ["smc", pytest.param("nuts", marks=pytest.mark.slow)])
def test_untried_arms_tie_when_they_are_exchangeable(route):
    bandit = bb.Bandit(4, pooled, inference=route, policy=bb.Greedy(), seed=0)
    bandit.update(0, 0, trials=50)
    assert bandit.probabilities().to_numpy() == pytest.approx([0, 1 / 3, 1 / 3, 1 / 3], abs=0.02)


@pytest.mark.parametrize("route", ["conjugate", "smc"])
def test_weights_are_never_handed_to_another_arm(route):
    bandit = bb.Bandit(2, by_half, n_features=1, inference=route, seed=0)
    bandit.update([0, 1, 0, 1], [10, 20, 30, 40], [[1], [1], [5000], [5000]])
    try:
        bandit.add_arm(2)
    except bb.ModelError:
        assert bandit.arms == [0, 1]
    assert bandit.summary([1])["mean"][:2].tolist() == pytest.approx([10, 20], abs=0.01)
    assert bandit.summary([5000])["mean"][:2].tolist() == pytest.approx([30, 40], abs=0.01)


def test_a_hierarchy_of_ten_thousand_arms_fits_those_with_rows():
    bandit = bb.Bandit(10_000, pooled, seed=0)
    bandit.update(np.arange(20), np.full(20, 50), trials=100)
    draws = bandit.draws(2000)[:, [0, 9999]]

    centre = np.linspace(0.001, 0.999, 2000)
    a, b = 30 * centre, 30 * (1 - centre)

    weight = stats.beta.pdf(centre, 2, 6) * stats.betabinom.pmf(50, 100, a, b) ** 20
    expected = [np.average(x, weights=weight) for x in ((a + 50) / 130, centre)]
    assert draws.mean(0) == pytest.approx(expected, abs=4 * 0.1 / np.sqrt(2000))


def spread(reward=None, centre=0.0):
    mu = numpyro.sample("mu", dist.Normal(centre, 1))
    numpyro.sample("reward", dist.StudentT(5, mu, 1), obs=reward)


def test_untried_arms_share_their_prior_draws():
    bandit = bb.Bandit(100_000, spread, seed=0)
    bandit.update(77, np.full(200, 3.0))
    held = sum(np.asarray(x).nbytes for x in bandit.state.posterior.saved().values())
    assert held < 20e6  # a set of draws for each arm would be gigabytes
    assert bandit.choose(among=[5, 77, 99_999], n=100).tolist().count(77) > 90


def test_more_draws_than_fit_in_memory_are_refused():
    arms = {i: {"centre": float(i)} for i in range(100_000)}
    with pytest.raises(ValueError, match="has room for"):
        bb.Bandit(arms, spread)
