"""A row that gives a mean and an sd teaches what its rewards would have."""

import copy
import pickle

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from routes import amounts, clicks, linear

import bayesbandit as bb
from bayesbandit.errors import RowError


def groups(seed):
    """Return raw rewards and their summaries, for groups that share an arm and a context."""
    rng = np.random.default_rng(seed)
    sizes = np.array([1, 2, 3, *rng.integers(2, 30, 9)])
    arm, x = np.arange(12) % 3, rng.normal(size=(12, 2))
    weight, group = rng.choice([0.5, 1, 3], 12), np.repeat(np.arange(12), sizes)
    reward = rng.normal((arm + x[:, 0] / 2)[group], 1.0 + arm[group])
    table = pd.Series(reward).groupby(group).agg(["mean", "std", "size"])
    raw = {"arm": arm[group], "reward": reward, "context": x[group], "weight": weight[group]}
    summary = {"arm": arm, "reward": table["mean"], "context": x, "weight": weight}
    return raw, summary | {"trials": table["size"], "sd": table["std"]}


def feed(bandit, rows):
    bandit.update(**rows | ({} if bandit.n_features else {"context": None}))
    return bandit


def table_of(bandit):
    return bandit.summary([0.5, -1.0] if bandit.n_features else None)


def mean_of_trials(trials, reward=None):
    mu = numpyro.sample("mu", dist.Normal(0, 3))
    numpyro.sample("reward", dist.Normal(mu, 2 / jnp.sqrt(trials)), obs=reward)


def spread(reward=None, sd=3.0):
    mu = numpyro.sample("mu", dist.Normal(0, sd))
    numpyro.sample("y", dist.Normal(mu, numpyro.sample("sigma", dist.HalfNormal(5))), obs=reward)


def line(context, reward=None):
    w = numpyro.sample("w", dist.Normal(0, 3).expand([2]).to_event(1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(5))
    numpyro.sample("y", dist.Normal(context @ w, sigma), obs=reward)


KNOWN = {"mean": 0, "sd": 0.1, "sigma": 2}
EXACT = {
    "unknown sigma": amounts,
    "known sigma": lambda **k: bb.Bandit(3, bb.models.gaussian_known_sigma, prior=KNOWN, **k),
    "linear": linear,
    "takes trials": lambda **k: bb.Bandit(3, mean_of_trials, **k),
    "average": lambda **k: bb.Bandit(3, bb.Average(), policy=bb.UCB(), **k),
}


@pytest.mark.parametrize("decay", [None, 0.99])
@pytest.mark.parametrize("name", EXACT)
def test_summaries_give_the_posterior_of_their_rewards(name, decay):
    whole, brief = (EXACT[name](decay=decay, seed=0) for _ in range(2))
    for seed in range(3):
        raw, summary = groups(seed)
        feed(whole, raw), feed(brief, summary)
    pd.testing.assert_frame_equal(table_of(brief), table_of(whole), rtol=1e-8)
    assert brief.state.seen == pytest.approx(whole.state.seen)


@pytest.mark.parametrize(
    ("model", "route"),
    [
        (spread, "smc"),
        (line, "smc"),
        pytest.param(line, "nuts", marks=pytest.mark.slow),
        pytest.param(line, "svi", marks=pytest.mark.slow),
    ],
)
def test_summaries_on_the_general_routes(model, route):
    options = {"n_features": 2 if model is line else None, "inference": route, "seed": 0}
    whole, brief = (table_of(feed(bb.Bandit(3, model, **options), rows)) for rows in groups(0))
    assert (abs(brief["mean"] - whole["mean"]) < 0.2 * whole["sd"]).all()
    assert brief["sd"].to_numpy() == pytest.approx(whole["sd"], rel=0.15)
    assert brief["n"].to_numpy() == pytest.approx(whole["n"])


@pytest.mark.parametrize("policy", [bb.Gradient(), bb.Exp3(), bb.Greedy()])
def test_what_depends_on_order_takes_a_summary_as_its_mean_repeated(policy):
    brief, repeated = (bb.Bandit(2, bb.Average(0.1), policy=policy) for _ in range(2))
    brief.update([0, 1], [0.3, 0.6], trials=[5, 9], sd=0.25)
    repeated.update([0, 1], [0.3, 0.6], weight=[5, 9])
    pd.testing.assert_frame_equal(brief.summary(), repeated.summary())
    pd.testing.assert_series_equal(brief.probabilities(), repeated.probabilities())


def test_summaries_are_merged_saved_and_kept_as_given(tmp_path):
    (raw, summary), base = groups(0), amounts()
    base.update(0, 1.0)
    main, whole = copy.deepcopy(base), feed(copy.deepcopy(base), raw)
    main.merge(pickle.loads(pickle.dumps(feed(copy.deepcopy(base), summary))), base=base)
    main.save(tmp_path / "bandit")
    loaded = bb.load(tmp_path / "bandit")
    assert table_of(loaded)["sd"].to_numpy() == pytest.approx(table_of(whole)["sd"])
    rows = loaded._now.window.rows()
    np.testing.assert_array_equal(rows.sd, [np.nan, *summary["sd"]])
    np.testing.assert_array_equal(rows.trials, [1, *summary["trials"]])


def test_the_remedy_for_means_with_trials_gives_the_right_sd():
    rewards, bandit = np.random.default_rng(0).normal(50, 10, 2500), amounts(1)
    with pytest.raises(RowError, match=r"Row 0 has trials=2500.* sd=") as error:
        bandit.update(0, rewards.mean(), trials=2500)
    assert "weight" not in str(error.value)
    bandit.update(0, rewards.mean(), trials=2500, sd=rewards.std(ddof=1))
    assert bandit.summary()["sd"][0] == pytest.approx(10 / 2500**0.5, rel=0.05)


@pytest.mark.parametrize(
    ("trials", "sd", "message"),
    [
        ([5, 5], [1, -1], "sd in row 1"),
        ([5, 5], [1, np.inf], "sd in row 1"),
        ([5, 5], [1, None], "Row 1 .* missing"),
        ([5, 5], np.ma.array([1, 2], mask=[0, 1]), "Row 1 .* missing"),
        ([5, 1], 1, "Row 1 .* at least two"),
        ([5, 2.5], 1, "Row 1 .* whole"),
    ],
)
def test_a_bad_summary_is_named(trials, sd, message):
    bandit = amounts()
    with pytest.raises(RowError, match=message):
        bandit.update(0, 1.0, trials=trials, sd=sd)
    assert bandit.state.seen == 0


def test_an_sd_needs_trials_and_a_normal_likelihood():
    with pytest.raises(ValueError, match="needs trials"):
        amounts().update(0, 1.0, sd=2.0)
    with pytest.raises(ValueError, match=r"Bernoulli.*total of `trials`"):
        clicks().update(0, 0.3, trials=10, sd=0.48)


@pytest.mark.parametrize(
    ("arm", "reward"), [([0, 1, 7], 1), ([0] * 99 + [7], 1), (0, [1, 0, 2]), (0, [1, 0, np.nan])]
)
def test_a_refused_row_is_known_by_its_number(arm, reward):
    with pytest.raises(RowError) as error:
        clicks().update(arm, reward)
    assert error.value.row == np.broadcast(arm, reward).size - 1
