"""Time `Bandit` beside other bandit libraries, and check that all learn the same.

taskset -c 0 python benchmarks/live.py
"""

import random
import time

import bayesianbandits as bbs
import gittins as gittins_engine
import numpy as np
import vowpalwabbit
from mabwiser.mab import MAB, LearningPolicy
from river import bandit as river_bandit
from river import proba

import bayesbandit as bb

ARMS, FEATURES, DECISIONS, ROWS = 10, 10, 10_000, 1_000_000
LABELS = list(range(ARMS))
RNG = np.random.default_rng(0)
RATES, WEIGHTS = np.linspace(0.1, 0.55, ARMS), RNG.normal(size=(ARMS, FEATURES))
ARM, CONTEXT = RNG.integers(ARMS, size=ROWS), RNG.normal(size=(ROWS, FEATURES))
CLICK = (RNG.random(ROWS) < RATES[ARM]).astype(int)
AMOUNT = (CONTEXT * WEIGHTS[ARM]).sum(1) + RNG.normal(size=ROWS)


def ours(kind):
    if kind == "beta":
        return bb.Bandit(ARMS, bb.models.beta_bernoulli, seed=0)
    if kind == "epsilon":
        return bb.Bandit(ARMS, bb.Average(), policy=bb.EpsilonGreedy(0.1), seed=0)
    prior = {"mean": 0, "scale": 1}
    return bb.Bandit(ARMS, bb.models.linear, prior=prior, n_features=FEATURES, seed=0)


def mabwiser(kind):
    policy = LearningPolicy.ThompsonSampling() if kind == "beta" else LearningPolicy.LinTS()
    bandit = MAB(LABELS, policy, seed=0)
    bandit.fit(LABELS, [0] * ARMS, None if kind == "beta" else np.zeros((ARMS, FEATURES)))
    return bandit


def bayesianbandits(kind):
    if kind == "beta":
        learners = [bbs.DirichletClassifier({1: 1.0, 0: 1.0}) for _ in LABELS]
        arms = [bbs.Arm(k, lambda x: x[..., 0], learner) for k, learner in enumerate(learners)]
        return bbs.Agent(arms, bbs.ThompsonSampling(), random_seed=0)
    arms = [bbs.Arm(k, learner=bbs.NormalInverseGammaRegressor()) for k in LABELS]
    return bbs.ContextualAgent(arms, bbs.ThompsonSampling(), random_seed=0)


def river(kind):
    if kind == "beta":
        return river_bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=0)
    if kind == "epsilon":
        return river_bandit.EpsilonGreedy(0.1, seed=0)
    return river_bandit.LinUCBDisjoint(seed=0)


def vowpal_wabbit(_):
    workspace = vowpalwabbit.Workspace(f"--cb_explore {ARMS} --epsilon 0.1 --quiet")
    pick, last = random.Random(0), {}

    def choose(_):
        last["chances"] = workspace.predict("|")
        return pick.choices(LABELS, last["chances"])[0]

    return choose, lambda arm, y, _: workspace.learn(f"{arm + 1}:{-y}:{last['chances'][arm]} |")


def gittins(_):
    state, last = gittins_engine.create(bits=8, horizon=3600.0), {}
    candidates = [(str(label), {}) for label in LABELS]

    def choose(_):
        last["record"] = gittins_engine.decide(state, {}, candidates, 0.0, "benchmark")
        return last["record"].chosen

    return choose, lambda _, y, __: gittins_engine.learn(state, last["record"].decision_id, y, 0.0)


def step_functions(library, kind):
    """Return choose(context), update(arm, reward, context), and the form of a context."""
    bandit, linear = library(kind), kind == "linear"
    if library is ours:
        return bandit.choose, bandit.update, np.asarray
    if library in (vowpal_wabbit, gittins):
        return *bandit, None
    if library is river and linear:
        update = lambda arm, reward, x: bandit.update(arm, x, reward)  # noqa: E731
        return lambda x: bandit.pull(LABELS, x), update, lambda x: dict(enumerate(x.tolist()))
    if library is river:
        return lambda _: bandit.pull(LABELS), lambda arm, y, _: bandit.update(arm, y), None
    if library is mabwiser:
        return bandit.predict, lambda arm, y, x: bandit.partial_fit([arm], [y], x), np.atleast_2d
    if linear:
        update = lambda _, reward, x: bandit.update(x, np.array([reward]))  # noqa: E731
        return lambda x: bandit.pull(x)[0], update, np.atleast_2d
    return lambda _: bandit.pull()[0], lambda _, y, __: bandit.update(np.array([y])), None


def steps(library, kind):
    """Seconds for one choose and update. The last quarter of the choices must be mostly best."""
    choose, update, form = step_functions(library, kind)
    n = 20_000 if kind != "linear" and library not in (mabwiser, bayesianbandits) else 2_000
    if kind == "linear":
        contexts, means = list(map(form, CONTEXT[:n])), CONTEXT[:n] @ WEIGHTS.T
        rewards = (means + np.random.default_rng(1).normal(size=(n, 1))).tolist()
    else:
        contexts, means = [None] * n, np.tile(RATES, (n, 1))
        rewards = (np.random.default_rng(1).random((n, 1)) < RATES).astype(int).tolist()
    chosen, start = [], time.perf_counter()
    for context, reward in zip(contexts, rewards, strict=True):
        arm = choose(context)
        update(arm, reward[arm], context)
        chosen.append(arm)
    seconds = (time.perf_counter() - start) / n
    regret = (means.max(1) - means[np.arange(n), chosen])[-n // 4 :].mean()
    # These two estimate by gradient steps or with forgetting, so they stay further from the best.
    share = 0.5 if library in (vowpal_wabbit, gittins) else 0.25
    assert regret < share * (means.max(1) - means.mean(1)).mean(), (library, kind, regret)
    return seconds


def taught(library, kind, rows):
    """Return a bandit that has learned some rows in one call, and the seconds that took."""
    bandit, linear = library(kind), kind == "linear"
    data = ARM[:rows], (AMOUNT if linear else CLICK)[:rows], CONTEXT[:rows] if linear else None
    start = time.perf_counter()
    (bandit.update if library is ours else bandit.partial_fit)(*data)
    return bandit, time.perf_counter() - start


def decided(library, bandit, kind):
    """Return many decisions from one call, and the seconds that took."""
    context, start = CONTEXT[:DECISIONS], time.perf_counter()
    if library is ours:
        arms = bandit.choose(context) if kind == "linear" else bandit.choose(n=DECISIONS)
    else:
        arms = bandit.predict(context if kind == "linear" else context[:, :1])
    seconds = time.perf_counter() - start
    best = (context @ WEIGHTS.T).argmax(1) if kind == "linear" else RATES.argmax()
    assert np.mean(np.asarray(arms) == best) > 0.9, (library, kind)
    return seconds


def many_decisions(library, kind):
    return decided(library, taught(library, kind, 30_000)[0], kind)


def large_update(library, kind):
    bandit, seconds = taught(library, kind, ROWS)
    decided(library, bandit, kind)
    return seconds


ALL = (river, mabwiser, bayesianbandits)
WORK = [
    ("Live choose + update, Beta Thompson", steps, "beta", ALL, 2),
    ("Live choose + update, linear", steps, "linear", ALL, 4),
    ("Live choose + update, ε-greedy", steps, "epsilon", (river, vowpal_wabbit, gittins), None),
    ("10,000 decisions, Beta", many_decisions, "beta", (mabwiser,), 4),
    ("10,000 decisions, linear Thompson", many_decisions, "linear", (mabwiser,), 2),
    ("Update with 10^6 rows, Beta", large_update, "beta", (mabwiser,), 4),
    ("Update with 10^6 rows, linear", large_update, "linear", (mabwiser,), 2),
]


def main(repeats=3):
    for title, work, kind, peers, target in WORK:
        rounds = [[work(library, kind) for library in (ours, *peers)] for _ in range(repeats)]
        mine, *theirs = np.min(rounds, axis=0) * 1e6
        listed = ", ".join(f"{p.__name__} {t:,.1f}" for p, t in zip(peers, theirs, strict=True))
        goal = f" (target {target}x)" if target else ""
        print(f"{title}: {min(theirs) / mine:.2f}x{goal}; µs: ours {mine:,.1f}, {listed}")


if __name__ == "__main__":
    main()
