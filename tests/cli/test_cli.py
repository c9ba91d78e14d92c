import json
import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, stats

import bayesbandit as bb
from bayesbandit.cli import main

COUNTS = {"arm": ["a", "b"], "reward": [30, 45], "n": [1000, 1000]}
CLICK = """
import numpyro, numpyro.distributions as dist

def click(reward=None, a=2.0, b=50.0):
    numpyro.sample("reward", dist.Bernoulli(numpyro.sample("rate", dist.Beta(a, b))), obs=reward)

def typo(reward=None):
    numpyro.sample("reward", dist.Bernouli(0.5), obs=reward)
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(CLICK)


def test_counts_give_the_exact_posterior(analyze):
    result = analyze(COUNTS, "--prior", "a=1", "--prior", "b=1", "--json")
    a, b = stats.beta(31, 971), stats.beta(46, 956)
    p_best = integrate.quad(lambda x: b.pdf(x) * a.cdf(x), 0, 0.2)[0]
    loss = integrate.quad(lambda x: b.cdf(x) * a.sf(x), 0, 0.2)[0]
    assert (result["route"], result["best"]) == ("conjugate", "b")
    row = result["arms"]["b"]
    assert set(row) == {"n", "mean", "median", "sd", "lower", "upper", "p_best", "expected_loss"}
    assert [row["n"], row["mean"], row["sd"]] == pytest.approx([1000, b.mean(), b.std()])
    assert row["p_best"] == result["split"]["b"] == pytest.approx(p_best, abs=0.01)
    assert row["expected_loss"] == pytest.approx(loss, rel=0.25)


def test_events_and_counts_agree(analyze):
    events = {
        "arm": np.repeat(["a", "b"], 1000),
        "reward": np.arange(2000) % 1000 < np.repeat([30, 45], 1000),
    }
    assert analyze(events, "--json")["arms"] == analyze(COUNTS, "--json")["arms"]


def test_the_answer_comes_first_and_is_honest(analyze):
    text = analyze(COUNTS | {"reward": [30, 90]})
    assert text.startswith('Arm "b" wins')
    assert "a=1, b=15.5 (weak, centred on the pooled data)" in text
    assert analyze(COUNTS | {"reward": [30, 32]}).startswith('No arm is clearly best. "b" leads')


def test_a_seldom_shown_arm_does_not_win_on_its_prior(analyze):
    result = analyze({"arm": list("abc"), "reward": [0, 60, 80], "n": [24, 1e4, 1e4]}, "--json")
    assert (result["leader"], result["best"]) == ("c", None)


@pytest.mark.parametrize("model", ["beta_bernoulli", "gamma_poisson"])
def test_the_pooled_prior_gives_way_to_an_arm_far_from_the_pool(analyze, model):
    result = analyze(COUNTS | {"reward": [1000, 50], "n": [10**6, 100]}, "--model", model, "--json")
    assert result["arms"]["b"]["lower"] < 0.5 < result["arms"]["b"]["upper"]


def test_open_bandit(shared_data, capsys):
    log = str(shared_data / "open_bandit" / "bts_men.csv")
    assert main(["analyze", log, "--arm", "item_id", "--reward", "click", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["best"], len(result["arms"])) == (None, 34)
    assert result["leader"] != "5"
    assert result["arms"]["5"]["mean"] < 0.007


@pytest.mark.parametrize(
    ("draw", "model"),
    [
        (lambda rng, mean: rng.poisson(mean), "gamma_poisson"),
        (lambda rng, mean: rng.poisson(mean) * 100, "gaussian"),
        (lambda rng, mean: rng.normal(1e9 + mean), "gaussian"),
    ],
)
def test_the_model_suits_the_rewards(analyze, draw, model):
    reward = draw(np.random.default_rng(0), np.tile([2.0, 3.0], 500))
    log = {"arm": ["a", "b"] * 500, "reward": reward}
    result = analyze(log, "--json")
    assert (result["model"], result["best"]) == (model, "b")
    row, own = result["arms"]["b"], reward[1::2]
    assert row["mean"] == pytest.approx(own.mean(), abs=0.2 * stats.sem(own), rel=0)
    assert row["sd"] == pytest.approx(stats.sem(own), rel=0.1)
    means = [line.split()[2] for line in analyze(log).splitlines() if line[:2] in ("a ", "b ")]
    assert len(set(means)) == 2


@pytest.mark.parametrize(
    ("options", "mean"),
    [
        ("gamma-exponential", (3 + 5) / 4),
        ("dirichlet_categorical --prior scores=0,0,0,1,0", (1 + 5 * 2 / 9) / 7),
        ("gaussian_known_sigma --prior sigma=1 --prior sd=1", (1.5 + 5) / 3),
        ("mine.py:click", None),
    ],
)
def test_named_models(analyze, options, mean):
    log = {"arm": list("aabb"), "reward": [0, 1, 2, 3] if mean else [0, 0, 1, 1]}
    if "exponential" in options:
        log["reward"] = [0.5, 0.5, 2, 3]
    result = analyze(log, "--json", "--model", *options.split())
    assert result["arms"]["b"]["mean"] == pytest.approx(mean or 4 / 54, rel=0.01)


def test_context_decides_which_arm_is_best(analyze):
    rng = np.random.default_rng(0)
    arm, city = rng.choice(["a", "b"], 2000), rng.choice(["Oslo", "Rome"], 2000, p=[0.25, 0.75])
    year = rng.normal(2020, 2, 2000)
    reward = 3.0 * ((arm == "a") == (city == "Oslo")) + (year - 2020) + rng.normal(size=2000)
    log = {"arm": arm, "reward": reward, "city": city, "year": year}
    options = ["--context", "city", "year", "--json"]
    assert analyze(log, *options)["best"] == "b"
    result = analyze(log, *options, "--at", "city=Oslo", "--at", "year=2022")
    assert (result["model"], result["best"]) == ("linear", "a")
    assert result["arms"]["a"]["mean"] == pytest.approx(5, abs=4 * result["arms"]["a"]["sd"])
    assert "no category 'Paris'" in analyze(log, *options, "--at", "city=Paris", status=1)


def test_labels_stay_text(analyze):
    labels = ["\x1b[31mred", "[red]<b>", "two\nlines", "\u202eflip", "1", "01", "NA"]
    log = {"arm": labels, "reward": [90, 1, 1, 1, 1, 1, 1], "n": 100}
    assert set(analyze(log, "--json")["arms"]) == set(labels)
    text = analyze(log)
    assert text.replace("\n", "").isprintable()
    assert all(label in text for label in (r"\x1b[31mred", "[red]<b>", r"two\nlines"))


def test_json_has_null_for_what_is_not_finite(analyze):
    log = {"arm": ["a", "b"], "reward": [1.5, 2.0]}
    result = analyze(log, "--model", "gamma_exponential", "--prior", "shape=0.5", "--json")
    assert result["arms"]["a"]["sd"] is None


def test_a_saved_bandit_continues(analyze):
    analyze(COUNTS, "--prior", "a=1", "--prior", "b=1", "--save", "state.bandit")
    bandit = bb.load("state.bandit")
    bandit.update("a", 1)
    assert bandit.summary()["mean"]["a"] == pytest.approx(32 / 1003)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, "--reward clicks", "no column 'clicks'"),
        ({"reward": [1, "\x1b[2J"]}, "", r"Line 3, column 'reward': '\x1b[2J'"),
        ({"reward": [1, 2.5]}, "", "line 3"),
        ({"reward": [1, 2000]}, "--model beta_bernoulli", "line 3"),
        ({"reward": [1, 2.5]}, "--model gaussian", "--sd"),
        ({}, "--model gaussian_known_sigma", "needs sigma. Pass each as --prior"),
        ({}, "--model nope", "no model 'nope'"),
        ({}, "--model absent.py:f", "no model file"),
        ({}, "--model mine.py:nope", "no function 'nope'"),
        ({}, "--model mine.py:typo", "Bernouli"),
        ({}, "--model linear", "needs --context"),
        ({}, "--prior c=1", "'c'"),
        ({}, "--prior a=-1", "prior"),
        ({}, "--prior a=many", "model"),
        ({}, "--save log.csv", "overwrite the log"),
    ],
)
def test_bad_input_gets_one_line(analyze, change, options, message):
    assert message in analyze(COUNTS | change, *options.split(), status=1)


def test_one_number_for_each_arm_names_no_winner(analyze):
    assert "--trials" in analyze({"arm": ["a", "b"], "reward": [0.031, 0.032]}, status=1)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bayesbandit", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "analyze" in done.stdout
    assert "argparse" in imported
    assert not imported & {"jax", "pandas", "duckdb", "numpy"}


@pytest.mark.slow
def test_successes_with_a_context_are_logistic(analyze):
    log = {"arm": list("aabb"), "city": ["Oslo", "Rome"] * 2, "reward": [600, 100, 300, 300]}
    result = analyze(log | {"n": 2000}, "--context", "city", "--at", "city=Rome", "--json")
    assert (result["model"], result["best"]) == ("logistic", "b")
    assert result["arms"]["a"]["lower"] < 0.05 < result["arms"]["a"]["upper"]
