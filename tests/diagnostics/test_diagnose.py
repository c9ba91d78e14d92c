"""Planted faults are named, and sound bandits are left in peace."""

import copy
import pickle

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from planted import fresh, notes, problems, problems_of, taught
from scipy import stats

import bayesbandit as bb
from bayesbandit.diagnostics.conflict import surprise


@pytest.fixture
def rng():
    return np.random.default_rng(1)


@pytest.mark.parametrize("arms", [3, 200])
def test_a_gaussian_on_mostly_zeros(rng, arms):
    reward = (rng.random(2000) < 0.05) * rng.lognormal(2, 0.5, 2000)
    found = problems(taught("gaussian", rng.integers(arms, size=2000), reward, arms))
    assert "Hurdle" in found["zeros"].remedy
    assert "where the model expects 0%" in found["zeros"].message
    assert "drift" not in found


@pytest.mark.parametrize("arms", [3, 200])
def test_a_poisson_on_overdispersed_counts(rng, arms):
    reward = rng.negative_binomial(2, 2 / 7, 2000)
    found = problems(taught("counts", rng.integers(arms, size=2000), reward, arms))
    assert "NegativeBinomial" in found["overdispersion"].remedy
    assert "drift" not in found


def test_one_misfit_arm_among_many_is_named_until_it_is_removed(rng):
    arm = rng.integers(20, size=2000)
    reward = np.where(arm == 7, rng.negative_binomial(2, 2 / 7, 2000), rng.poisson(5, 2000))
    bandit = taught("counts", arm, reward, 200)
    assert problems(bandit)["overdispersion"].arms == (7,)
    bandit.remove_arm(7)
    assert bandit.diagnose().ok


def test_a_table_of_counts_is_read_by_its_weights(rng):
    for reward, expected in (rng.poisson(5, 9000), False), (rng.geometric(1 / 6, 9000) - 1, True):
        values, counts = np.unique(reward, return_counts=True)
        found = problems(taught("counts", 0, values, weight=counts))
        assert ("overdispersion" in found, bool(found)) == (expected, expected)


def test_successes_in_trials_that_vary_too_much(rng):
    arm = np.arange(90) % 3
    assert taught("clicks", arm, rng.binomial(1000, 0.1, 90), trials=1000).diagnose().ok
    varied = rng.binomial(1000, rng.beta(10, 90, 90))
    found = problems(taught("clicks", arm, varied, trials=1000))
    assert "overdispersion" in found
    assert "drift" not in found


def test_heavy_tails_an_outlier_and_too_little_spread(rng):
    arm, normal = rng.integers(3, size=2000), rng.normal(size=2000)
    assert "tails" in problems(taught("gaussian", arm, 3 * rng.standard_t(3, 2000)))
    assert list(problems(taught("known", arm, 0.3 * normal))) == ["underdispersion"]
    normal[500] = 15
    assert "reward of 15" in problems(taught("known", arm, normal))["tails"].message


@pytest.mark.parametrize("model", ["gaussian", "known", "counts", "linear"])
def test_an_outlier_is_found_in_any_row_of_a_long_log(rng, model):
    arm, reward = rng.integers(2, size=100_000), rng.normal(size=100_000)
    log = {"arm": arm, "reward": rng.poisson(5, 100_000) if model == "counts" else reward}
    if model == "linear":  # the outlier is within the range of the other rewards
        log["context"] = rng.normal(size=(100_000, 1)) * 30
        log["context"][777] = 0
        log["reward"] += log["context"][:, 0]
    assert not problems_of(model, **log)
    log["reward"][777] = 40
    (found,) = problems_of(model, **log).values()
    assert found.arms == (arm[777],)
    assert "reward of 40," in found.message


def test_an_outlier_that_widens_sigma_is_not_called_underdispersion(rng):
    reward = rng.normal(size=40_000)
    reward[123] = 1000
    assert list(problems_of("gaussian", arm=np.arange(40_000) % 2, reward=reward)) == ["tails"]


def test_two_humps_with_the_right_mean_and_variance(rng):
    arm, humps = np.arange(900) % 3, rng.choice([-0.95, 0.95], 900) + rng.normal(0, 0.31, 900)
    for model in "known", "gaussian":
        assert list(problems(taught(model, arm, humps))) == ["shape"]
    reward = np.where(arm == 1, humps, rng.normal(size=900))
    assert problems(taught("known", arm, reward))["shape"].arms == (1,)


def test_counts_with_the_right_mean_and_variance_in_another_shape(rng):
    reward = rng.choice([12, 20], 600)  # both are 16
    assert list(problems(taught("counts", 0, reward))) == ["shape"]


def test_a_regression_with_few_rows_for_its_weights_is_not_underdispersed(rng):
    context = rng.normal(size=(45, 40))
    reward = rng.normal(context @ rng.normal(size=40))
    assert not problems_of("linear", arm=0, reward=reward, context=context)


def summarised(rng, days=40, day_sd=0.0, sigma=1.0):
    """Return the rows of two arms that give each day's mean, count and sd."""
    sizes = rng.integers(2, 400, 2 * days)
    rewards = [rng.normal(0.5 + rng.normal(0, day_sd), sigma, n) for n in sizes]
    means, sds = np.transpose([(x.mean(), x.std(ddof=1)) for x in rewards])
    return {"arm": np.arange(2 * days) % 2, "reward": means, "trials": sizes, "sd": sds}


@pytest.mark.parametrize("model", ["gaussian", "known"])
def test_sound_summaries(rng, model):
    for days in 1, 7, 40:
        assert not problems_of(model, **summarised(rng, days))
    log = summarised(rng)
    log["trials"] = np.arange(100, 180)  # traffic that grows
    log["reward"] = rng.normal(0.5, log["trials"] ** -0.5)
    bandit = taught(model, arms=2, **log)
    bandit.update(0, rng.normal(0.5, 1, 50))
    assert not bandit.diagnose().findings


def test_faults_in_summaries(rng):
    for day_sd in 0.3, 3:
        found = problems_of("gaussian", **summarised(rng, day_sd=day_sd))
        assert found["overdispersion"].bears_on_ranking
        assert not {"drift", "underdispersion"} & found.keys()
    (found,) = problems_of("known", **summarised(rng, 1, sigma=2)).values()
    assert (found.check, found.bears_on_ranking) == ("overdispersion", True)
    assert float(found.message.split("rows is ")[1].split()[0]) == pytest.approx(4, rel=0.25)
    log = summarised(rng)
    log["reward"][40:] += 0.15
    assert "drift" in problems_of("gaussian", **log)
    log = summarised(rng)
    log["reward"][5], log["trials"][5] = 1.75, 300
    assert "reward of 1.75," in problems_of("gaussian", **log)["tails"].message


def test_summaries_in_arviz(rng):
    rewards = rng.normal(size=(2, 30))
    bandit = taught("known", [0, 1], rewards.mean(1), 2, trials=30, sd=rewards.std(1, ddof=1))
    tree = bandit.to_arviz()
    mu = tree.posterior["mu"].values[0]
    exact = stats.norm.logpdf(rewards, mu[..., None]).sum(-1)
    assert tree.log_likelihood["reward"].values[0] == pytest.approx(exact)
    error = tree.posterior_predictive["reward"].values[0] - mu
    assert error.std() == pytest.approx(30**-0.5, rel=0.05)


@pytest.mark.parametrize(
    ("name", "arms", "rows", "mean"),
    [("known", 3, 1, 10), ("known", 200, 50, -10), ("firm", 3, 60, 1), ("gaussian", 3, 200, 95)],
)
def test_a_prior_ten_sd_from_one_arm(rng, name, arms, rows, mean):
    found = problems(taught(name, 1, rng.normal(mean, 1, rows), arms))
    assert found["prior conflict"].arms == (1,)


def test_a_prior_conflict_outlasts_the_window(rng):
    bandit = taught("known", 1, rng.normal(-10, 1, 5))
    bandit.update(0, rng.normal(size=3000))
    assert problems(bandit)["prior conflict"].arms == (1,)


def test_a_flat_prior_has_no_conflict_with_rare_clicks():
    assert taught("clicks", [0, 1, 2], [3, 5, 0], trials=10**6).diagnose().ok


@pytest.mark.parametrize("truth", [stats.norm(), stats.t(3), stats.lognorm(1), stats.gamma(0.5)])
def test_the_extended_tail_is_no_lighter_than_the_true_one(rng, truth):
    draws = truth.rvs((500, 400), random_state=rng)
    for chance in 1e-3, 1e-5, 1e-8:
        p = surprise(draws, np.full(400, truth.isf(chance)))
        assert p.mean() > chance
    assert np.median(p) < 1e-3


@pytest.mark.parametrize("rows", [1000, 10_000], ids=["within the window", "before it"])
def test_a_change_point(rng, rows):
    arm = rng.integers(3, size=rows)
    reward = rng.random(rows) < np.where((arm == 1) & (np.arange(rows) > rows / 2), 0.6, 0.3)
    bandit = taught("clicks", arm, reward)
    assert problems(bandit)["drift"].arms == (1,)
    whole = problems(bandit, log=pd.DataFrame({"arm": arm, "reward": reward}))
    assert 45 <= int(whole["drift"].message.split("%")[0][-2:]) <= 55


def test_a_change_in_an_arm_that_is_no_longer_chosen(rng):
    arm = np.append(np.arange(8000) % 2, np.ones(3000, int))
    rate = np.where(arm == 1, 0.4, np.where(np.arange(11_000) < 4000, 0.6, 0.3))
    found = problems(taught("clicks", arm, rng.random(11_000) < rate))["drift"]
    assert found.arms == (0,)
    assert 31 <= int(found.message.split("%")[0][-2:]) <= 41  # row 4,000 of 11,000


@pytest.mark.parametrize("calls", [1, 30])
def test_rewards_that_stop(rng, calls):
    arm, reward = rng.integers(3, size=9000), rng.random(9000) < 0.2 * (np.arange(9000) < 6000)
    bandit = copy.copy(fresh("clicks", 3))
    for part in np.split(np.arange(9000), calls):
        bandit.update(arm[part], reward[part])
    assert problems(bandit)["drift"].bears_on_ranking


@pytest.mark.parametrize("way", ["one batch", "single rows", "saved", "pickled", "merged"])
def test_an_outlier_outlasts_the_window(rng, way, tmp_path):
    arm, reward = rng.integers(2, size=20_000), rng.normal(size=20_000)
    arm[4321], reward[4321] = reward[arm == 0].mean() > reward[arm == 1].mean(), 150
    bandit = taught("gaussian", arm, reward, 2)
    if way == "single rows":
        bandit = copy.copy(fresh("gaussian", 2))
        for row in zip(arm.tolist(), reward.tolist(), strict=True):
            bandit.update(*row)
    elif way == "saved":
        bandit.save(tmp_path / "file")
        bandit, before = bb.load(tmp_path / "file"), bandit.diagnose()
        assert bandit.diagnose() == before
    elif way == "pickled":
        bandit = pickle.loads(pickle.dumps(bandit))
    elif way == "merged":
        bandit, worker = copy.copy(fresh("gaussian", 2)), bandit
        bandit.merge(worker, base=fresh("gaussian", 2))
    found = problems(bandit)["tails"]
    assert "reward of 150," in found.message
    assert found.bears_on_ranking


def test_what_is_kept_of_earlier_rows_is_even_and_bounded(rng):
    bandit, done = copy.copy(fresh("linear", 2, None, 1)), 0
    for n in [1] * 2500 + [*rng.integers(2, 5000, 40)]:
        position = np.arange(done, done := done + n).squeeze()
        bandit.update((position % 2).tolist(), (position * 1.0).tolist(), position[..., None] * 1.0)
    window = bandit._now.window
    earlier = window.earlier()
    assert (earlier.rows.reward == earlier.positions).all()
    assert (earlier.rows.context[0] == earlier.positions).all()
    assert window.rows().reward.tolist() == list(range(done - 2000, done))
    assert len(window.kept.positions) < 2200
    for arm in 0, 1:
        counts, _ = np.histogram(earlier.positions[earlier.rows.arm == arm], 10, (0, done - 2000))
        assert counts == pytest.approx(100, abs=5)


def test_a_change_under_thompson_is_cleared_by_decay(rng):
    for decay, ok in (None, False), (0.995, True):
        bandit = copy.copy(fresh("clicks", 3, decay))
        for batch in range(100):
            arm = bandit.choose(n=20)
            rates = np.array([0.7, 0.5, 0.2] if batch < 50 else [0.2, 0.5, 0.7])
            bandit.update(arm, rng.random(20) < rates[arm])
        assert list(problems(bandit)) == ([] if ok else ["drift"])


def test_a_change_common_to_many_thin_arms(rng):
    reward = rng.random(2000) < np.repeat([0.5, 0.3], 1000)
    found = problems(taught("clicks", rng.integers(200, size=2000), reward, 200))
    assert "all arms together" in found["drift"].message


def test_a_change_in_daily_counts_and_in_a_long_log(rng):
    arm, rate = np.arange(90) % 3, np.repeat([0.05, 0.08], 45)
    assert "drift" in problems(taught("clicks", arm, rng.binomial(2000, rate), trials=2000))
    arm = rng.integers(3, size=300_000)
    reward = rng.random(300_000) < np.where(np.arange(300_000) < 100_000, 0.014, 0.01)
    assert "drift" in problems(taught("clicks", arm, reward), log={"arm": arm, "reward": reward})


def test_a_context_that_moves_is_no_drift_but_a_change_or_a_curve_is_found(rng):
    context = np.column_stack([np.linspace(-2, 2, 1000), rng.normal(size=1000)])
    arm, reward = rng.integers(2, size=1000), rng.normal(context @ [1, -1])
    start = bb.Bandit(2, bb.models.linear, prior={"mean": 0, "scale": 1}, n_features=2, seed=0)
    for jump, expected in (0, []), (2, ["drift"]):
        bandit = copy.copy(start)
        bandit.update(arm, reward + jump * (np.arange(1000) > 500), context)
        assert list(problems(bandit)) == expected
    start.update(arm, reward + 0.5 * (arm == 1) * context[:, 1] ** 2, context)
    found = problems(start)["curvature"]
    assert (found.arms, found.message[-10:]) == ((1,), "feature 1.")


@pytest.mark.parametrize("rows", [1500, 30_000])
@pytest.mark.parametrize("by", [["reward"], ["arm", "reward"], ["day", "arm", "reward"], ["arm"]])
@pytest.mark.parametrize("name", ["clicks", "known"])
def test_a_sorted_batch_is_no_drift(rng, name, by, rows):
    reward = rng.random(rows) < 0.3 if name == "clicks" else rng.normal(size=rows)
    log = pd.DataFrame({"arm": rng.integers(3, size=rows), "reward": reward})
    log["day"] = np.arange(rows) // 500
    for ascending in True, False:
        log = log.sort_values(by, ascending=ascending, kind="stable")
        bandit = taught(name, log["arm"], log["reward"])
        assert bandit.diagnose().ok
        bandit.update(rng.integers(3, size=100), reward[:100])
        assert bandit.diagnose().ok


def test_the_fit_to_a_long_sorted_batch_is_checked(rng):
    reward = np.sort(rng.negative_binomial(2, 2 / 7, 30_000))
    assert "overdispersion" in problems(taught("counts", 0, reward))


def test_the_tail_of_an_aggregated_batch_is_no_drift(rng):
    trials = rng.integers(1, 300, 5001)
    arm, clicks = rng.integers(3, size=5001), rng.binomial(trials, 0.05)
    for order in np.arange(5001), np.argsort(clicks), np.argsort(clicks / trials):
        bandit = taught("clicks", arm[order], clicks[order], trials=trials[order])
        assert bandit.diagnose().ok
    assert "order" in notes(bandit)


def test_unstable_moments():
    bandit = bb.Bandit(2, bb.models.gamma_exponential, prior={"shape": 1, "rate": 1}, seed=0)
    bandit.update(0, [0.5, 1.2, 0.1, 2.0])
    assert problems(bandit)["unstable moments"].arms == (1,)


def test_a_rate_has_moments_however_skewed_it_is():
    def rare(reward=None):
        logits = numpyro.sample("logits", dist.Normal(-15, 3))
        numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)

    assert bb.Bandit(1, rare, seed=0).diagnose().ok


def test_little_data_and_no_data_are_notes(rng):
    assert fresh("known", 3, None).diagnose().ok
    assert "check_prior" in notes(fresh("known", 3, None))["no data"].remedy
    bandit = taught("known", [0] * 100 + [1] * 3, rng.normal(size=103))
    assert bandit.diagnose().ok
    assert notes(bandit)["little data"].arms == (1, 2)
    assert "R-hat" not in repr(bandit.diagnose())


def test_an_average_is_checked_for_drift_alone(rng):
    bandit = bb.Bandit(["\x1b[31m[red]", "b"], bb.Average(), policy=bb.Greedy(), seed=0)
    assert repr(bandit.diagnose()).startswith("Nothing could be checked.")
    bandit.update(bandit.arms[0], rng.normal(size=300))
    assert bandit.diagnose().checked == ("drift",)
    bandit.update(bandit.arms[0], rng.normal(1, 1, size=300))
    assert r"arm '\x1b[31m[red]'" in " ".join(repr(bandit.diagnose()).split())
    for method in bandit.to_arviz, bandit.check_prior, bandit.plot:
        with pytest.raises(ValueError, match="has only a mean"):
            method()


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ({"arm": [0]}, "lacks 'reward'"),
        ({"arm": [0], "reward": [1], "weights": [2]}, "has 'weights'"),
        ({"arm": [0], "reward": [2]}, "support"),
        ({"arm": [], "reward": []}, "no rows"),
        ([0, 1], "dict or a DataFrame"),
    ],
)
def test_a_bad_log(log, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fresh("clicks", 3, None).diagnose(log=log)


def test_looking_changes_no_later_choice(rng):
    bandit = taught("clicks", rng.integers(3, size=100), rng.random(100) < 0.5)
    twin = copy.copy(bandit)
    assert bandit.diagnose() == bandit.diagnose()
    bandit.check_prior()
    assert (bandit.choose(n=50) == twin.choose(n=50)).all()


def test_what_a_prior_implies():
    table = taught("known", 0, [50.0] * 20).check_prior().table
    levels = [0.025, 0.5, 0.975]
    assert table.loc["value"].tolist() == pytest.approx(stats.norm.ppf(levels), abs=0.1)
    assert table.loc["reward"].tolist() == pytest.approx(
        stats.norm.ppf(levels, 0, 2**0.5), abs=0.15
    )
    assert table.loc["gap"].tolist() == pytest.approx(
        stats.halfnorm.ppf(levels, 0, 2**0.5), abs=0.15
    )
    ordered = np.sort(np.random.default_rng(0).normal(size=(10**5, 3)))
    lead = np.median(ordered[:, 2] - ordered[:, 1])
    assert table.loc["lead", "median"] == pytest.approx(lead, abs=0.06)


def test_a_likelihood_without_a_sampler(rng):
    class Odd(dist.Normal):
        def log_prob(self, value):
            return dist.Laplace(self.loc, self.scale).log_prob(value)

    def model(reward=None):
        numpyro.sample("reward", Odd(numpyro.sample("mu", dist.Normal()), 1.0), obs=reward)

    bandit = bb.Bandit(1, model, seed=0)
    assert "reward" not in bandit.check_prior().draws
    bandit.update(0, rng.laplace(size=200))
    assert bandit.diagnose().ok
    assert "no sampler" in notes(bandit)


def test_under_decay_the_whole_of_a_long_call_is_checked(rng):
    arm, reward = rng.integers(2, size=1500), rng.normal(size=1500)
    assert not problems(taught("gaussian", arm, reward, 2, 0.99))
    reward[200] = 150
    bandit = taught("gaussian", arm, reward, 2, 0.99)
    assert "reward of 150," in problems(bandit)["tails"].message
    bandit.update(arm[:1000], rng.normal(size=1000))
    assert not problems(bandit)


def test_under_decay_the_last_of_daily_counts_are_not_taken_for_sorted(rng):
    bandit = copy.copy(fresh("clicks", 2, 0.999))
    for _ in range(30):
        bandit.update([0, 1], rng.binomial(4000, 0.1, 2), trials=4000)
    assert not bandit.diagnose().findings
