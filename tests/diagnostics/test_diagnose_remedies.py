"""Each remedy that a finding gives mends the case when it is followed."""

import copy

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from gallery import gallery_model
from numpyro import plate, sample
from planted import fresh, notes, problems, problems_of, taught
from scipy.special import expit

import bayesbandit as bb

slow = pytest.mark.slow
N = 600


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def positive(name, centre=0.0, sd=1.5):
    return sample(name, dist.LogNormal(centre, sd))


def share(name):
    return sample(name, dist.Beta(1, 1))


def hurdle_amounts(reward=None):
    loc = sample("loc", dist.Normal(0, 3))
    sample("y", dist.HurdleLogNormal(share("gate"), loc, positive("scale", -1, 0.5)), obs=reward)


def hurdle_counts(reward=None):
    counts = dist.HurdleNegativeBinomial2(share("gate"), positive("mean", 2), positive("k", 2))
    sample("y", counts, obs=reward)


def varying_rate(trials, reward=None):
    rate, k = share("rate"), positive("k", 4)
    sample("y", dist.BetaBinomial(rate * k, (1 - rate) * k, trials), obs=reward)


def categories(reward=None):
    bb.models.dirichlet_categorical(reward, concentration=jnp.full(21, 0.2))


def log_normal(reward=None):
    loc = sample("loc", dist.Normal(0, 3))
    sample("y", dist.LogNormal(loc, positive("scale", -0.5, 0.5)), obs=reward)


def two_groups(reward=None):
    centre, gap = sample("centre", dist.Normal(0, 1)), positive("gap", 0, 1)
    parts = dist.Normal(centre + gap * jnp.array([-1, 1]), positive("scale", -1, 1))
    sample("y", dist.MixtureSameFamily(dist.Categorical(jnp.full(2, 0.5)), parts), obs=reward)


def humps(rng):
    return rng.normal(rng.choice([-1, 1], N), 0.3)


# The model at fault, its rewards, the finding, words of its remedy, and the model that they name.
LIKELIHOODS = [
    ("gaussian", lambda rng: rng.random(N) < 0.2, "zeros", "beta_bernoulli", "clicks"),
    ("known", lambda rng: rng.normal(0, 2, N), "overdispersion", "gaussian", "gaussian"),
    ("known", lambda rng: rng.normal(0, 0.4, N), "underdispersion", "gaussian", "gaussian"),
    ("gaussian", lambda rng: rng.choice([1, 4, 5], N), "shape", "dirichlet", categories),
    ("counts", lambda rng: rng.choice([6, 12], N), "shape", "dirichlet", categories),
    ("counts", lambda rng: rng.binomial(20, 0.9, N), "underdispersion", "dirichlet", categories),
]
GENERAL_LIKELIHOODS = [
    (
        "gaussian",
        lambda rng: (rng.random(N) < 0.3) * rng.lognormal(1, 0.5, N),
        *("zeros", "HurdleLogNormal", hurdle_amounts),
    ),
    (
        "counts",
        lambda rng: (rng.random(N) < 0.7) * rng.poisson(9, N),
        *("zeros", "HurdleNegativeBinomial2", hurdle_counts),
    ),
    (
        "counts",
        lambda rng: rng.negative_binomial(5, 0.3, N),
        *("overdispersion", "dist.NegativeBinomial2", gallery_model("overdispersed_counts")),
    ),
    ("gaussian", lambda rng: rng.lognormal(1, 0.7, N), "tails", "LogNormal", log_normal),
    (
        "gaussian",
        lambda rng: rng.standard_t(2.5, N),
        "tails",
        "StudentT",
        gallery_model("student_t"),
    ),
    ("gaussian", humps, "shape", "MixtureSameFamily", two_groups),
]


@pytest.mark.parametrize(
    ("model", "rewards", "check", "words", "mended"),
    [*LIKELIHOODS, *(pytest.param(*case, marks=slow) for case in GENERAL_LIKELIHOODS)],
)
def test_another_likelihood(rng, model, rewards, check, words, mended):
    log = {"arm": 0, "reward": rewards(rng)}
    assert words in problems_of(model, 1, **log)[check].remedy
    assert not problems_of(mended, 1, **log)


@slow
def test_clicks_under_linear(rng):
    x = rng.normal(size=(N, 1))
    log = {"arm": 0, "reward": rng.random(N) < expit(x[:, 0] - 1), "context": x}
    found = problems_of("linear", 1, **log)
    assert "bb.models.logistic" in found["zeros"].remedy
    assert "Hurdle" not in str(found)
    assert not problems_of(bb.models.logistic, 1, **log)


@slow
def test_a_rate_that_varies(rng):
    log = {"arm": 0, "reward": rng.binomial(1000, rng.beta(10, 90, 60)), "trials": 1000}
    assert "BetaBinomial" in problems_of("clicks", 1, **log)["overdispersion"].remedy
    assert not problems_of(varying_rate, 1, **log)


def test_rates_that_vary_too_little(rng):
    clicks = rng.normal(30_000, 20, 60).round()
    found = problems_of("clicks", 1, arm=0, reward=clicks, trials=100_000)
    assert "divided by its trials" in found["underdispersion"].remedy
    bandit = bb.Bandit(1, bb.models.gaussian, prior={"mean": 0.3, "scale": 2e-4}, seed=0)
    bandit.update(0, clicks / 100_000)
    assert bandit.diagnose().ok


def test_summaries_of_days_that_differ(rng):
    means, summary = rng.normal(0, 3, 60), {"trials": 100, "sd": np.full(60, 10.0)}
    found = problems_of("gaussian", 1, arm=0, reward=means, **summary)
    assert "without trials= and sd=" in found["overdispersion"].remedy
    assert not problems_of("gaussian", 1, arm=0, reward=means)


def test_summaries_with_another_sigma(rng):
    log = {"arm": 0, "reward": rng.normal(0, 0.3, 20), "trials": 100, "sd": np.full(20, 3.0)}
    assert "bb.models.gaussian" in problems_of("known", 1, **log)["overdispersion"].remedy
    assert not problems_of("gaussian", 1, **log)


def test_a_group_in_the_context(rng):
    reward = humps(rng)
    assert "the context" in problems_of("gaussian", 1, arm=0, reward=reward)["shape"].remedy
    assert not problems_of("linear", 1, arm=0, reward=reward, context=np.sign(reward)[:, None] * 2)


def test_an_error_among_the_rewards(rng):
    reward = np.append(rng.normal(size=N), 9999)
    assert "without those rows" in problems_of("gaussian", 1, arm=0, reward=reward)["tails"].remedy
    assert not problems_of("gaussian", 1, arm=0, reward=reward[:-1])


def test_drift(rng):
    later = np.arange(6000) >= 4200
    arm, reward = rng.integers(2, size=6000), rng.normal(0.5 * later)
    for options in {}, {"log": {"arm": arm, "reward": reward}}:
        remedy = problems(taught("gaussian", arm, reward, 2), **options)["drift"].remedy
        recent = int(remedy.split("%")[0].split()[-1]) * 60
        assert recent == pytest.approx(1800, abs=120)
        assert not problems_of("gaussian", arm=arm[-recent:], reward=reward[-recent:])
    assert not problems_of("linear", arm=arm, reward=reward, context=later[:, None] * 1.0)
    bandit = copy.copy(fresh("gaussian", 2, 0.997))
    for part in np.split(np.arange(6000), 60):
        bandit.update(arm[part], reward[part])
    assert bandit.diagnose().ok
    assert bandit.summary()["mean"].tolist() == pytest.approx([0.5, 0.5], abs=0.2)


def test_a_prior_in_other_units(rng):
    reward = rng.normal(2500, 1, 50)
    assert "widen" in problems(taught("known", 0, reward, 1))["prior conflict"].remedy
    prior = {"mean": 0, "sd": 5000, "sigma": 1}
    bandit = bb.Bandit(1, bb.models.gaussian_known_sigma, prior=prior, seed=0)
    bandit.update(0, reward)
    assert bandit.diagnose().ok


def test_unstable_moments():
    for shape in 1, 3:
        bandit = bb.Bandit(
            1, bb.models.gamma_exponential, prior={"shape": shape, "rate": 1}, seed=0
        )
        assert bandit.diagnose().ok == (shape == 3)


def test_arms_that_a_curve_cannot_follow(rng):
    def line(arm, reward=None):
        sample("y", dist.Normal(sample("slope", dist.Normal(0, 2)) * arm, 1), obs=reward)

    def with_offsets(arm, n_arms, reward=None):
        slope = sample("slope", dist.Normal(0, 2))
        with plate("arms", n_arms):
            offset = sample("offset", dist.Normal(0, 1))
        sample("y", dist.Normal(slope * arm + offset[arm], 1), obs=reward)

    arm = np.arange(N) % 3
    log = {"arm": arm, "reward": rng.normal(np.take([0, 0.8, 0.5], arm))}
    found = problems_of(line, 3, **log)["level"]
    assert (found.arms[0], found.bears_on_ranking) == (1, True)
    assert "a term of its own" in found.remedy
    assert not problems_of(with_offsets, 3, **log)


@slow
def test_a_likelihood_whose_mean_is_not_that_of_the_rewards(rng):
    def gamma(reward=None):
        sample("y", dist.Gamma(positive("shape"), positive("rate")), obs=reward)

    log = {"arm": 0, "reward": rng.gamma(0.8, 1, 2000)}
    assert "dist.Gamma" in problems_of(log_normal, 1, **log)["level"].remedy
    assert not problems_of(gamma, 1, **log)


@pytest.mark.parametrize(
    ("check", "words", "term"),
    [
        ("curvature", "square", lambda x: x[:, 0] ** 2),
        ("interaction", "product", lambda x: x[:, 0] * x[:, 1]),
    ],
)
def test_a_missing_term(rng, check, words, term):
    x = rng.normal(size=(N, 2))
    log = {"arm": 0, "reward": rng.normal(x[:, 1] + 0.4 * term(x))}
    assert words in problems_of("linear", 1, context=x, **log)[check].remedy
    assert not problems_of("linear", 1, context=np.column_stack([x, term(x)]), **log)


def test_a_feature_in_small_units(rng):
    x = rng.normal(0, 1e-4, N)
    reward = rng.normal(x / 1e-4)
    found = problems_of("linear", 1, arm=0, reward=reward, context=x[:, None])
    assert "features=" in found["slope"].remedy
    bandit = bb.Bandit(
        1, bb.models.linear, prior={"mean": 0, "scale": 1}, features={"x": x}, seed=0
    )
    bandit.update(0, reward, {"x": x})
    assert bandit.diagnose().ok


def test_sorted_rows(rng):
    arm, reward = np.arange(9000) % 2, rng.normal(size=9000)
    order = np.argsort(reward)
    bandit = taught("known", arm[order], reward[order], 2)
    assert "in order of time" in notes(bandit)["order"].remedy
    assert not bandit.diagnose(log={"arm": arm, "reward": reward}).findings


@pytest.mark.parametrize("days", [1, 20])
def test_means_that_are_weighted_by_their_counts(rng, days):
    x, arm = rng.normal(size=(2 * days, 400)), np.arange(2 * days) % 2
    found = problems(taught("gaussian", arm, x.mean(1), 2, weight=400))["repeats"]
    assert found.bears_on_ranking
    assert "trials= and its sd as sd=" in found.remedy
    assert not problems(taught("gaussian", arm, x.mean(1), 2, trials=400, sd=x.std(1, ddof=1)))
    assert not problems(taught("gaussian", arm, x.mean(1), 2))
    assert "repeats" not in problems(taught("known", arm, x.mean(1), 2, weight=400))


def test_one_rounded_mean_for_each_arm():
    assert "repeats" in problems(taught("gaussian", [0, 1], [0.3, 0.4], 2, weight=1000))
    for sd in 0, 1:
        mended = taught("gaussian", [0, 1], [0.3, 0.4], 2, trials=1000, sd=sd)
        assert "repeats" not in problems(mended)


@pytest.mark.parametrize("dtype", [np.float32, float])
def test_a_table_of_rounded_rewards_has_no_false_repeats(rng, dtype):
    reward, count = np.unique(rng.normal(size=50_000).round(2).astype(dtype), return_counts=True)
    assert not problems(taught("gaussian", 0 * count, reward, 1, weight=count))


def test_categories_in_another_spelling(rng):
    device, reward = rng.choice(["Phone", "Desktop"], N), rng.normal(size=N)

    def learned(sample, cells):
        prior, features = {"mean": 0, "scale": 1}, {"device": sample}
        bandit = bb.Bandit(1, bb.models.linear, prior=prior, features=features, seed=0)
        bandit.update(0, reward, {"device": cells})
        return bandit

    found = problems(learned(["phone", "desktop"], device))["unknown categories"]
    assert "100% of the rows 'device'" in found.message
    assert not learned(["phone", "desktop"], np.char.lower(device)).diagnose().findings
    assert not learned(device, device).diagnose().findings
    gaps = np.where(np.arange(N) % 4, None, device)
    assert list(notes(learned(gaps, gaps))) == ["unknown categories"]
