"""Files that a release wrote open in every later one. Never rewrite those of a released format."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesbandit as bb

FOLDER = Path(__file__).parents[1] / "saved"
EXPECTED = json.loads((FOLDER / "format-1.json").read_text("utf-8"))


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
