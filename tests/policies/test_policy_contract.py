"""What every policy promises, on every route that it supports."""

import copy
import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import bayesbandit as bb
from bayesbandit.numerics.arrays import to_jax
from bayesbandit.numerics.jax_random import JaxRandom


class Optimistic(bb.Policy):
    """A user's own policy: Thompson sampling that never scores an arm below its mean."""

    boost: float = 1.0
    needs_uncertainty = True

    def scores(self, view):
        values = view.values
        return values.mean + self.boost * view.xp.maximum(values.draw() - values.mean, 0)


POLICIES = {
    "uniform": bb.Uniform(),
    "greedy": bb.Greedy(),
    "epsilon-first": bb.EpsilonFirst(20),
    "frozen": bb.EpsilonFirst(20, freeze=True),
    "epsilon": bb.EpsilonGreedy(0.2),
    "schedule": bb.EpsilonGreedy(lambda t: t**-0.5, try_each=True),
    "decaying": bb.DecayingEpsilon(5),
    "ucb": bb.UCB(),
    "kl-ucb": bb.KLUCB(),
    "softmax": bb.Softmax(0.2),
    "exp3": bb.Exp3(0.3),
    "gradient": bb.Gradient(0.2),
    "thompson": bb.Thompson(),
    "top-two": bb.TopTwoThompson(0.8),
    "bayes-ucb": bb.BayesUCB(),
    "information": bb.InformationDirected(32),
    "horizon": bb.HorizonIndex(100),
    "exact-horizon": bb.HorizonIndex(60, exact=True),
    "gittins": bb.Gittins(0.9),
    "optimal": bb.BayesOptimal(12),
    "own": Optimistic(),
}
TABULATED = {"exact-horizon", "gittins", "optimal"}
ROUTES = ["average", "conjugate", "smc", "nuts", "svi"]
ARMS = ["a", "b", "c"]


def supports(route, name):
    if name in TABULATED:
        return route == "conjugate"
    return route != "average" or not POLICIES[name].needs_uncertainty


def pairs(quick, wanted=supports):
    """List routes and policies; a pair is slow unless `quick(route, name)`."""
    return [
        pytest.param(route, name, marks=() if quick(route, name) else pytest.mark.slow)
        for route in ROUTES
        for name in POLICIES
        if wanted(route, name)
    ]


def worth_compiling(route, name):
    """The general routes share their values, so one of them compiles each way of asking those."""
    asking = {"thompson", "epsilon", "bayes-ucb", "horizon", "top-two"}
    return name in {"conjugate": POLICIES, "smc": asking, "average": ()}.get(route, {"horizon"})


def policies(without=(), quick=POLICIES):
    cases = [pytest.param(n, marks=() if n in quick else pytest.mark.slow) for n in POLICIES]
    return pytest.mark.parametrize("name", [c for c in cases if c.values[0] not in without])


every_pair = pytest.mark.parametrize(
    ("route", "name"), pairs(lambda route, name: route in ("average", "conjugate"))
)
every_policy = policies()
WITH_MEMORY = {"frozen", "exp3", "gradient"}


def build(route, name, **options):
    if route == "average":
        return bb.Bandit(ARMS, bb.Average(), policy=POLICIES[name], seed=0, **options)
    model = bb.models.beta_bernoulli
    return bb.Bandit(ARMS, model, policy=POLICIES[name], inference=route, seed=0, **options)


@functools.cache
def untaught(route, name):
    return build(route, name)


def taught(route, name, successes=(4, 12, 36), trials=40):
    bandit = copy.copy(untaught(route, name))
    bandit.update(ARMS, successes, trials=trials)
    return bandit


def shares(choices):
    return np.array([np.mean(np.asarray(choices) == arm) for arm in ARMS])


def assert_frequencies(found, chances, n):
    """Allow 4.5 standard errors: a false alarm for about one in 150,000 frequencies."""
    assert (abs(found - chances) <= 4.5 * np.sqrt(chances * (1 - chances) / n) + 1 / n).all()


def test_every_public_policy_is_in_the_suite():
    public = [getattr(bb, name) for name in bb.__all__]
    policies = {kind for kind in public if isinstance(kind, type) and issubclass(kind, bb.Policy)}
    assert policies - {bb.Policy} <= {type(policy) for policy in POLICIES.values()}


@pytest.mark.parametrize(
    ("route", "name"),
    pairs(lambda route, name: route == "average", lambda *pair: not supports(*pair)),
)
def test_an_unsupported_pair_is_refused_when_built(route, name):
    with pytest.raises(ValueError, match=f"{type(POLICIES[name]).__name__} needs"):
        build(route, name)


@every_pair
def test_identical_arms_tie_before_any_data(route, name):
    bandit = copy.copy(untaught(route, name))
    assert bandit.choose() in ARMS
    assert_frequencies(shares(bandit.choose(n=300)), 1 / 3, 300)


@every_pair
def test_the_best_arm_is_preferred_and_masks_are_honoured(route, name):
    bandit = taught(route, name)
    assert shares(bandit.choose(n=200))[2] > (0.2 if name == "uniform" else 0.5)
    assert set(bandit.choose(n=200, among=["a", "b"])) <= {"a", "b"}
    assert set(bandit.choose(n=20, among=["a"])) == {"a"}
    assert sorted(bandit.rank(2, among=["a", "b"])) == ["a", "b"]
    assert sorted(bandit.rank(3)) == ARMS


@pytest.mark.parametrize(
    ("route", "name"), pairs(lambda route, name: name == "own", worth_compiling)
)
def test_it_learns_in_compiled_code(route, name):
    env, bandits = bb.envs.Bernoulli([0.1, 0.2, 0.9]), {"": untaught(route, name)}
    runs = 64 if route == "conjugate" else 12
    optimal = bb.simulate(env, bandits, steps=80, runs=runs, seed=0).data.optimal[0, 50:].mean()
    assert 0.25 < optimal < 0.42 if name == "uniform" else optimal > 0.55


@every_policy
@pytest.mark.parametrize("among", [None, ["a", "b"]])
def test_probabilities_are_those_of_the_choices(name, among):
    bandit = taught("conjugate", name, (1, 1, 2), 3)
    chances = bandit.probabilities(among=among).to_numpy()
    assert chances.sum() == pytest.approx(1) and (among is None or chances[2] == 0)
    assert_frequencies(shares(bandit.choose(n=2000, among=among)), chances, 1800)


@policies(quick={"information", "gittins"})
def test_compiled_choices_are_the_live_ones_under_a_mask(name):
    bandit, lanes = taught("conjugate", name, (1, 2, 3), 3), 1500
    rng = jax.random.bits(jax.random.key(0), (lanes, 2), jnp.uint32)
    mask = jnp.array([[True], [True], [False]])
    choose = jax.jit(lambda state, keys: state.choose(JaxRandom(keys), None, mask))
    found = np.bincount(choose(to_jax(bandit.state), rng), minlength=3) / lanes
    assert found[2] == 0
    assert_frequencies(found, shares(bandit.choose(n=3 * lanes, among=["a", "b"])), 0.75 * lanes)


@every_policy
def test_arms_with_the_same_data_tie(name):
    bandit = copy.copy(untaught("conjugate", name))
    # Rewards of 0 leave no trace of their order in a policy's memory.
    bandit.update(ARMS, 0, trials=2)
    assert_frequencies(shares(bandit.choose(n=900)), 1 / 3, 900)


@every_policy
def test_a_weight_counts_as_repeats_and_zero_as_nothing(name):
    by_trials, by_weight = (copy.copy(untaught("conjugate", name)) for _ in range(2))
    by_trials.update(["a", "b"], [0, 3], trials=[2, 3])
    by_weight.update(["a", "c", "b"], [0, 1, 1], weight=[2, 0, 3])
    assert (by_trials.choose(n=200) == by_weight.choose(n=200)).all()


@policies(quick=WITH_MEMORY | {"optimal"})
def test_decay_lets_it_follow_a_change(name):
    bandit = build("conjugate", name, decay=0.9)
    for rewards in [(1, 0, 0)] * 40 + [(0, 0, 1)] * 20:
        bandit.update(ARMS, rewards)
    favourite = shares(bandit.choose(n=300)).argmax()
    assert name == "uniform" or favourite == (0 if name == "frozen" else 2)


@policies(without={"frozen"}, quick=WITH_MEMORY | TABULATED | {"ucb"})
def test_an_added_arm_is_tried_and_a_removed_one_is_not(name):
    bandit = taught("conjugate", name, (0, 1, 1), 10)
    bandit.add_arm("new")
    bandit.remove_arm("b")
    bandit.update("b", 0)
    choices = bandit.choose(n=200)
    assert "b" not in choices and np.mean(choices == "new") > (0.99 if "ucb" in name else 0.2)


@policies(without=TABULATED | {"kl-ucb"}, quick={"softmax", "horizon", "information", "top-two"})
def test_infinite_means_and_sds_are_accepted(name):
    arms = {"a": {"shape": 0.5}, "b": {"shape": 0.5}, "c": {"shape": 1.5}, "d": {"shape": 9.0}}
    model, policy = bb.models.gamma_exponential, POLICIES[name]
    bandit = bb.Bandit(arms, model, prior={"rate": 1.0}, policy=policy, seed=0)
    first, second, _ = shares(bandit.choose(n=600))
    assert first > 0.15 and second > 0.15
    assert set(bandit.choose(n=50, among=["c", "d"])) <= {"c", "d"}


@policies(without=TABULATED | {"kl-ucb", "frozen"}, quick={"thompson", "horizon", "gradient"})
def test_identical_arms_tie_in_a_context(name):
    prior = {"mean": 0, "scale": 1}
    bandit = bb.Bandit(
        ARMS, bb.models.linear, prior=prior, n_features=2, policy=POLICIES[name], seed=0
    )
    contexts = np.random.default_rng(0).normal(size=(600, 2))
    assert_frequencies(shares(bandit.choose(contexts)), 1 / 3, 600)


@policies(without={"schedule", "own"}, quick=WITH_MEMORY | TABULATED)
def test_it_is_rebuilt_from_its_settings_when_loaded(name, tmp_path):
    bandit = taught("conjugate", name, (1, 1, 2), 3)
    bandit.save(tmp_path / "saved")
    loaded = bb.load(tmp_path / "saved")
    assert dataclasses.asdict(loaded.policy) == dataclasses.asdict(bandit.policy)
    assert (loaded.choose(n=100) == bandit.choose(n=100)).all()


@pytest.mark.parametrize(
    "kind",
    [
        *(bb.EpsilonFirst, bb.EpsilonGreedy, bb.DecayingEpsilon, bb.UCB, bb.KLUCB, bb.Softmax),
        *(bb.Exp3, bb.Gradient, bb.TopTwoThompson, bb.BayesUCB, bb.HorizonIndex, bb.Gittins),
    ],
)
def test_a_sweep_of_the_main_setting_shares_one_compiled_program(kind):
    settings = (10, 20) if kind in (bb.EpsilonFirst, bb.HorizonIndex) else (0.5, 0.9)
    states = [bb.Bandit(3, bb.models.beta_bernoulli, policy=kind(x)).state for x in settings]
    assert jax.tree.structure(states[0]) == jax.tree.structure(states[1])
    assert jax.tree.map(np.shape, jax.tree.leaves(states[0])) == jax.tree.map(
        np.shape, jax.tree.leaves(states[1])
    )
    for bad in (-1, np.nan, np.inf, "0.5"):
        with pytest.raises(ValueError, match="must be"):
            kind(bad)
