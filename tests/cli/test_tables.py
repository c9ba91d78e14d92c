"""Tables by day or segment: rows that move together, and rows that are no separate trials."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from bayesbandit.offline import analysis
from bayesbandit.offline.logs import Log

WEEK = np.array([1, 1.05, 1.02, 0.98, 0.9, 0.6, 0.65])


def days(rng, level, lifts=(1, 1), noise=0.0, visitors=20_000):
    """Rows by day, in which each day's `level` is shared by the arms."""
    rate = 0.05 * np.outer(level, lifts) * rng.lognormal(0, noise, (len(level), len(lifts)))
    n = rng.poisson(visitors, rate.shape).ravel()
    arm = np.tile(list("abcdefgh"[: len(lifts)]), len(level))
    return pd.DataFrame({"arm": arm, "reward": rng.binomial(n, rate.ravel()), "n": n})


@pytest.mark.parametrize("kind", ["successes", "by arm", "totals", "means", "plain"])
def test_weekdays_that_the_arms_share_do_not_hide_the_winner(analyze, kind):
    log, options = days(np.random.default_rng(0), np.tile(WEEK, 3), (1, 1.08), 0.04), []
    rate = (log["reward"] / log["n"]).to_numpy()
    if kind == "by arm":
        log = log.sort_values("arm", kind="stable")
    elif kind == "totals":
        log["reward"], rate, options = (
            log["reward"] * 9.99,
            rate * 9.99,
            ["--model=gaussian_totals"],
        )
    elif kind == "means":
        log["reward"], log["sd"] = rate, np.sqrt(rate * (1 - rate))
    elif kind == "plain":
        log, rate = log.drop(columns="n"), log["reward"].to_numpy()
    assert stats.ttest_ind(rate[1::2], rate[::2]).pvalue > 0.1
    result, lead = analyze(log, "--json", *options), rate[1::2] - rate[::2]
    assert result["best"] == "b"
    assert "rise and fall together" in result["notes"][0]
    a, b = result["arms"]["a"], result["arms"]["b"]
    assert b["mean"] - a["mean"] == pytest.approx(lead.mean(), abs=0.2 * stats.sem(lead))
    assert np.hypot(a["sd"], b["sd"]) == pytest.approx(stats.sem(lead), rel=0.2)


@pytest.mark.parametrize(("arms", "blocks"), [(3, 14), (8, 5)])
def test_a_ramp_up_during_a_rise_is_compared_as_least_squares_would(analyze, arms, blocks):
    rng = np.random.default_rng(0)
    log = days(rng, np.linspace(1, 2, blocks), [1] * arms)
    day = np.arange(len(log)) // arms
    early = (log["arm"] == "b") & (day < blocks // 2)
    log.loc[early, "reward"] = rng.binomial(log["reward"][early], 0.05)
    log.loc[early, "n"] //= 20
    design = np.column_stack([pd.get_dummies(log["arm"]).iloc[:, 1:], pd.get_dummies(day)])
    root = np.sqrt(log["n"].to_numpy())
    lead = np.linalg.lstsq(design * root[:, None], log["reward"] / root, rcond=None)[0][0]
    a, b = (analyze(log, "--json")["arms"][x] for x in "ab")
    assert b["mean"] - a["mean"] == pytest.approx(lead, abs=0.3 * b["sd"])


def test_paired_days_name_false_winners_no_more_often():
    rng, runs, wins = np.random.default_rng(0), 80, 0
    for _ in range(runs):
        rows = days(rng, WEEK, noise=0.06)
        log = Log(pd.Categorical(rows["arm"]), *rows[["reward", "n"]].to_numpy(float).T)
        wins += analysis.analyze(log).summary["p_best"].max() >= 0.95
    assert wins <= stats.binom.isf(0.001, runs, 0.1)


def test_rows_that_were_sorted_by_their_rewards_are_not_paired(analyze):
    log = days(np.random.default_rng(0), np.ones(30), noise=0.1)
    assert "rise and fall" not in analyze(log.sort_values("reward"))
    assert "rise and fall" not in analyze(log.drop(columns="n").sort_values("reward"))


def test_days_that_cannot_be_paired_get_their_winner_from_their_column(analyze):
    log = days(np.random.default_rng(0), WEEK, (1, 1.08)).assign(day=np.arange(14) // 2)
    result = analyze(log := log.sort_values("n"), "--json")
    assert result["best"] is None
    assert "--categorical" in result["notes"][0]
    assert analyze(log, "--json", "--categorical", "day")["best"] == "b"


def test_running_totals_of_revenue_name_no_winner(analyze):
    added = days(np.random.default_rng(0), np.ones(20), (1, 1.3))
    log = added.assign(**added.groupby("arm").cumsum())
    log["reward"] *= 19.99
    options = "--json", "--model=gaussian_totals"
    assert analyze(log, *options)["rejected_by"][0] == "running totals"
    assert "running totals" not in analyze(log, *options, "--prior=correlation=1")["rejected_by"]


@pytest.mark.parametrize(("length", "order"), [(3, 1), (20, 1), (20, -1)])
def test_running_totals_name_no_winner(analyze, length, order):
    added = days(np.random.default_rng(0), np.ones(length), (1, 1.3))
    log = added.assign(**added.groupby("arm").cumsum())
    result = analyze(log[::order], "--json")
    assert (result["best"], result["rejected_by"][0]) == (None, "running totals")
    assert analyze(added, "--json")["best"] == analyze(log.tail(2), "--json")["best"] == "b"


@pytest.mark.parametrize("visitors", [[30_000, 18_000, 8000], [200, 2000, 10_000, 20_000]])
def test_segments_by_size_and_a_ramp_up_are_no_running_totals(analyze, visitors):
    size = np.array(visitors)[:, None]
    log = days(np.random.default_rng(0), np.ones(len(size)), (1, 1.5), visitors=size)
    assert analyze(log, "--json")["best"] == "b"


def test_subtotals_are_not_counted_twice(analyze):
    log = pd.DataFrame({"arm": list("aaabbb"), "n": [1000, 1000, 2000] * 2})
    log["reward"] = [50, 52, 102, 60, 61, 121]
    assert analyze(log, "--json")["rejected_by"] == ["subtotals"]
    assert analyze(log[log["n"] < 2000]).startswith('No arm is clearly best. "b" leads')
    assert analyze(log, "--json", "--model", "beta_bernoulli")["best"] == "b"


def test_a_table_of_frequencies_is_not_taken_for_successes(analyze):
    log = {"arm": list("aabb"), "reward": [0, 1] * 2, "n": [9500, 500, 4900, 100]}
    assert analyze(log, "--json")["rejected_by"][0] == "frequencies"
    mended = {"arm": list("ab"), "reward": [500, 100], "n": [10_000, 5000]}
    assert analyze(mended, "--json")["best"] == "a"
