"""Files that a release wrote open in every later one. Never rewrite those of a released format."""

import copy
import json
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import saved_models

import bayesbandit as bb

FOLDER = Path(__file__).parents[1] / "saved"
EXPECTED = json.loads((FOLDER / "format-1.json").read_text("utf-8"))
# What the release itself made of each file: see saved/write_format_1.py.
CASES = json.loads((FOLDER / "format-1-cases.json").read_text("utf-8"))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_of_format_1_opens_whole_and_goes_on(name):
    bandit, expected = bb.load(FOLDER / f"format-1-{name}.bandit"), EXPECTED[name]
    context = [0.5, -1] if bandit.n_features else None
    assert (bandit.route, bandit.arms) == (expected["route"], ["a", 7])
    assert repr(bandit.policy) == expected["policy"]
    table = bandit.summary(context)
    for column in ("n", "mean", "sd"):
        np.testing.assert_allclose(table[column], pd.Series(expected[column], dtype=float), 1e-9)
    bandit.update(bandit.choose(context), 1, context)
    bandit.add_arm("gone")
    assert bandit.summary(context)["n"].sum() == 41


def every_file(cases, quick=()):
    """A general route compiles for seconds, so its files are slow unless they are named."""
    exact = [name for name, case in cases.items() if case["route"] in ("conjugate", "average")]
    marks = {name: [] if name in [*exact, *quick] else [pytest.mark.slow] for name in cases}
    return pytest.mark.parametrize("name", [pytest.param(x, marks=marks[x]) for x in cases])


def own_code(name):
    case, parts = CASES.get(name, {}), {}
    if case.get("model"):
        parts["model"] = getattr(saved_models, case["model"])
    if case.get("inference"):
        parts["inference"] = getattr(saved_models, case["inference"])()
    return parts


@cache
def opened(name):
    return bb.load(FOLDER / f"format-1-{name}.bandit", **own_code(name))


def assert_gives(bandit, expected, draws):
    """Compare exactly; or within four standard errors, if half of each side's draws count."""
    assert bandit.arms == expected["arms"]
    tables = [bandit.summary(context) for context in expected["contexts"]]
    n, mean, sd = (np.array([table[key] for table in tables]) for key in ("n", "mean", "sd"))
    then = {key: np.array(expected[key], float) for key in ("n", "mean", "sd")}
    np.testing.assert_allclose(n, then["n"], 1e-9)
    if draws is None:
        np.testing.assert_allclose(mean, then["mean"], 1e-9, 1e-12)
        np.testing.assert_allclose(sd, then["sd"], 1e-9)
    else:
        error = np.sqrt(2 / (draws / 2))
        np.testing.assert_array_less(abs(mean - then["mean"]) / then["sd"], 4 * error)
        # The relative error of an sd is 1 / √2 of that for a Normal, and more with longer tails.
        np.testing.assert_array_less(abs(np.log(sd / then["sd"])), 4 * 0.8 * error)
    if "probabilities" in expected:
        np.testing.assert_allclose(bandit.probabilities(), expected["probabilities"], 1e-9, 1e-12)


def go_on(bandit, case):
    for step in case["steps"]:
        if "update" in step:
            bandit.update(**step["update"])
        else:
            bandit.add_arm(step["add_arm"], **step["settings"])
        assert_gives(bandit, step["gives"], case["draws"])


def saved_again(name, folder):
    opened(name).save(folder / "again.bandit")
    return bb.load(folder / "again.bandit", **own_code(name))


def test_every_file_has_its_expectations():
    names = [path.stem.removeprefix("format-1-") for path in FOLDER.glob("format-1-*.bandit")]
    assert sorted(names) == sorted([*EXPECTED, *CASES, "scoped-value"])


@pytest.mark.parametrize("name", CASES)
def test_a_file_opens_as_in_its_release(name):
    bandit, case = opened(name), CASES[name]
    assert (bandit.route, repr(bandit.policy)) == (case["route"], case["policy"])
    assert_gives(bandit, case["loaded"], case["draws"])


@every_file(CASES, quick=["decay-smc-rows", "joint-price-demand"])
def test_a_file_goes_on_learning_as_it_would_have(name):
    go_on(copy.deepcopy(opened(name)), CASES[name])


@every_file(EXPECTED | CASES, quick=["smc", "smc-rows", "joint-price-demand"])
def test_a_file_that_is_saved_again_keeps_its_summary(name, tmp_path):
    bandit, again = opened(name), saved_again(name, tmp_path)
    context, columns = [0.5, -1] if bandit.n_features else None, ["n", "mean", "sd"]
    assert (again.route, repr(again.policy)) == (bandit.route, repr(bandit.policy))
    pd.testing.assert_frame_equal(
        again.summary(context)[columns], bandit.summary(context)[columns], rtol=1e-9, atol=1e-12
    )


@every_file(CASES)
def test_a_file_that_is_saved_again_goes_on_learning(name, tmp_path):
    go_on(saved_again(name, tmp_path), CASES[name])


@pytest.mark.parametrize("again", [False, True], ids=["as written", "saved again"])
def test_a_seeded_stream_goes_on_from_between_two_steps(again, tmp_path):
    name, choices = "mid-stream", []
    bandit = saved_again(name, tmp_path) if again else copy.deepcopy(opened(name))
    for reward in CASES[name]["rewards"]:
        choices.append(bandit.choose())
        bandit.update(choices[-1], reward)
    assert choices == CASES[name]["choices"]


@pytest.mark.parametrize("again", [False, True], ids=["as written", "saved again"])
def test_the_recent_rows_are_kept_for_diagnostics(again, tmp_path):
    name = "past-the-window"
    bandit = saved_again(name, tmp_path) if again else opened(name)
    recent = bandit.to_arviz()["observed_data"]["reward"].values
    assert {"rows": len(recent), "every_hundredth": recent[::100].tolist()} == CASES[name]["recent"]


def test_a_value_site_that_the_release_overlooked_counts_after_loading():
    bandit = bb.load(FOLDER / "format-1-scoped-value.bandit", saved_models.scoped_cost)
    assert bandit.summary()["mean"].tolist() == pytest.approx([-0.2, -0.8])


def test_a_model_of_a_fixed_size_still_has_no_room_for_an_arm():
    bandit, case = copy.deepcopy(opened("joint-fixed-size")), CASES["joint-fixed-size"]
    with pytest.raises(bb.ModelError):
        bandit.add_arm("new")
    assert_gives(bandit, case["loaded"], case["draws"])


SUMS, MOMENTS = (
    "statistics/count statistics/sum",
    "statistics/count statistics/mean statistics/scatter",
)
DRAWS = "count seed renewals rows_since_renewal blocks log_likelihood baseline decay_since_fit fits"
ROWS = "rows/arm rows/reward rows/context rows/trials rows/weight"
FORMAT_2 = {
    "beta": SUMS,
    "gaussian": MOMENTS,
    "average": f"{SUMS} estimate",
    "linear": "mean root squares count rows",
    "smc": f"{DRAWS} {SUMS} draws/rate",
    "smc-rows": f"{DRAWS} {ROWS} draws/intercept draws/weights",
}


@pytest.mark.parametrize("name", FORMAT_2)
def test_format_2_has_the_names_that_the_manual_declares(name, tmp_path):
    opened(name).save(tmp_path / "again")
    with zipfile.ZipFile(tmp_path / "again") as file:
        document = json.loads(file.read("bandit.json"))
    names = {x.removeprefix("posterior/") for x in document["arrays"] if x.startswith("posterior/")}
    assert (document["version"], names) == (2, set(FORMAT_2[name].split()))
