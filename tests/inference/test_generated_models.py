"""A sample of random models. `benchmarks/generated_models.py` runs as many as are wanted."""

import grid
import numpy as np
import pytest
from generated_models import MAX_ERRORS, Case
from grid import Marginal
from scipy import stats

QUICK, SLOW = [*range(5), *range(10, 15)], [*range(20, 24), *range(25, 29), *range(35, 39), 41]
# Two funnels, a mode far from the prior, and a vague prior that is reparametrised.
SLOW += [76, 122, 159, 203]


@pytest.mark.parametrize("seed", QUICK + [pytest.param(x, marks=pytest.mark.slow) for x in SLOW])
def test_auto_finds_the_posterior(seed):
    case = Case(seed)
    for name, errors in case.errors(case.bandit()).items():
        np.testing.assert_array_less(errors, MAX_ERRORS, err_msg=f"{name} of {case}")


def test_the_grid_finds_a_narrow_posterior_far_from_where_it_starts():
    exact = stats.norm(300, 0.001), stats.t(5, -40, 2)
    start = [grid.every_size(1e4)] * 2
    axes, mass = grid.posterior(lambda x, y: exact[0].logpdf(x) + exact[1].logpdf(y), start, 100)
    for axis, known in zip(axes, exact, strict=True):
        found = Marginal.of(axis, mass)
        np.testing.assert_allclose(found.quantiles, known.ppf(grid.LEVELS), atol=0.02 * known.std())
