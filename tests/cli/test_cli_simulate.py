import pytest

import bayesbandit as bb
from bayesbandit.cli import main
from bayesbandit.cli.lookup import make_policy


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def regrets(text):
    rows = [line.split() for line in text.splitlines() if line.endswith("%")]
    return {row[0]: float(row[2]) for row in rows}


@pytest.mark.slow
def test_no_arguments_run_the_testbed(capsys, tmp_path):
    assert main(["simulate"]) == 0
    found = regrets(capsys.readouterr().out)
    # Four standard errors of 2,000 runs, about values from a plain float64 loop.
    assert found["thompson"] == pytest.approx(69.2, abs=3.1)
    assert found["epsilon-greedy:0.1"] == pytest.approx(233.8, abs=11)
    assert (tmp_path / "simulation.png").read_bytes().startswith(b"\x89PNG")


def test_options_choose_the_problem_and_the_policies(capsys, tmp_path):
    options = "--env bernoulli --means 0.2,0.8 --policy thompson epsilon-greedy:1 --steps 100"
    assert main(["simulate", *options.split(), "--runs", "200", "--output", "plot.svg"]) == 0
    text = capsys.readouterr().out
    # Uniform choices lose 0.3 a step, with an sd of 3 over a run.
    assert regrets(text)["epsilon-greedy:1"] == pytest.approx(30, abs=4 * 3 / 200**0.5)
    assert regrets(text)["thompson"] < 6
    assert str(tmp_path / "plot.svg") in text
    assert "<svg" in (tmp_path / "plot.svg").read_text()


@pytest.mark.slow
def test_problems_drawn_from_a_model(capsys):
    options = "--env model --model beta_bernoulli --prior b=2 --arms 2 --policy uniform --steps 30"
    assert main(["simulate", *options.split()]) == 0
    # Two Beta(1, 2) draws differ by 4/15 on average, and half of the choices lose that.
    assert regrets(capsys.readouterr().out)["uniform"] == pytest.approx(30 * 2 / 15, abs=0.3)


def test_policies_are_found_by_name():
    assert make_policy("Epsilon_Greedy:0.25", 10).epsilon == 0.25
    policy = make_policy("bayes-ucb:c=2", 10)
    assert (type(policy), policy.c) == (bb.BayesUCB, 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--policy nope", "Thompson"),
        ("--policy ucb:k=1", "Its settings: c"),
        ("--policy epsilon-greedy:2", "epsilon"),
        ("--means 0.1 0.2", "--env bernoulli or gaussian"),
        ("--env bernoulli", "--means"),
        ("--env bernoulli --means 0.1 2", "2"),
        ("--env model", "--model"),
        ("--model average --policy thompson", "needs a posterior"),
        ("--model average --prior a=1 --policy ucb", "'a'"),
        ("--steps 0", "steps"),
        ("--output plot.txt", "plot.txt"),
    ],
)
def test_bad_options_get_one_line(capsys, options, message):
    assert main(["simulate", *options.split()]) == 1
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
