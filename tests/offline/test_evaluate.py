import copy

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesbandit as bb
from bayesbandit.errors import RowError
from bayesbandit.offline import evaluation
from bayesbandit.offline.intervals import interval

LOGGING = np.array([0.6, 0.3, 0.1])
# What `frozen` does: its best arm is the one that the log shows least.
TARGET = np.array([0.1, 0.1, 0.8])


def frozen(seed=0):
    bandit = bb.Bandit(3, bb.Average(), policy=bb.EpsilonGreedy(0.3), seed=seed)
    # So many rows that a replay's few cannot change its mind.
    bandit.update([0, 1, 2], [0.0, 0.0, 1.0], weight=1e9)
    return bandit


def logged(rng, rows, means=(0.2, 0.4, 0.6)):
    arm = rng.choice(3, rows, p=LOGGING)
    return arm, (rng.random(rows) < np.take(means, arm)).astype(float), LOGGING[arm]


def test_weighted_estimators_follow_their_formulas():
    arm, reward, propensity = logged(np.random.default_rng(0), 500)
    result = bb.evaluate(frozen(), arm, reward, propensity)
    w = TARGET[arm] / propensity
    assert list(result.index) == ["ips", "snips", "dr", "replay"]
    assert list(result.columns) == ["value", "lower", "upper", "ess"]
    assert result.value["ips"] == pytest.approx(np.mean(w * reward))
    assert result.value["snips"] == pytest.approx(np.average(reward, weights=w))
    assert result.ess["ips"] == pytest.approx(w.sum() ** 2 / (w @ w))


def test_open_bandit(shared_data):
    log = pd.read_csv(shared_data / "open_bandit" / "bts_men.csv")
    uniform = bb.Bandit(34, bb.Average(), policy=bb.EpsilonGreedy(1.0))
    result = bb.evaluate(uniform, log.item_id, log.click, log.propensity_score)
    assert result.value["ips"] == pytest.approx(0.00300863, abs=5e-9)
    assert result.value["snips"] == pytest.approx(0.00318942, abs=5e-9)
    # The uniform policy's own log has 46 clicks in 10,000 rows.
    assert result.lower["dr"] < 0.0046 < result.upper["dr"]


@pytest.mark.parametrize(("k", "n"), [(0, 50), (1, 1000), (5, 40), (500, 1000)])
def test_the_interval_of_zeros_and_ones_is_clopper_pearson(k, n):
    exact = stats.binomtest(k, n).proportion_ci(0.95)
    found = interval((np.arange(n) < k) * 1.0, 0.0, 1.0, 0.95)
    assert found == pytest.approx(exact, abs=0.01 * (exact.high - exact.low))


@pytest.mark.parametrize(
    ("means", "rows", "runs"),
    [
        ((0.2, 0.4, 0.6), 600, 200),
        pytest.param((0.2, 0.4, 0.6), 5000, 1000, marks=pytest.mark.slow),
        pytest.param((0.005, 0.01, 0.02), 2000, 1000, marks=pytest.mark.slow),
    ],
)
def test_intervals_cover_the_truth(means, rows, runs):
    rng, truth, covered = np.random.default_rng(1), TARGET @ means, 0
    for run in range(runs):
        result = bb.evaluate(frozen(run), *logged(rng, rows, means), level=0.9, seed=run)
        covered += (result.lower <= truth) & (truth <= result.upper)
    print(means, rows, (covered / runs).to_dict())
    se = (0.9 * 0.1 / runs) ** 0.5
    assert (covered / runs > 0.9 - 3 * se).all()
    if rows >= 5000:  # with many rewards, the allowance for an unseen row fades
        assert (covered / runs < 0.9 + 3 * se).all()


def contextual(rng, rows):
    context, arm = rng.normal(size=(rows, 2)), rng.choice(2, rows, p=[0.7, 0.3])
    reward = np.where(arm, 1, -1) * context[:, 0] + 5 * context[:, 1] + rng.normal(0, 0.1, rows)
    return arm, reward, np.where(arm, 0.3, 0.7), context


def test_context_with_doubly_robust_the_sharpest():
    rng, prior = np.random.default_rng(2), {"mean": 0, "scale": 1}
    bandit = bb.Bandit(2, bb.models.linear, policy=bb.EpsilonGreedy(0), prior=prior, n_features=2)
    arm, reward, _, context = contextual(rng, 1000)
    bandit.update(arm, reward, context)
    result = bb.evaluate(bandit, *contextual(rng, 4000), level=0.999)
    truth = (2 / np.pi) ** 0.5  # E|x|
    assert ((result.lower < truth) & (truth < result.upper)).all()
    assert (result.upper - result.lower).idxmin() == "dr"


def test_doubly_robust_is_unbiased_where_its_regression_overfits():
    # Twenty features on sixty rows: a fit that had seen a row would hide most of its error.
    rng, prior = np.random.default_rng(4), {"mean": 0, "scale": 1}
    bandit = bb.Bandit(2, bb.models.linear, policy=bb.Greedy(), prior=prior, n_features=20)
    bandit.update([0, 1], [0, 1e3], np.zeros((2, 20)))
    values = []
    for _ in range(200):
        arm, context = rng.choice(2, 60, p=[0.8, 0.2]), rng.normal(size=(60, 20))
        log = arm, arm * 1.0, np.where(arm, 0.2, 0.8), context
        values.append(bb.evaluate(bandit, *log, estimators="dr").value["dr"])
    assert np.mean(values) == pytest.approx(1, abs=3 * stats.sem(values))


def test_replay_learns_and_undoes_the_logging_bias():
    arm, reward, propensity = logged(np.random.default_rng(3), 20_000, (0.1, 0.1, 0.9))
    result = bb.evaluate(bb.Bandit(3, bb.models.beta_bernoulli, seed=0), arm, reward, propensity)
    assert result.lower["snips"] < 1.1 / 3 < result.upper["snips"]
    assert result.value["replay"] == pytest.approx(0.9, abs=0.04)
    assert result.ess["replay"] == pytest.approx(2000, abs=4 * 1800**0.5)


def test_the_bandit_and_its_stream_are_left_alone():
    bandit = bb.Bandit(3, bb.models.beta_bernoulli, seed=5)
    twin, log = copy.deepcopy(bandit), logged(np.random.default_rng(0), 300)
    pd.testing.assert_frame_equal(bb.evaluate(bandit, *log), bb.evaluate(bandit, *log))
    assert list(bandit.choose(n=100)) == list(twin.choose(n=100))
    assert bandit.summary().n.sum() == 0


def test_a_log_without_evidence_gives_no_certainty():
    result = bb.evaluate(frozen(), [0, 1, 2], [0, 0, 0], [1 / 3] * 3)
    assert result[["lower", "upper"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"propensity": [0.5, 0.0, 0.5]}, "propensity.*row 1"),
        ({"propensity": [0.5, None, 0.5]}, "propensity.*row 1"),
        ({"propensity": [0.5, 0.5, 1.5]}, "propensity.*row 2"),
        ({"reward": [1, np.inf, 0]}, "reward.*row 1"),
        ({"reward": [1, 0]}, "reward"),
        ({"arm": [0, 1, "2"]}, "'2'"),
        ({"arm": [0, 1, 1]}, "never shows, such as 2"),
        ({"arm": [], "reward": [], "propensity": []}, "no rows"),
        ({"context": [[1.0]] * 3}, "context"),
        ({"among": [[0, 1]] * 2}, "among has 2"),
        ({"among": [[0], [1], [0, 1]]}, "row 2 is 2, which among"),
        ({"among": [[0], [], [2]]}, "no arm to choose in row 1"),
        ({"among": [[0], [1, 9], [2]]}, "no arm 9 in row 1 of among"),
        ({"estimators": ["magic"]}, "magic"),
        ({"level": 95}, "level"),
    ],
)
def test_bad_input(change, message):
    log = {"arm": [0, 1, 2], "reward": [1, 0, 1], "propensity": [0.5, 0.5, 0.5]}
    with pytest.raises(ValueError, match=message):
        bb.evaluate(frozen(), **log | change)


def masked(rng, rows):
    """Log a uniform policy whose best arm is allowed in half of the rows."""
    arms = ["a", "b", "vip"]
    among = [arms if allowed else arms[1::-1] for allowed in rng.random(rows) < 0.5]
    logger = bb.Bandit(arms, bb.Average(), policy=bb.Uniform(), seed=0)
    arm, propensity = logger.decide(among=among)
    candidate = bb.Bandit(arms, bb.Average(), policy=bb.EpsilonGreedy(0.1), seed=0)
    candidate.update(arms, [0.2, 0.1, 0.7], weight=1e9)
    means = pd.Series(arm).map({"a": 0.2, "b": 0.1, "vip": 0.7})
    return candidate, (arm, rng.random(rows) < means, propensity), among


@pytest.mark.parametrize("name", ["ips", "snips", "dr", "replay"])
def test_a_masked_log_is_refused_until_among_is_given(name):
    candidate, log, among = masked(np.random.default_rng(0), 6000)
    with pytest.raises(ValueError, match=r"average 0\.5.*among="):
        bb.evaluate(candidate, *log, estimators=name)
    found = bb.evaluate(candidate, *log, among=among, estimators=name, level=0.999).loc[name]
    truth = (0.9 * 0.7 + 0.1 * 1 / 3 + 0.9 * 0.2 + 0.1 * 0.15) / 2
    assert truth - 0.08 < found.lower < truth < found.upper < truth + 0.08


def test_weights_under_among_and_raw_features_follow_their_formula(monkeypatch):
    monkeypatch.setattr(evaluation, "BLOCK_CELLS", 20)
    rng, arms = np.random.default_rng(0), [5, "b", "c"]
    raw = pd.DataFrame({"age": rng.choice([20, 45, 70], 600), "os": rng.choice(["x", "y"], 600)})
    among = [{arms[i] for i in rng.choice(3, 2)} for _ in range(600)]
    options = {"prior": {"mean": 0, "scale": 1}, "features": raw, "seed": 0}
    logger = bb.Bandit(arms, bb.models.linear, policy=bb.Uniform(), **options)
    arm, propensity = logger.decide(raw, among=among)
    reward = rng.normal((arm == "b") * (raw.age - 45) / 25)
    bandit = bb.Bandit(arms, bb.models.linear, policy=bb.Softmax(0.5), **options)
    bandit.update(arm, reward, raw)
    table = bandit.probabilities(raw, among=among)
    w = np.array([table.loc[row, label] for row, label in enumerate(arm)]) / propensity
    result = bb.evaluate(bandit, arm, reward, propensity, raw, among=among)
    assert result.value["ips"] == pytest.approx(np.mean(w * reward))
    assert result.lower["replay"] < result.upper["ips"]


@pytest.mark.parametrize("name", ["ips", "replay"])
def test_a_gap_at_some_contexts_is_refused_and_a_floor_mends_it(name):
    rng, prior = np.random.default_rng(0), {"mean": 0, "scale": 1}

    def greedy(slope, floor=None):
        bandit = bb.Bandit(
            2, bb.models.linear, policy=bb.Greedy(), prior=prior, n_features=1, floor=floor, seed=0
        )
        bandit.update([0, 0, 1, 1], [0, 0, -slope, slope], [[-1], [1]] * 2, weight=1e9)
        return bandit

    def judged(logger):
        arm, propensity = logger.decide(x := rng.choice([-1.0, 1.0], (1500, 1)))
        return bb.evaluate(greedy(1), arm, arm * x[:, 0], propensity, x, estimators=name)

    with pytest.raises(ValueError, match="log with a floor"):
        judged(greedy(-1))
    assert judged(greedy(-1, floor=0.2)).value[name] == pytest.approx(0.5, abs=0.12)


@pytest.mark.parametrize("rows", [3, 2000])
def test_replay_refuses_an_unlogged_arm_until_it_is_removed(rows):
    arm, bandit = np.arange(rows) % 2, bb.Bandit(3, bb.Average(), policy=bb.UCB(), seed=0)
    bandit.update([0, 1], [0, 1])
    log = arm, arm * 1.0, np.full(rows, 0.5)
    with pytest.raises(ValueError, match="never shows, such as 2"):
        bb.evaluate(bandit, *log, estimators="replay")
    bandit.remove_arm(2)
    assert bb.evaluate(bandit, *log, estimators="replay").ess["replay"] > 0


def test_a_removed_arm_in_the_log_has_no_weight():
    arm, reward, propensity = logged(np.random.default_rng(0), 2000)
    bandit = frozen()
    bandit.remove_arm(0)
    w = np.array([0, 0.15, 0.85])[arm] / propensity
    result = bb.evaluate(bandit, arm, reward, propensity)
    assert result.value["ips"] == pytest.approx(np.mean(w * reward))


def test_rows_picked_by_their_arm_are_refused():
    log = pd.DataFrame(np.transpose(logged(np.random.default_rng(0), 3000))).astype({0: int})
    with pytest.raises(ValueError, match="Pass every decision"):
        bb.evaluate(frozen(), *(column for _, column in log[log[0] > 0].items()))


@pytest.mark.parametrize("rows", [30, 300, 3000])
def test_true_propensities_are_not_refused(rows):
    rng = np.random.default_rng(rows)
    for _ in range(100):
        chances = 0.9 * rng.dirichlet(np.ones(3)) + 0.1 / 3
        arm = np.r_[0:3, rng.choice(3, rows, p=chances)]
        bb.evaluate(frozen(), arm, rng.random(len(arm)), chances[arm], estimators="ips")


def test_intervals_stay_within_the_rewards():
    result = bb.evaluate(frozen(), [0, 1, 2, 2, 0], [0, 0, 1, 1, 1], LOGGING[[0, 1, 2, 2, 0]])
    bounds = result.loc[["ips", "snips", "dr"], ["lower", "upper"]]
    assert ((bounds >= 0) & (bounds <= 1)).all(axis=None)
    assert (bounds.lower < bounds.upper).all()


def test_intervals_allow_for_estimated_probabilities():
    # The reward is the arm, so that `dr` has no error but that of Thompson's probabilities.
    arm, covered = np.arange(4000) % 2, 0
    for seed in range(40):
        bandit = bb.Bandit({0: {}, 1: {"a": 2}}, bb.models.beta_bernoulli, seed=seed)
        found = bb.evaluate(bandit, arm, arm, np.full(len(arm), 0.5), estimators="dr", level=0.9)
        covered += found.lower["dr"] < 2 / 3 < found.upper["dr"]
    assert stats.binomtest(covered, 40, 0.9).pvalue > 0.001


def test_replay_names_the_row_of_a_reward_that_the_model_rules_out():
    with pytest.raises(RowError, match="reward in row 2 is 7"):
        bb.evaluate(bb.Bandit(2, bb.models.beta_bernoulli), [0, 1, 0], [0, 1, 7], [0.5] * 3)


@pytest.mark.parametrize("factor", [0.96, 1.04])
def test_ips_allows_for_propensities_that_are_a_little_off(factor):
    arm, reward, propensity = logged(np.random.default_rng(0), 400_000)
    result = bb.evaluate(frozen(), arm, reward, propensity * factor, estimators=["ips", "snips"])
    truth = TARGET @ [0.2, 0.4, 0.6]
    assert result.lower["ips"] < truth < result.upper["ips"]
    assert result.upper["ips"] - result.lower["ips"] < 0.2 * truth
    assert result.value["snips"] == pytest.approx(truth, abs=4 * 0.5 / result.ess["snips"] ** 0.5)
