"""The first line of `analyze` is right, or it names no winner."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesbandit as bb
from bayesbandit import overdispersed
from bayesbandit.offline import analysis
from bayesbandit.offline.logs import Log

NO_WINNER = "No winner can be named: the checks reject the model"


def pages(days):
    return np.tile(["a", "b"], days)


def daily(kind, rng, days, lift=1.0, noise=0.1):
    """Two arms' rows. Each day has a rate of its own."""
    level = np.tile([1, lift], days) * rng.lognormal(0, noise, 2 * days)
    log, n = {"arm": pages(days)}, rng.integers(3000, 6000, 2 * days)
    if kind == "successes":
        return log | {"reward": rng.binomial(n, 0.05 * level), "n": n}
    if kind == "exposure":
        return log | {"reward": rng.poisson(3 * n * level), "n": n}
    if kind == "counts":
        return log | {"reward": rng.poisson(200 * level)}
    sd = 40 * np.sqrt(rng.chisquare(n - 1) / (n - 1))
    return log | {"reward": rng.normal(50 * level, 40 / np.sqrt(n)), "n": n, "sd": sd}


def p_best(columns):
    """Give b's chance of being best, without the file and the checks."""
    reward, n, sd = (np.asarray(columns[k], float) if k in columns else None for k in KEYS)
    log = Log(pd.Categorical(columns["arm"]), reward, n, sd=sd)
    return analysis.analyze(log).summary["p_best"]["b"]


KEYS = "reward", "n", "sd"
KINDS = "successes", "exposure", "counts", "means"


@pytest.mark.parametrize(
    ("kind", "noise", "model"),
    [
        ("successes", 0.15, "gaussian_totals"),
        ("exposure", 0.15, "gaussian_totals"),
        ("counts", 0.15, "gaussian"),
        ("means", 0.15, "gaussian_means"),
        ("successes", 0.35, "beta_binomial"),
        ("exposure", 0.35, "negative_binomial"),
    ],
)
def test_days_that_disagree_are_as_sure_as_a_t_test_and_can_be_saved(analyze, kind, noise, model):
    log = daily(kind, np.random.default_rng(1), 30, 1.05, noise)
    result = analyze(log, "--json", "--save", "state.bandit")
    assert (result["model"], result["rejected_by"]) == (model, [])
    rate = log["reward"] / (log["n"] if kind in KINDS[:2] else 1)
    for arm, own in zip("ab", (rate[::2], rate[1::2]), strict=True):
        assert result["arms"][arm]["mean"] == pytest.approx(own.mean(), abs=0.3 * stats.sem(own))
        assert result["arms"][arm]["sd"] == pytest.approx(stats.sem(own), rel=0.25)
    bandit = bb.load("state.bandit")
    assert bandit.summary()["mean"]["b"] == pytest.approx(result["arms"]["b"]["mean"], rel=0.005)
    bandit.update("b", log["reward"][1], trials=log["n"][1] if "n" in log else None)


@pytest.mark.parametrize(
    ("kind", "days", "noise", "runs"),
    [
        *((kind, 3, 0.08, 60) for kind in KINDS),
        *(
            pytest.param(kind, days, noise, 200, marks=pytest.mark.slow)
            for kind in KINDS
            for days, noise in ((2, 0.1), (7, 0.03), (7, 0.4))
        ),
    ],
)
def test_false_winners_are_as_rare_as_stated(kind, days, noise, runs):
    """Each of two equal arms may reach a chance of 95% in one log of 20."""
    rng = np.random.default_rng(days)
    wins = sum(abs(p_best(daily(kind, rng, days, 1, noise)) - 0.5) >= 0.45 for _ in range(runs))
    print(f"{kind}, {days} days, noise {noise}: {wins / runs:.1%}")
    assert wins <= stats.binom.isf(0.001, runs, 0.1)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_few_days_still_show_a_clear_winner(analyze, kind, noise):
    result = analyze(daily(kind, np.random.default_rng(0), 4, 1.5, noise), "--json")
    assert (result["best"], result["route"]) == ("b", "conjugate")


def test_one_unsteady_arm_among_many_is_noticed(analyze):
    rng = np.random.default_rng(0)
    arm = np.tile(np.arange(40), 30)
    rate = 0.05 * np.where(arm == 0, rng.lognormal(0, 0.15, len(arm)), 1)
    reward = rng.binomial(4000, rate)
    result = analyze({"arm": arm, "reward": reward, "n": 4000}, "--json")
    assert result["arms"]["0"]["sd"] == pytest.approx(stats.sem(reward[::40] / 4000), rel=0.2)


def revenue(rng, lift):
    return rng.lognormal(3, 1, len(lift)) * lift


@pytest.mark.parametrize(
    ("draw", "model"),
    [
        (lambda rng, lift: rng.random(len(lift)) < 0.03 * lift, "beta_bernoulli"),
        (lambda rng, lift: revenue(rng, lift).round(2), "gaussian"),
        (lambda rng, lift: revenue(rng, lift) * (rng.random(len(lift)) < 0.04), "gaussian"),
        (
            lambda rng, lift: (100 * revenue(rng, lift)).round() * (rng.random(len(lift)) < 0.04),
            "gaussian",
        ),
        (lambda rng, lift: 999 * (rng.random(len(lift)) < 0.02 * lift), "gaussian"),
        (lambda rng, lift: rng.poisson(lift), "gamma_poisson"),
        (lambda rng, lift: rng.negative_binomial(0.7, 0.7 / (0.7 + lift)), "negative_binomial"),
        (lambda rng, lift: 1 + rng.binomial(4, rng.beta(lift, 0.4)), "gaussian"),
    ],
    ids=["clicks", "revenue", "zeros", "cents", "price", "poisson", "pages", "stars"],
)
def test_ordinary_logs_get_their_answer(analyze, draw, model):
    rng = np.random.default_rng(0)
    arm = rng.choice(["a", "b"], 50_000)
    reward = draw(rng, np.where(arm == "b", 1.4, 1))
    result = analyze({"arm": arm, "reward": reward}, "--json")
    assert (result["model"], result["best"]) == (model, "b")
    own, row = reward[arm == "b"], result["arms"]["b"]
    assert row["mean"] == pytest.approx(own.mean(), abs=0.15 * stats.sem(own))
    assert row["sd"] == pytest.approx(stats.sem(own), rel=0.1)


def test_real_tables_get_their_answer(analyze, shared_data):
    tests = pd.read_csv(shared_data / "upworthy.csv").groupby("test")
    for _, test in list(tests)[:5]:
        log = {"arm": test["headline"], "reward": test["clicks"], "n": test["impressions"]}
        assert analyze(log, "--json")["leader"] is not None
    rats = pd.read_csv(shared_data / "rat_tumors.csv")
    log = {"arm": rats["group"], "reward": rats["tumors"], "n": rats["rats"]}
    assert analyze(log, "--json")["leader"] is not None


def test_drift_that_confounds_gives_no_winner_until_the_recent_rows_are_taken(analyze):
    """Everyone buys more in the second half, when the worse arm has most of the traffic."""
    rng = np.random.default_rng(0)
    late = np.arange(40_000) >= 20_000
    is_b = rng.random(40_000) < np.where(late, 0.8, 0.2)
    reward = rng.random(40_000) < np.where(late, 0.2, 0.05) * np.where(is_b, 0.8, 1)
    log = pd.DataFrame({"arm": np.where(is_b, "b", "a"), "reward": reward})
    result = analyze(log, "--json", "--report", "report.html")
    assert result["arms"]["b"]["p_best"] > 0.99
    assert (result["best"], result["leader"], result["rejected_by"]) == (None, None, ["drift"])
    assert result["split"] == {"a": 0.5, "b": 0.5}
    assert result["verdict"] == analyze(log).splitlines()[0] == f"{NO_WINNER} (drift)."
    assert f"<h1>{NO_WINNER} (drift).</h1>" in Path("report.html").read_text(encoding="utf-8")
    assert analyze(log[late]).startswith('Arm "a" wins')


@pytest.mark.parametrize("option", ["--model=beta_bernoulli", "--prior=a=1"])
def test_a_model_that_was_asked_for_can_be_rejected(analyze, option):
    log = daily("successes", np.random.default_rng(0), 30, 1.05, 0.2)
    text = analyze(log, option)
    assert text.startswith(f"{NO_WINNER} (overdispersion")
    assert "Without --model and --prior" in text
    assert analyze(log, "--json")["rejected_by"] == []


def test_whole_totals_in_one_row_are_not_taken_for_counts_unasked(analyze):
    log = {"arm": ["a", "b"], "reward": [250_000, 253_000], "n": 5000}
    result = analyze(log, "--json")
    assert (result["best"], result["rejected_by"]) == (None, ["unknown spread"])
    assert "--model gamma_poisson" in result["findings"][0]["remedy"]
    assert analyze(log, "--json", "--model", "gamma_poisson")["best"] == "b"
    days = {"arm": pages(3), "reward": [90_000, 70_000, 75_000, 95_000, 85_000, 88_000], "n": 1667}
    assert analyze(days).startswith("No arm is clearly best")
    assert analyze(log | {"n": 37.5}, "--json")["best"] == "b"


@pytest.mark.parametrize("unit", [1, 1000])
def test_whole_means_are_not_taken_for_counts(analyze, unit):
    """Divided by their trials, they would make the worse arm win for having fewer."""
    log = pd.DataFrame(daily("means", np.random.default_rng(0), 10, 1.2, 0))
    log["n"] *= np.tile([1, 3], 10)
    log[["reward", "sd"]] = (unit * log[["reward", "sd"]]).round()
    assert analyze(log.drop(columns="sd")).startswith(f"{NO_WINNER} (not counts")
    assert analyze(log).startswith('Arm "b" wins')


@pytest.mark.parametrize("context", [[], ["--context", "city"]])
def test_means_with_sds_are_as_good_as_their_rewards(analyze, context):
    rng = np.random.default_rng(0)
    raw = pd.DataFrame({"arm": pages(400), "reward": rng.normal(np.tile([50, 53], 400), 10)})
    raw["city"] = rng.choice(["Oslo", "Rome"], 800)
    groups = raw.groupby(["arm", *context[1:]])["reward"]
    log = groups.agg(reward="mean", n="size", sd="std").reset_index()
    assert "--sd" in analyze(log.drop(columns="sd"), *context, status=1)
    found, expected = (analyze(x, *context, "--json") for x in (log, raw))
    assert found["best"] == "b"
    for key in ("n", "mean", "sd"):
        assert found["arms"]["b"][key] == pytest.approx(expected["arms"]["b"][key], rel=0.02)


@pytest.mark.parametrize("model", ["gaussian_means", "gaussian_totals"])
def test_days_of_means_or_totals_need_no_sds(analyze, model):
    log = daily("means", np.random.default_rng(1), 10, 1.3)
    own = log["reward"][1::2]
    del log["sd"]
    log["reward"] = log["reward"] * (log["n"] if "totals" in model else 1)
    assert model in analyze(log, status=1)
    result = analyze(log, "--model", model, "--json")
    assert result["best"] == "b"
    assert result["arms"]["b"]["mean"] == pytest.approx(own.mean(), abs=0.2 * stats.sem(own))


def test_a_refused_row_is_named_and_other_text_is_left_alone(analyze):
    log = {"arm": ["a", "b", "a"], "reward": [1.5, 2.5, 3], "n": 9, "sd": [1, 1, -1]}
    third = analyze(log | {"reward": [1, 2, "x"]}, status=1).partition(",")[0].split()[-2:]
    assert " ".join(third).lower() in analyze(log, status=1).lower()
    assert "'row 7'" in analyze(log | {"sd": 1}, "--prior", "row 7=1", status=1)


def test_equal_rows_are_fitted_once_and_a_bad_one_keeps_its_place():
    reward = np.tile([0.0, 1.0], 3000)
    reward[5000] = 0.5
    log = Log(pd.Categorical(pages(3000)), reward)
    with pytest.raises(ValueError, match=f"{log.name_row(5000)} is 0.5"):
        analysis.analyze(log, bb.models.gamma_poisson)
    with pytest.raises(ValueError, match=f"{log.name_row(5000)} is 0.5"):
        analysis.analyze(log, overdispersed.negative_binomial)


def test_values_are_averaged_over_the_visitors(analyze):
    """At the mean of the indicators b would win. The rows count by their trials."""
    log = {"arm": list("aabb"), "visitor": ["new", "back"] * 2, "n": [30_000, 10_000] * 2}
    log["reward"] = [300, 2000, 900, 700]
    result = analyze(log, "--context", "visitor", "--json", "--save", "state.bandit")
    assert result["best"] == "a"
    assert [result["arms"][x]["mean"] for x in "ab"] == pytest.approx([0.0575, 0.04], abs=0.0005)
    saved = bb.load("state.bandit").summary({"visitor": "back"})
    assert saved["mean"].tolist() == pytest.approx([0.2, 0.07], abs=0.002)


def test_the_report_and_its_plots_average_as_the_text_does(analyze, monkeypatch):
    rng = np.random.default_rng(0)
    log = {"arm": pages(100), "age": rng.normal(40, 10, 200), "city": rng.choice(["x", "y"], 200)}
    log["reward"] = rng.normal(0.1 * log["age"] + 3 * (log["city"] == "x"))
    calls, plot = [], bb.Bandit.plot
    monkeypatch.setattr(bb.Bandit, "plot", lambda *a, **k: calls.append(k) or plot(*a, **k))
    text = analyze(log, "--context", "age", "city", "--at", "age=70", "--report", "report.html")
    assert "This holds at age=70, on average over the log's rows." in text
    assert len(calls) == 4
    for call in calls:
        assert set(call["over"]["age"]) == {70}
        assert call["over"]["city"].tolist() == log["city"].tolist()


def test_a_missed_curve_gives_no_winner_at_one_context_until_it_is_added(analyze):
    rng = np.random.default_rng(0)
    x = rng.normal(size=4000)
    log = {"arm": pages(2000), "x": x, "square": x**2}
    log["reward"] = rng.normal(np.where(log["arm"] == "b", x**2, 0.5))
    assert analyze(log, "--context", "x", "--json")["best"] == "b"
    assert analyze(log, "--context", "x", "--at", "x=0").startswith(f"{NO_WINNER} (curvature")
    mended = analyze(log, "--context", "x", "square", "--at", "x=0", "--at", "square=0")
    assert mended.startswith('Arm "a" wins')


def test_a_winner_that_rests_on_one_absurd_reward_is_not_named(analyze):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {"arm": pages(10_000), "reward": rng.normal(np.tile([50, 50.5], 10_000), 10)}
    )
    log.loc[7000, "reward"] = 500_000
    assert analyze(log).startswith(f"{NO_WINNER} (tails")
    assert analyze(log.drop(7000)).startswith('Arm "b" wins')


def test_an_arm_without_a_sale_loses_no_sooner_than_a_hurdle_model_says(analyze):
    rng = np.random.default_rng(0)
    arm = rng.permutation(np.repeat(["a", "b"], [3000, 60]))
    sale = (arm == "a") * (rng.random(len(arm)) < 0.02)
    log = {"arm": arm, "reward": sale * rng.lognormal(3, 0.5, len(arm))}
    assert analyze(log).startswith(f"{NO_WINNER} (zeros")
    model = Path(__file__).parents[2] / "models" / "revenue.py"
    mended = analyze(log, f"--model={model}:revenue", "--prior=order=20")
    assert mended.startswith("No arm is clearly best")


def test_a_saved_regression_takes_raw_rows(analyze):
    rng = np.random.default_rng(0)
    age = rng.normal(40, 12, 2000)
    log = {"arm": pages(1000), "age": age, "reward": rng.normal(2 + 0.1 * age)}
    result = analyze(log, "--context", "age", "--save", "state.bandit", "--json")
    column = {"name": "age", "centre": age.mean(), "spread": age.std(), "fill": None}
    assert result["context"] == {"features": ["age"], "columns": [pytest.approx(column)], "at": {}}
    found = bb.load("state.bandit").summary({"age": 50})["mean"]
    assert found.tolist() == pytest.approx([7, 7], abs=0.15)


OWN = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist

def fixed(context, reward=None):
    level = numpyro.sample("level", dist.Normal(0, 1e-3))
    mean = level + context @ jnp.array([1.0, 100, 200, 300])
    numpyro.sample("reward", dist.Normal(mean, 1e3), obs=reward)
"""


@pytest.mark.parametrize(("city", "value"), [("", 150), ("Oslo", 250), ("Rome", 350)])
def test_an_own_model_gets_raw_numbers_in_the_order_of_the_options(analyze, city, value):
    Path("own.py").write_text(OWN)
    log = {"city": ["Rome", "", "Oslo", "Rome"], "age": [20, 40, 60, 80], "arm": pages(2)}
    options = "--context", "age", "city", "--model", "own.py:fixed", "--at", f"city={city}"
    result = analyze(log | {"reward": [1, 2, 3, 4]}, *options, "--json")
    assert result["arms"]["a"]["mean"] == pytest.approx(value, abs=0.01)


@pytest.mark.parametrize(
    ("kind", "noise", "model"),
    [
        ("successes", 0.1, "linear_totals"),
        ("means", 0.1, "linear_means"),
        pytest.param("successes", 0.4, "beta_binomial_regression", marks=pytest.mark.slow),
        pytest.param("exposure", 0.4, "negative_binomial_regression", marks=pytest.mark.slow),
    ],
)
def test_days_that_disagree_within_a_context(analyze, kind, noise, model):
    rng = np.random.default_rng(0)
    parts = [pd.DataFrame(daily(kind, rng, 20, lift, noise)) for lift in (1, 1.6)]
    log = pd.concat(parts, keys=["x", "y"], names=["city"]).reset_index().sort_values("level_1")
    result = analyze(log, "--context", "city", "--at", "city=y", "--json", "--save", "state.bandit")
    assert (result["model"], result["best"]) == (model, "b")
    own = (parts[1]["reward"] / (1 if kind == "means" else parts[1]["n"]))[1::2]
    assert result["arms"]["b"]["mean"] == pytest.approx(own.mean(), abs=0.5 * stats.sem(own))
    assert result["arms"]["b"]["sd"] == pytest.approx(stats.sem(own), rel=0.35)
    saved = bb.load("state.bandit").summary({"city": "y"})["mean"]["b"]
    assert saved == pytest.approx(result["arms"]["b"]["mean"], rel=0.01)
