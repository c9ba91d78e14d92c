"""At most 1% of sound bandits are not ok. benchmarks/false_alarms.py measures it closely."""

import pytest
from scipy import stats
from sound import CLOSED_FORMS, GENERAL, alarms

RATE = 0.01


def check(names, runs):
    found = {(name, seed): alarms(name, seed) for name in names for seed in range(runs)}
    alarmed = {run: checks for run, checks in found.items() if checks}
    assert len(alarmed) <= stats.binom.ppf(0.99, len(found), RATE), alarmed


def test_a_few_closed_forms():
    check(["Normal, 3 arms", "Poisson, 3 arms", "linear, 30 features"], 8)


@pytest.mark.slow
def test_closed_forms():
    check(CLOSED_FORMS, 40)


@pytest.mark.slow
@pytest.mark.parametrize("name", GENERAL)
def test_general_routes(name):
    check([name], 15)  # the first run compiles for all
