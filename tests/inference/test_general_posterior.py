"""What a posterior of weighted draws must do besides being accurate."""

import copy

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from gallery import gallery_model
from numpyro.contrib.control_flow import scan
from numpyro.infer.autoguide import AutoDelta, AutoLaplaceApproximation, AutoNormal
from scipy import stats

import bayesbandit as bb
from bayesbandit.numerics.random import NumpyRandom

slow = pytest.mark.slow
BOTH_STORES = pytest.mark.parametrize("kept", [False, True], ids=["statistics", "rows"])


class Kept(dist.Normal):
    """A Normal that is not recognised, so that every row is kept."""


def normal(reward=None, kept=False):
    mu = numpyro.sample("mu", dist.Normal(0.0, 2.0))
    numpyro.sample("reward", (Kept if kept else dist.Normal)(mu, 1.0), obs=reward)


def unknown_sigma(reward=None):
    mu = numpyro.sample("mu", dist.Normal(0.0, 1e10))
    sigma = numpyro.sample("sigma", dist.HalfCauchy(10.0))
    numpyro.sample("reward", dist.Normal(mu, sigma), obs=reward)


def pooled(arm, n_arms, reward=None):
    centre = numpyro.sample("centre", dist.Normal(0.0, 3.0))
    z = numpyro.sample("z", dist.Normal(0.0, 0.5).expand([n_arms]))
    numpyro.sample("reward", dist.Normal(centre + z[arm], 1.0), obs=reward)


def bounded(reward=None):
    top = numpyro.sample("top", dist.Uniform(0.0, 10.0))
    numpyro.factor("nothing", 0.0)
    numpyro.sample("reward", dist.Uniform(0.0, top), obs=reward)


def bandit_of(kept=False, inference="smc", **options):
    return bb.Bandit(3, normal, prior={"kept": kept}, inference=inference, seed=0, **options)


def rng(lanes=1):
    return NumpyRandom(np.random.default_rng(0), lanes)


def assert_near(draws, mean, sd):
    np.testing.assert_array_less(abs(draws.mean(0) - mean) / sd, 0.15)
    np.testing.assert_array_less(abs(draws.std(0) / sd - 1), 0.15)


def assert_exact(bandit, count, total):
    precision = 0.25 + np.array(count)
    assert_near(np.asarray(bandit.draws(20_000)), np.array(total) / precision, precision**-0.5)


def test_auto_follows_the_number_of_latents():
    def skewed(arm, n_arms, reward=None):
        centre = numpyro.sample("centre", dist.Normal())
        mu = numpyro.sample("mu", dist.Gumbel(centre).expand([n_arms]))
        numpyro.sample("reward", dist.Normal(mu[arm]), obs=reward)

    few, many = bb.Bandit(15, skewed), bb.Bandit(16, skewed)
    assert (few.route, many.route) == ("smc", "nuts")
    assert "17 latents" in many.explain()
    assert "sufficient statistics" in many.explain()


@pytest.mark.parametrize(
    "make",
    [
        lambda: bandit_of(inference="gibbs"),
        lambda: bandit_of(inference=bb.SMC),
        lambda: bandit_of(True, inference="conjugate"),
        lambda: bb.SMC(num_particles=1000.5),
        lambda: bb.NUTS(num_chains=1),
        lambda: bb.NUTS(target_accept_prob=1),
        lambda: bb.SVI(step_size=np.nan),
        lambda: bb.SVI(AutoDelta),
        lambda: bandit_of(inference=bb.SVI(lambda: None)),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError, match=r"must|Use"):
        make()


@BOTH_STORES
def test_weights_merging_and_a_new_arm(kept):
    base = bandit_of(kept)
    base.update(0, 1.0, weight=4)
    left, right = copy.deepcopy(base), copy.deepcopy(base)
    left.update([1, 1, 2], [2.0, 3.0, 50.0], weight=[1, 2.5, 0])
    right.update([0, 1], [3.0, -1.0], weight=30)
    left.merge(right, base=base)
    assert_exact(left, [34, 33.5, 0], [94, -20.5, 0])
    left.add_arm(3)
    assert_exact(left, [34, 33.5, 0, 0], [94, -20.5, 0, 0])


@BOTH_STORES
def test_decay_forgets_towards_the_prior(kept):
    bandit = bandit_of(kept, decay=0.98)
    bandit.update(0, 3.0, weight=1000)
    for _ in range(300):
        bandit.update(1, -1.0)
    count = np.array([1000 * 0.98**300, (1 - 0.98**300) / 0.02, 0])
    assert_exact(bandit, count, count * [3, -1, 0])
    bandit.update(2, 1.0, weight=1e6)
    assert_exact(bandit, [0, 0, 1e6], [0, 0, 1e6])


@BOTH_STORES
def test_a_saved_bandit_continues_exactly(kept, tmp_path):
    def play(bandit, rewards):
        for reward in rewards:
            bandit.update(bandit.choose(), reward)
        return np.asarray(bandit.draws(5))

    bandit, rewards = bandit_of(kept), np.random.default_rng(0).normal(size=(2, 60))
    play(bandit, rewards[0])
    bandit.save(tmp_path / "saved")
    loaded = bb.load(tmp_path / "saved", normal)
    np.testing.assert_array_equal(play(loaded, rewards[1]), play(bandit, rewards[1]))


@pytest.mark.parametrize("kept", [pytest.param(False, marks=slow), True])
def test_compilations_are_logarithmic_in_the_rows(kept, compilations):
    generator, bandit = np.random.default_rng(0), bandit_of(kept, bb.SMC(65))
    compilations.clear()
    for size in generator.geometric(0.3, 10_000):
        bandit.update(generator.integers(3, size=size), generator.normal(size=size))
    assert 1 <= len(compilations) <= np.log2(10_000) / 2


def test_a_billion_rows_far_from_zero():
    bandit = bb.Bandit(2, unknown_sigma, seed=0)
    bandit.update([0, 0, 1, 1], 1e9 + np.array([-1, 1, 0, 2]), weight=5e8)
    assert_near(np.asarray(bandit.draws(20_000)) - 1e9, np.array([0, 1]), 1e9**-0.5)
    size = sum(np.asarray(x).nbytes for x in jax.tree.leaves(bandit.state.posterior))
    bandit.update(0, 1e9)
    assert bandit.state.posterior.count[0, 0] == 1e9 + 1
    assert size == sum(np.asarray(x).nbytes for x in jax.tree.leaves(bandit.state.posterior))


def test_identical_rewards_leave_finite_draws():
    bandit = bb.Bandit(2, unknown_sigma, seed=0)
    for _ in range(20):
        bandit.update(0, 5.0)
        assert np.isfinite(bandit.draws(100)).all()


@pytest.mark.parametrize("name", ["gaussian_independent", pytest.param("student_t", marks=slow)])
def test_an_arm_with_a_few_identical_rewards_is_still_explored(name):
    bandit = bb.Bandit(2, gallery_model(name), seed=0)
    bandit.update(0, [3.0, 3.0, 3.0])
    bandit.update(1, 3.3 + np.linspace(-0.5, 0.5, 200))
    assert bandit.probabilities()[0] > 0.1


@slow
def test_mostly_identical_rewards_under_heavy_tails():
    bandit = bb.Bandit(1, gallery_model("student_t"), seed=0)
    for reward in [0.0] * 30 + [1.0, 0.0, 0.0, 2.0]:
        bandit.update(0, reward)
    # The 32 zeros share one deviation of the prior's median σ, half of them on either side.
    step = stats.halfnorm.median(scale=2) / 32**0.5
    mu, sigma, extra = np.ix_(*map(np.linspace, (-0.4, 0.1, 0.1), (0.5, 0.9, 80), (90, 80, 200)))
    density = stats.norm.pdf(mu, 0, 5) * stats.halfnorm.pdf(sigma, 0, 2)
    density = density * stats.gamma.pdf(extra, 2, scale=10)
    for reward, count in ((-step, 16), (step, 16), (1, 1), (2, 1)):
        density *= stats.t.pdf(reward, 2 + extra, mu, sigma) ** count
    marginal, mu = density.sum((1, 2)), mu.ravel()
    mean = np.average(mu, weights=marginal)
    sd = np.average((mu - mean) ** 2, weights=marginal) ** 0.5
    assert_near(bandit.draws(20_000)[:, 0], mean, sd)


@slow
def test_an_arm_that_returns_with_another_prior_is_fitted_again():
    def centred(reward=None, centre=0.0):
        mu = numpyro.sample("mu", dist.Normal(centre, 2.0))
        numpyro.sample("reward", dist.Normal(mu, 1.0), obs=reward)

    bandit = bb.Bandit(3, centred, prior={"centre": 5.0}, inference="smc", seed=0)
    bandit.update(0, 1.0)
    bandit.remove_arm(0)
    bandit.add_arm(0, centre=0.0)
    assert_near(bandit.draws(20_000)[:, 0], 0.8, 1.25**-0.5)


def test_data_far_from_the_prior_is_reached():
    bandit = bandit_of()
    bandit.update(0, 300.0, weight=100)
    assert_exact(bandit, [100, 0, 0], [30_000, 0, 0])
    bandit.update([0, 1], [300.0, 1e6])
    assert_exact(bandit, [101, 1, 0], [30_300, 1e6, 0])


def test_a_support_that_depends_on_a_latent():
    bandit = bb.Bandit(1, bounded, seed=0)
    bandit.update(0, 1.0, weight=100)
    bandit.update(0, 4.0)  # impossible under every present draw
    exact = stats.truncpareto(100, 2.5, scale=4)
    assert_near(np.asarray(bandit.draws(20_000)), exact.mean() / 2, exact.std() / 2)
    before = bandit.state
    with pytest.raises(bb.FitError, match="impossible"):
        bandit.update(0, 11.0)
    assert bandit.state.posterior is before.posterior


@slow
def test_a_flat_prior():
    def flat(reward=None):
        mu = numpyro.sample("mu", dist.ImproperUniform(dist.constraints.real, (), ()))
        numpyro.sample("reward", dist.Normal(mu, 1.0), obs=reward)

    bandit = bb.Bandit(2, flat, seed=0)
    bandit.update(0, 5000.0, weight=4)
    assert_near(np.asarray(bandit.draws(20_000))[:, 0], 5000, 0.5)
    assert bandit.probabilities()[1] == pytest.approx(0.5, abs=0.07)


@pytest.mark.parametrize("policy", [bb.Greedy(), bb.BayesUCB(0.9)], ids=["mean", "quantile"])
@pytest.mark.parametrize("model", [normal, pooled])
def test_identical_arms_tie(model, policy):
    bandit = bb.Bandit(3, model, policy=policy, inference="smc", seed=0)
    np.testing.assert_allclose(bandit.probabilities(), 1 / 3)
    bandit.update(0, -9.0, weight=3)
    np.testing.assert_allclose(bandit.probabilities(), [0, 0.5, 0.5])


def test_arms_whose_priors_differ_a_little_do_not_tie():
    def model(arm, reward=None):
        z = numpyro.sample("z", dist.Normal(0, np.array([1, 1.3, 1])))
        numpyro.sample("reward", dist.StudentT(4, z[arm], 1), obs=reward)

    bandit = bb.Bandit(3, model, policy=bb.BayesUCB(c=2), seed=0)
    np.testing.assert_allclose(bandit.summary()["sd"], [1, 1.3, 1], rtol=0.07)
    assert bandit.probabilities().tolist() == [0, 1, 0]


def test_a_random_walk_over_the_arms_written_with_scan():
    def model(arm, n_arms, reward=None):
        def step(level, _):
            level = numpyro.sample("level", dist.Normal(level, 1))
            return level, level

        _, levels = scan(step, 0.0, None, length=n_arms)
        numpyro.sample("reward", dist.Normal(levels[arm], 1), obs=reward)

    bandit = bb.Bandit(3, model, seed=0)
    np.testing.assert_allclose(bandit.summary()["sd"] ** 2, [1, 2, 3], rtol=0.13)
    bandit.update(1, 6.0)
    # The covariances with the reward are 1, 2 and 2, and its variance is 3.
    for draws, mean, variance in zip(bandit.draws(20_000).T, [2, 4, 4], [2, 2, 5], strict=True):
        assert_near(draws, mean, (variance / 3) ** 0.5)


def test_an_arm_beyond_its_particles_is_not_starved():
    bandit = bandit_of(inference=bb.SMC(64))
    bandit.update([0, 1], [5.2, -9.0], weight=1e4)
    chances = []
    for _ in range(400):
        bandit.update(np.zeros(256, int), np.full(256, 5.2))
        chances.append((np.asarray(bandit.draws(2000))[:, 2] > 5.2).mean())
    assert min(chances) == 0
    assert np.mean(chances) == pytest.approx(stats.norm.sf(2.6), rel=0.4)


@slow
def test_a_new_arm_starts_from_what_the_others_taught():
    bandit = bb.Bandit(3, pooled, inference="smc", seed=0)
    bandit.update([0, 1, 2], [4.0, 5.0, 6.0], weight=1e6)
    bandit.add_arm(3)
    variance = 1 / (1 / 9 + 3 / 0.25)
    draws = np.asarray(bandit.draws(20_000))[:, 3]
    assert_near(draws, variance * 15 / 0.25, np.sqrt(variance + 0.25))


def test_values_at_many_contexts():
    def slope(context, reward=None):
        w = numpyro.sample("w", dist.Normal(0.0, 2.0))
        numpyro.sample("reward", dist.Normal(w * context[:, 0], 1.0), obs=reward)

    bandit = bb.Bandit(2, slope, inference="smc", n_features=1, seed=0)
    bandit.update([0, 1], [2.0, -1.0], [[1.0], [1.0]], weight=15.75)
    x = np.linspace(0.5, 2, 3000)
    values = bandit.state.posterior.values(x[None], rng(3000))
    mean = np.array([[2], [-1]]) * 15.75 / 16

    def standard(value):
        return (value / x - mean) * 4

    assert_near(standard(values.draw()).T, 0, 1)
    np.testing.assert_allclose(standard(values.mean), 0, atol=0.15)
    np.testing.assert_allclose(values.sd / x * 4, 1, atol=0.1)
    np.testing.assert_allclose(standard(values.quantile(stats.norm.cdf(1))), 1, atol=0.2)
    np.testing.assert_allclose(values.cdf(mean * x), 0.5, atol=0.06)
    np.testing.assert_allclose(values.excess(mean * x)[0] / x * 4, stats.norm.pdf(0), atol=0.08)


@slow
def test_compiled_rows_learn_decay_and_run_out_of_room():
    agent = bandit_of(True, bb.SMC(2048), decay=0.99).agent(steps=200)

    def learn(state, key):
        return agent.update(state, key, 0, 1.5), state.posterior.failed

    keys = jax.random.split(jax.random.key(0), 202)
    state, failed = jax.lax.scan(learn, agent.init(keys[0]), keys)
    assert failed.ravel().tolist() == [False] * 201 + [True]
    posterior, count = state.posterior, (1 - 0.99**202) / 0.01
    mean = float(posterior.draws.weights[0, 0] @ posterior.table[0, 0, 0])
    assert abs(mean - 1.5 * count / (count + 0.25)) < 0.15 / np.sqrt(count)


@slow
def test_a_failed_fit_stops_a_simulation():
    env = bb.envs.Gaussian([20.0, 20.0])  # no value of the latent allows these
    with pytest.raises(RuntimeError, match="failed in run"):
        bb.simulate(env, {"far": bb.Bandit(2, bounded)}, steps=50, runs=2, seed=0)


def test_the_record_of_nuts_is_of_fresh_chains():
    bandit = bb.Bandit(3, bb.models.beta_bernoulli, inference="nuts", seed=0)
    bandit.update(0, 30, trials=100)
    bandit.update(0, 10, trials=20)  # taken by reweighting alone
    fit = bandit.state.posterior.fit(rng())
    assert fit.chains == 4
    assert fit.weight_ess[0] < 0.9 * 2048
    assert fit.latents["rate"].shape == (3, 4 * 512)
    assert fit.sample_stats["energy"].shape == (4, 512, 3)
    assert_near(fit.latents["rate"][0], 41 / 122, stats.beta(41, 81).std())


@slow
def test_a_centred_funnel_records_its_divergences():
    def funnel(arm, n_arms, reward=None):
        tau = numpyro.sample("tau", dist.HalfCauchy(5.0))
        theta = numpyro.sample("theta", dist.Normal(0.0, tau).expand([n_arms]))
        numpyro.sample("reward", dist.Normal(theta[arm], 10.0), obs=reward)

    bandit = bb.Bandit(8, funnel, inference="nuts", seed=0)
    bandit.update(np.arange(8), [20.0, 0, -11, -1, -9, -7, 10, 4])
    assert bandit.state.posterior.fit(rng()).sample_stats["diverging"].any()


@slow
def test_chains_in_different_modes_raise():
    def squared(reward=None):
        x = numpyro.sample("x", dist.Normal(0.0, 2.0))
        numpyro.sample("reward", dist.Normal(x**2, 1.0), obs=reward)

    bandit = bb.Bandit(1, squared, inference=bb.NUTS(num_chains=16, num_samples=64), seed=0)
    with pytest.raises(bb.FitError, match="do not agree"):
        bandit.update(0, 4.0, weight=100)
    bandit = bb.Bandit(1, squared, seed=0)
    bandit.update(0, 4.0, weight=100)
    x = bandit.state.posterior.latents(rng(), 4000)["x"]
    assert (x > 0).mean() == pytest.approx(0.5, abs=0.07)


def written(reward=None):
    scale = jnp.exp(numpyro.param("log_scale", 0.0))
    numpyro.sample("mu", dist.Normal(numpyro.param("loc", 0.0), scale))


@slow
@pytest.mark.parametrize("guide", [AutoNormal, AutoLaplaceApproximation, written])
def test_other_guides(guide):
    bandit = bandit_of(True, bb.SVI(guide))
    bandit.update([0, 1], [3.0, -1.0], weight=[50, 3])
    assert_exact(bandit, [50, 3, 0], [150, -3, 0])
    assert (bandit.state.posterior.fit(rng()).steps > 0).tolist() == [True, True, False]


@slow
def test_pareto_k_tells_a_poor_guide_from_a_good_one():
    def ridge(reward=None):
        x = numpyro.sample("x", dist.Normal(0.0, 2.0).expand([4]))
        numpyro.sample("reward", dist.Normal(x.sum(), 1.0), obs=reward)

    found = []
    for guide in (None, AutoNormal):
        bandit = bb.Bandit(1, ridge, inference=bb.SVI(guide), seed=0)
        bandit.update(0, 1.0, weight=10)
        found.append(bandit.state.posterior.fit(rng()).pareto_k[0])
    assert found[0] < 0.5 < 0.7 < found[1]
