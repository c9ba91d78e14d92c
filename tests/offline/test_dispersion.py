"""The measure by which `analyze` chooses its model."""

import numpy as np
import pytest
from scipy import special

from bayesbandit.offline.dispersion import BINOMIAL, NORMAL, POISSON, Dispersion


def test_equal_rows_give_pearsons_ratio():
    successes = np.random.default_rng(0).binomial(1000, np.linspace(0.1, 0.2, 9))
    rate = successes.mean() / 1000
    found = Dispersion.of(BINOMIAL, np.zeros(9, int), successes / 1000, np.full(9, 1000.0), None)
    assert found.ratio == pytest.approx(successes.var(ddof=1) / (1000 * rate * (1 - rate)))
    assert found.dof == 8


def test_a_regression_gives_the_residual_variance():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 30))
    collinear = np.column_stack([x, 2 * x, np.ones(30)])
    found = Dispersion.of(NORMAL, np.zeros(30, int), y, np.ones(30), collinear)
    assert found.ratio == pytest.approx(np.polyfit(x, y, 1, full=True)[1][0] / 28)
    assert found.dof == 28


@pytest.mark.parametrize("sd", [0, 0.3])
def test_what_the_context_explains_is_no_dispersion(sd):
    rng = np.random.default_rng(0)
    arm, x, n = rng.integers(2, size=4000), rng.normal(size=4000), rng.integers(500, 900, 4000)
    rate = rng.binomial(n, special.expit(-2 + arm * x + rng.normal(0, sd, 4000))) / n
    found = Dispersion.of(BINOMIAL, arm, rate, n * 1.0, x[:, None])
    assert found.excessive == (sd > 0)
    assert sd or found.ratio == pytest.approx(1, abs=4 * np.sqrt(2 / 4000))


def test_the_variance_between_rows_is_recovered():
    rng = np.random.default_rng(0)
    arm, n = rng.integers(2, size=4000), rng.uniform(10, 900, 4000)
    rate = rng.poisson(n * rng.normal(2, 0.2, 4000)) / n
    assert Dispersion.of(POISSON, arm, rate, n, None).between == pytest.approx(0.04, rel=0.12)


@pytest.mark.parametrize("rate", [0.002, 0.02, 0.2])
def test_rare_events_in_many_arms_are_not_taken_for_dispersion(rate):
    rng = np.random.default_rng(0)
    arm, n = np.repeat(np.arange(300), 30), np.full(9000, 20.0)
    found = (
        Dispersion.of(BINOMIAL, arm, rng.binomial(20, rate, 9000) / n, n, None) for _ in n[:100]
    )
    assert sum(x.excessive for x in found) <= 4


def test_arms_and_categories_without_events_are_harmless():
    arm, city = np.repeat([0, 1], 8), np.tile(np.eye(2), (8, 1))
    count = np.r_[np.zeros(8), 0, 50, 0, 55, 0, 44, 0, 57]
    for family in (BINOMIAL, POISSON):
        found = Dispersion.of(family, arm, count / 1e4, np.full(16, 1e4), city)
        assert found.ratio == pytest.approx(count[9::2].var(ddof=1) / 51.5, rel=0.01)
        assert found.dof == 3
