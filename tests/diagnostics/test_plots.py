"""The figures show the right numbers, with labels as text."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.text import Text
from scipy import stats

import bayesbandit as bb

LABELS = ["<script>", r"$x$ $\bad{$", "_a", "[red]"]


@pytest.fixture(autouse=True)
def closed():
    yield
    plt.close("all")


def clicks(arms, rows):
    rng = np.random.default_rng(0)
    bandit = bb.Bandit(arms, bb.models.beta_bernoulli, seed=0)
    arm = rng.integers(len(bandit.arms), size=rows)
    reward = rng.random(rows) < np.linspace(0.3, 0.36, len(bandit.arms))[arm]
    bandit.update(np.array(bandit.arms)[arm], reward)
    return bandit


def texts(figure):
    figure.canvas.draw()
    return {x.get_text(): x for x in figure.findobj(Text) if x.get_visible()}


@pytest.mark.parametrize("kind", ["values", "prior", "history", "predictive"])
def test_labels_stay_text(kind):
    shown = texts(clicks(LABELS, 400).plot(kind))
    assert not any(shown[label].get_parse_math() for label in LABELS)


def test_each_label_is_beside_its_own_interval_and_chance():
    bandit = bb.Bandit(["low", "gone", "high", "wide"], bb.models.beta_bernoulli, seed=0)
    bandit.update(bandit.arms, [20, 90, 60, 1], trials=[100, 100, 100, 3])
    bandit.remove_arm("gone")
    forest, bars = bandit.plot().axes
    heights = {x.get_text(): x.get_position()[1] for x in forest.get_yticklabels()}
    assert sorted(heights, key=heights.get) == ["low", "wide", "high"]
    for label, shapes in {"low": (21, 81), "high": (61, 41), "wide": (2, 3)}.items():
        ends = [x.get_xdata() for x in forest.lines if x.get_ydata()[0] == heights[label]]
        interval = stats.beta(*shapes).interval(0.95)
        assert (np.min(ends), np.max(ends)) == pytest.approx(interval, abs=0.02)
        (bar,) = (x for x in bars.patches if abs(x.get_center()[1] - heights[label]) < 1e-9)
        assert bar.get_width() == pytest.approx(bandit.summary()["p_best"][label], abs=0.02)


def test_two_hundred_arms_get_labels_that_do_not_overlap():
    figure = clicks(200, 2000).plot()
    assert any("All 200 arms" in text for text in texts(figure))
    boxes = [label.get_window_extent() for label in figure.axes[0].get_yticklabels()]
    assert len(boxes) == 20
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)


@pytest.mark.parametrize("rows", [600, 5000], ids=["all rows", "the window"])
def test_the_history_ends_at_the_present(rows):
    bandit = clicks(3, rows)
    figure = bandit.plot("history")
    names = [int(text.get_text()) for text in figure.legends[0].get_texts()]
    ends = np.array([line.get_xydata()[-1] for line in figure.axes[0].lines])
    assert (ends[:, 0] == rows).all()
    assert ends[:, 1] == pytest.approx(bandit.summary()["p_best"][names].to_numpy(), abs=0.04)


def test_predictions_of_counts_and_of_amounts_and_the_prior_check():
    bandit = bb.Bandit(1, bb.models.gamma_poisson, prior={"shape": 1, "rate": 1}, seed=0)
    assert "One reward" in texts(bandit.check_prior().plot())
    with pytest.raises(ValueError, match="needs rewards"):
        bandit.plot("predictive")
    with pytest.raises(ValueError, match="kind must be one of 'values'"):
        bandit.plot("pie")
    bandit.update(0, [0, 2, 2, 1, 2])
    points = np.vstack([x.get_offsets() for x in bandit.plot("predictive").axes[0].collections])
    assert [2, 3] in points.tolist()
    bandit.update(0, 900, trials=500)
    assert "Share of rows up to it" in texts(bandit.plot("predictive"))
