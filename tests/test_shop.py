"""A shop tests checkout pages on revenue per visitor, from the first day to the evaluation."""

import numpy as np
import pandas as pd
import pytest
from gallery import gallery_model

import bayesbandit as bb

CONVERSION = {"p1": 0.04, "p2": 0.045, "p3": 0.05, "p4": 0.06, "p5": 0.035, "p6": 0.10}
MEAN_ORDER = np.exp(4 + 0.7**2 / 2)


def test_a_week_in_the_shop(tmp_path):
    model, path, rng = gallery_model("revenue"), tmp_path / "shop.bandit", np.random.default_rng(0)
    last_quarter = {"buyers": 5, "leavers": 95, "order": 55, "order_spread": 0.2, "sigma": 0.7}
    bandit = bb.Bandit(list(CONVERSION)[:5], model, prior=last_quarter, floor=0.02, seed=0)
    batches, waiting = [], []
    for day in range(1, 8):
        if day == 3:
            bandit.add_arm("p6")
            assert not bandit.should_stop(0.01)
        for _ in range(4):
            arm, propensity = bandit.decide(n=1000)
            bought = rng.random(1000) < [CONVERSION[page] for page in arm]
            revenue = bought * rng.lognormal(4, 0.7, 1000)
            batch = pd.DataFrame({"day": day, "arm": arm, "reward": revenue, "p": propensity})
            batches.append(batch), waiting.append(batch)
            if len(waiting) > 2:  # rewards arrive two batches late, and out of order
                late = waiting.pop(0).sample(frac=1, random_state=0)
                bandit.update(late["arm"], late["reward"])
        bandit.save(path)
        bandit = bb.load(path, model)

    log, table = pd.concat(batches), bandit.summary()
    assert table["n"].sum() == len(log) - 2000
    assert table["p_best"].idxmax() == "p6"
    assert bandit.should_stop(0.01)
    truth = pd.Series(CONVERSION) * MEAN_ORDER
    assert (abs(table["mean"] - truth) < 4 * table["sd"]).all()
    assert (log["arm"][log["day"] == 7] == "p6").mean() > 0.85
    assert log["p"].min() >= 0.02

    log = log[log["day"] >= 3]
    even = bb.Bandit(list(CONVERSION), bb.Average(), policy=bb.Uniform(), seed=0)
    estimate = bb.evaluate(even, log["arm"], log["reward"], log["p"]).loc["ips"]
    width = estimate["upper"] - estimate["lower"]
    assert estimate["value"] == pytest.approx(truth.mean(), abs=width)
