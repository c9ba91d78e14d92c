"""Each slot of a list is a decision among the arms that are left."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from routes import clicks, linear
from scipy import stats

import bayesbandit as bb

ALARM = 1e-4  # the false-alarm rate of each test of frequencies
POLICIES = {
    "epsilon": bb.EpsilonGreedy(0.4),
    "decaying": bb.DecayingEpsilon(20),
    "first": bb.EpsilonFirst(1000),
    "exp3": bb.Exp3(0.3),
    "softmax": bb.Softmax(0.5),
    "gradient": bb.Gradient(0.1),
    "greedy": bb.Greedy(),
}


@pytest.mark.parametrize("floor", [None, 0.1])
@pytest.mark.parametrize("name", POLICIES)
def test_lists_are_as_likely_as_their_decisions_one_after_another(name, floor):
    bandit = bb.Bandit(5, bb.Average(), policy=POLICIES[name], floor=floor, seed=0)
    bandit.update(range(5), [0.1, 0.9, 0.5, 0.5, 0.95], weight=8)
    allowed, n, expected = [0, 1, 2, 3], 20_000, {}
    for order in permutations(allowed, 3):
        left = ([arm for arm in allowed if arm not in order[:slot]] for slot in range(3))
        chances = [bandit.probabilities(among=x)[arm] for x, arm in zip(left, order, strict=True)]
        if chance := np.prod(chances):
            expected[order] = n * chance
    lists = bandit.rank(3, among=[allowed] * n + [[0, 2, 4]])[:n]
    counts = Counter(map(tuple, lists.tolist()))
    assert counts.keys() <= expected.keys()
    assert stats.chisquare([counts[x] for x in expected], list(expected.values())).pvalue > ALARM


def test_the_floor_leaves_the_rest_of_a_thompson_list_in_order():
    bandit = clicks(4, floor=0.1)
    bandit.update(range(4), [100, 300, 500, 900], trials=1000)
    lists = bandit.rank(2, among=[range(4)] * 20_000)
    second = lists[lists[:, 0] == 0, 1]
    assert stats.binomtest(int((second == 3).sum()), len(second), 0.8).pvalue > ALARM


def test_a_subclass_with_its_own_scores_is_ranked_by_them():
    class Contrary(bb.EpsilonGreedy):
        def scores(self, view):
            return -view.values.mean

    bandit = bb.Bandit(3, bb.Average(), policy=Contrary())
    bandit.update(range(3), [2, 3, 1])
    assert bandit.rank(3) == [2, 0, 1]


@pytest.mark.parametrize("policy", [bb.Thompson(), bb.EpsilonGreedy(0.5), bb.Gradient()], ids=str)
def test_a_row_with_few_allowed_arms_gets_a_shorter_list(policy):
    bandit = linear(list("abcde"), policy=policy, floor=0.05)
    bandit.remove_arm("e")
    among = [list("abcd"), ["b"], [], ["e", "c", "a"]] * 50
    lists = bandit.rank(3, np.ones((200, 2)), among=among)
    assert [len(set(row)) for row in lists] == [len(row) for row in lists] == [3, 1, 0, 2] * 50
    assert all(set(row) <= set(x) - {"e"} for row, x in zip(lists, among, strict=True))
    assert bandit.rank(3, [1, 1], among=["d"]) == ["d"]
    assert bandit.rank(3, [1, 1], among=["e"]) == []
    assert bandit.rank(3, np.ones((2, 2)), among=[["a"], ["b"]]).tolist() == [["a"], ["b"]]
    assert bandit.rank(3, np.ones((0, 2))).shape == (0, 3)
