"""What every posterior promises, through the public API. A new one takes a line in KINDS."""

import copy
import inspect
import pickle
import sys
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import saved_models as own
from numpyro import deterministic, sample
from numpyro import distributions as dist
from scipy import special, stats

import bayesbandit as bb

ARMS = ["a", 7, "c"]
NEW = ["d", "e"]
CONTEXT = np.array([0.3, -0.2])
DRAWS = 2048
ERRORS = 4  # standard errors in each tolerance
PACKAGE = str(Path(bb.__file__).parent)

# Rewards, from a uniform number and an arm's level between 0 and 1.


def clicks(uniform, level):
    return uniform > 0.8 - 0.6 * level


def amounts(uniform, level):
    return stats.norm.ppf(uniform, 1.5 * level)


def counts(uniform, level):
    return stats.poisson.ppf(uniform, 1 + 2 * level)


def waits(uniform, level):
    return stats.expon.ppf(uniform, scale=4**level / 2)


def categories(uniform, level):
    return stats.binom.ppf(uniform, 3, 0.3 + 0.4 * level)


# Each closed form with a value of one's own, and a joint model that has none.


def beta(reward, value, a=2.0):
    rate = sample("rate", dist.Beta(a, 3.0))
    deterministic("value", value(rate))
    sample("reward", dist.Bernoulli(rate), obs=reward)


def known_sigma(reward, value):
    mu = sample("mu", dist.Normal(0.5, 2.0))
    deterministic("value", value(mu))
    sample("reward", dist.Normal(mu, 1.0), obs=reward)


def gaussian(reward, value):
    sigma = sample("precision", dist.Gamma(5.0, 4.0)) ** -0.5
    mu = sample("mu", dist.Normal(0.5, 2 * sigma))
    deterministic("value", value(mu))
    sample("reward", dist.Normal(mu, sigma), obs=reward)


def poisson(reward, value):
    rate = sample("rate", dist.Gamma(4.0, 2.0))
    deterministic("value", value(rate))
    sample("reward", dist.Poisson(rate), obs=reward)


def exponential(reward, value):
    rate = sample("rate", dist.Gamma(5.0, 4.0))
    deterministic("value", value(rate))
    sample("reward", dist.Exponential(rate), obs=reward)


def exponential_mean(reward, value):
    mean = sample("mean", dist.InverseGamma(5.0, 4.0))
    deterministic("value", value(mean))
    sample("reward", dist.Exponential(1 / mean), obs=reward)


def dirichlet(reward, value):
    probs = sample("probs", dist.Dirichlet(jnp.array([1.0, 2.0, 0.5, 1.5])))
    deterministic("value", value(probs[2] + 2 * probs[3]))
    sample("reward", dist.Categorical(probs), obs=reward)


def regression(reward, context, value):
    w = sample("w", dist.Normal(0.0, 1.5).expand([3]).to_event(1))
    mean = w[0] + context @ w[1:]
    deterministic("value", value(mean))
    sample("reward", dist.Normal(mean, 1.0), obs=reward)


def dose_response(arm, dose, reward):
    w = sample("w", dist.Normal(0.0, 1.5).expand([2]).to_event(1))
    sample("reward", dist.Bernoulli(logits=w[0] + w[1] * dose[arm]), obs=reward)


def affine(x):
    return 1 - 3 * x


def curved(x):
    return jnp.arcsinh(2 * x)


class Kind(NamedTuple):
    """A kind of posterior.

    `draws` stand behind its summary, which is exact if that is None. `settings` gives the values
    of a per-arm setting for ARMS and NEW. `slow` names the groups of tests that take too long.
    """

    route: str
    model: object
    reward: object
    options: dict
    draws: int | None
    settings: dict
    slow: tuple


GROUPS = LIVE, RESTORING, COMPILED, GROWING = ("live", "restoring", "compiled", "growing")
COSTLY = (RESTORING, COMPILED, GROWING)


def closed(model, reward, settings=None, draws=None, slow=(), **options):
    return Kind("conjugate", model, reward, options, draws, settings or {}, slow)


def valued(model, value, reward, settings=None, slow=COSTLY, **options):
    draws = None if value is affine else DRAWS
    return closed(partial(model, value=value), reward, settings, draws, slow, **options)


def general(method, model, reward, settings=None, slow=COSTLY, **options):
    options |= {"inference": method}
    return Kind(method.route, model, reward, options, DRAWS, settings or {}, slow)


def average(**options):
    policy = {"policy": bb.Softmax(TEMPERATURE)}
    return Kind("average", bb.Average(initial=0.5, **options), amounts, policy, None, {}, ())


TEMPERATURE = 0.5
UNIT = {"mean": 0, "scale": 1}
KNOWN_SIGMA = {"mean": 0, "sd": 2, "sigma": 1}
EVEN = {"concentration": [1, 1, 1, 1]}
A = {"a": [1.0, 2.0, 1.5, 6.0, 0.7]}
DOSE = {"dose": [0.5, 1.0, 2.0, 3.0, -1.0]}
SMC, NUTS, SVI = bb.SMC(DRAWS), bb.NUTS(num_samples=DRAWS // 4), bb.SVI(num_samples=DRAWS)
built_in = bb.models

KINDS = {
    "beta": closed(built_in.beta_bernoulli, clicks, A),
    "beta-affine": valued(beta, affine, clicks, A),
    "beta-curved": valued(beta, curved, clicks, A, slow=(GROWING,)),
    "beta-joint": closed(own.joint_rates, clicks, slow=COSTLY),
    "known-sigma": closed(built_in.gaussian_known_sigma, amounts, prior=KNOWN_SIGMA),
    "known-sigma-affine": valued(known_sigma, affine, amounts),
    "known-sigma-curved": valued(known_sigma, curved, amounts),
    "gaussian": closed(built_in.gaussian, amounts, prior=UNIT),
    "gaussian-affine": valued(gaussian, affine, amounts),
    "gaussian-curved": valued(gaussian, curved, amounts),
    "poisson": closed(built_in.gamma_poisson, counts, prior={"shape": 2, "rate": 1}),
    "poisson-affine": valued(poisson, affine, counts),
    "poisson-curved": valued(poisson, curved, counts),
    "exponential": closed(built_in.gamma_exponential, waits, prior={"rate": 2}),
    "exponential-affine": valued(exponential, affine, waits),
    "exponential-mean-affine": valued(exponential_mean, affine, waits),
    "exponential-curved": valued(exponential, curved, waits),
    "dirichlet": closed(built_in.dirichlet_categorical, categories, prior=EVEN),
    "dirichlet-affine": valued(dirichlet, affine, categories),
    "dirichlet-curved": valued(dirichlet, curved, categories),
    "dirichlet-joint": closed(own.joint_categories, categories, slow=COSTLY),
    "regression": closed(built_in.linear, amounts, prior=UNIT, n_features=2),
    "regression-affine": valued(regression, affine, amounts, n_features=2),
    "regression-curved": valued(regression, curved, amounts, n_features=2),
    "regression-joint": closed(own.own_weights, amounts, slow=COSTLY, n_features=2),
    "regression-shared": closed(own.shared_weights, amounts, DOSE, slow=COSTLY, n_features=2),
    "regression-shared-and-own": closed(own.arms_on_the_last_axis, amounts, n_features=2),
    "average": average(),
    "average-step-size": average(step_size=0.1),
    "smc-sums": general(SMC, own.amounts, amounts),
    "smc-rows": general(SMC, own.outliers, amounts, slow=(COMPILED, GROWING)),
    "smc-joint": general(SMC, dose_response, clicks, DOSE),
    "smc-collapsed": general(SMC, own.beta_hierarchy, clicks, slow=GROUPS),
    "nuts": general(NUTS, own.outliers, amounts, slow=GROUPS),
    "nuts-joint": general(NUTS, own.non_centred, clicks, slow=GROUPS),
    "svi": general(SVI, own.outliers, amounts, slow=GROUPS),
}


def every_kind(group, quick=KINDS):
    """Run a test on every kind; by default only on those of `quick` for which it is not slow."""

    def marks(name):
        if group in KINDS[name].slow or name not in quick:
            yield pytest.mark.slow

    return pytest.mark.parametrize("name", [pytest.param(x, marks=[*marks(x)]) for x in KINDS])


class Rows(NamedTuple):
    """The arguments of `update`."""

    arm: list
    reward: np.ndarray
    context: np.ndarray | None

    def each(self):
        contexts = [None] * len(self.arm) if self.context is None else self.context
        return zip(self.arm, self.reward.tolist(), contexts, strict=True)


def rows(name, plan):
    """Return shuffled rows for {label: (how many, level)}, whose rewards are evenly spread."""
    kind, rng = KINDS[name], np.random.default_rng(0)
    labels = [label for label, (size, _) in plan.items() for _ in range(size)]
    reward = np.concatenate(
        [kind.reward((np.arange(size) + 0.5) / size, level) for size, level in plan.values()]
    )
    order = rng.permutation(len(labels))
    context = rng.normal(size=(len(labels), 2)) if "n_features" in kind.options else None
    return Rows([labels[i] for i in order], reward[order].astype(float), context)


def early(name):
    """The first arm leads."""
    return rows(name, {"a": (8, 0.9), 7: (6, 0.5), "c": (5, 0.1)})


def later(name):
    """The others catch up, so that every arm has a chance."""
    return rows(name, {"a": (12, 0.2), 7: (13, 0.5), "c": (17, 0.7)})


def context_of(bandit):
    return CONTEXT if bandit.n_features else None


def settings_of(name, label):
    place = [*ARMS, *NEW].index(label)
    return {key: values[place] for key, values in KINDS[name].settings.items()}


@cache
def untaught(name, *more):
    kind, arms = KINDS[name], {label: settings_of(name, label) for label in [*ARMS, *more]}
    bandit = bb.Bandit(arms, kind.model, seed=0, **kind.options)
    assert bandit.route == kind.route
    return bandit


@cache
def _taught(name, lessons, more):
    if not lessons:
        return untaught(name, *more)
    bandit = copy.deepcopy(_taught(name, lessons[:-1], more))
    bandit.update(*lessons[-1](name))
    return bandit


def taught(name, *lessons, more=()):
    """Return a copy of a bandit that has learned from one batch for each lesson."""
    return copy.deepcopy(_taught(name, lessons, more))


def play(bandit, name, steps):
    """Choose and learn one row at a time, and stop between a choice and its reward."""
    choices = [bandit.choose(context_of(bandit))]
    for reward in later(name).reward[:steps].tolist():
        bandit.update(choices[-1], reward, context_of(bandit))
        choices.append(bandit.choose(context_of(bandit)))
    return choices


def summary(bandit):
    return bandit.summary(context_of(bandit))[["n", "mean", "sd"]]


def alike(one, other, draws=None):
    """Say whether two summaries agree: exactly, or as well as they can if half the draws count."""
    if list(one.index) != list(other.index):
        return False
    if draws is None:
        return np.allclose(one, other, rtol=1e-9, atol=1e-12, equal_nan=True)
    tolerance = ERRORS * np.sqrt(2 / (draws / 2))
    return (
        one["n"].equals(other["n"])
        and (abs(one["mean"] - other["mean"]) < tolerance * other["sd"]).all()
        and (abs(np.log(one["sd"] / other["sd"])) < 0.8 * tolerance).all()
    )


def assert_alike(one, other, draws=None):
    assert alike(one, other, draws), f"\n{one}\n{other}"


def same_chances(one, other, *sizes):
    """Say whether two estimates of chances agree, given the independent samples behind them."""
    one, other = np.asarray(one), np.asarray(other)
    middle, share = (one + other) / 2, sum(1 / size for size in sizes)
    return (abs(one - other) <= ERRORS * np.sqrt(middle * (1 - middle) * share) + share).all()


def shares(choices, labels):
    choices = list(choices)
    return np.array([choices.count(label) for label in labels]) / len(choices)


@every_kind(LIVE)
@pytest.mark.parametrize("choosing", [False, True], ids=["alone", "between choices"])
def test_a_batch_equals_single_steps(name, choosing):
    bandit, draws = taught(name), KINDS[name].draws
    for row in [*early(name).each(), *later(name).each()]:
        if choosing:
            bandit.choose(context_of(bandit))
        bandit.update(*row)
    assert summary(bandit)["n"].tolist() == [20, 19, 22]
    assert_alike(summary(bandit), summary(taught(name, early, later)), draws)
    before = summary(taught(name, early)).assign(n=summary(bandit)["n"])
    assert not alike(summary(bandit), before, draws), "the later rows should change the values"


@every_kind(LIVE)
def test_draws_agree_with_the_summary(name):
    bandit, size = taught(name, early, later), 20_000
    table = summary(bandit)
    if KINDS[name].route == "average":
        with pytest.raises(ValueError, match="Average"):
            bandit.draws(size)
        assert table["sd"].isna().all()
        return
    draws = bandit.draws(size, context_of(bandit))
    drawn = table.assign(mean=draws.mean(0), sd=draws.std(0))
    assert_alike(drawn, table, KINDS[name].draws or 4 * size)


@every_kind(COMPILED)
def test_live_equals_compiled(name):
    start, live, size = taught(name, early), taught(name, early, later), 8000
    arm, reward, contexts = later(name)
    agent, context = start.agent(steps=len(arm)), context_of(live)

    @jax.jit
    def run(key):
        starting, learning, choosing = jax.random.split(key, 3)
        positions = np.array([ARMS.index(label) for label in arm])
        steps = jax.random.split(learning, len(arm)), positions, reward, contexts
        state, _ = jax.lax.scan(
            lambda state, step: (agent.update(state, *step), None), agent.init(starting), steps
        )
        keys = jax.random.split(choosing, size)
        choices = jax.vmap(lambda key: agent.choose(state, key, context))(keys)
        return state.posterior.count, state.posterior.failed, choices

    count, failed, choices = run(jax.random.key(0))
    assert not np.any(failed)
    assert np.ravel(count).tolist() == summary(live)["n"].tolist()
    sizes = [size, 20_000]
    if KINDS[name].route not in ("conjugate", "average"):
        sizes += [KINDS[name].draws / 2] * 2
    chosen, expected = shares(choices.tolist(), range(3)), live.probabilities(context)
    assert same_chances(chosen, expected, *sizes), (chosen, expected)
    unlearned = start.probabilities(context)
    assert not same_chances(chosen, unlearned, *sizes), "the later rows should change the chances"


def interrupted(change, point):
    """Run `change`, with a KeyboardInterrupt at one point of the package's code; count the points.

    The points are where Python looks for signals: on entering a function, and after a call to C.
    Generators are left out, as one that is being discarded cannot raise.
    """
    passed = 0

    def watch(frame, event, _):
        nonlocal passed
        code = frame.f_code
        if (
            event in ("call", "c_return")
            and code.co_filename.startswith(PACKAGE)
            and not code.co_flags & inspect.CO_GENERATOR
        ):
            passed += 1
            if passed - 1 == point:
                raise KeyboardInterrupt

    previous = sys.getprofile()
    try:
        sys.setprofile(watch)
        change()
    except (KeyboardInterrupt, ValueError):  # JAX gives the latter if it was comparing pytrees
        if point is None or passed <= point:
            raise
    else:
        assert point is None or passed <= point, "the interrupt was swallowed"
    finally:
        sys.setprofile(previous)
    return passed


def assert_whole_after_interruptions(name, change, spread, last):
    """Interrupt at `spread` points all over a change, and at the `last` ones, where it commits."""

    def ready():
        bandit = taught(name, early)
        play(bandit, name, 1)
        return bandit

    def look(bandit):
        return summary(bandit), [bandit.choose(context_of(bandit)) for _ in range(8)]

    def same(one, other):
        return alike(one[0], other[0]) and one[1] == other[1]

    changed, counted = ready(), ready()
    change(changed)
    before, after = look(ready()), look(changed)
    assert not same(before, after)
    total = interrupted(partial(change, counted), None)
    points = {*np.linspace(0, total - 1, spread + 2, dtype=int)[1:-1], *range(total)[-last:]}
    reached, undone = 0, None
    for point in sorted(points):
        bandit = ready()
        passed = interrupted(partial(change, bandit), point)
        if passed <= point:  # caches have shortened the way, so aim as far from its new end
            bandit, point = ready(), max(0, point - (total - passed))
            passed = interrupted(partial(change, bandit), point)
        reached += passed > point
        twin = copy.deepcopy(bandit)
        seen = look(bandit)
        assert same(seen, before) or same(seen, after), f"at {point} of {total}:\n{seen[0]}"
        undone = twin if same(seen, before) else undone
    assert reached > len(points) / 2
    change(undone)
    assert same(look(undone), after), "trying again should give what the first try would have"


@every_kind(LIVE)
@pytest.mark.parametrize("batch", [False, True], ids=["one row", "a batch"])
def test_an_interrupted_update_leaves_the_bandit_whole(name, batch):
    given = later(name) if batch else next(later(name).each())
    costly = batch and KINDS[name].route not in ("conjugate", "average")
    spread, last = (3, 3) if costly else (8, 6)
    assert_whole_after_interruptions(name, lambda bandit: bandit.update(*given), spread, last)


def add(bandit, name, label):
    bandit.add_arm(label, **settings_of(name, label))


@every_kind(GROWING, quick=["gaussian", "average-step-size"])
def test_an_interrupted_add_arm_leaves_the_bandit_whole(name):
    assert_whole_after_interruptions(name, lambda bandit: add(bandit, name, "d"), 2, 2)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["beta", "regression-shared-and-own", "smc-collapsed"])
def test_many_more_interruptions_leave_the_bandit_whole(name):
    for change in (
        lambda bandit: bandit.update(*next(later(name).each())),
        lambda bandit: bandit.update(*later(name)),
        lambda bandit: add(bandit, name, "d"),
    ):
        assert_whole_after_interruptions(name, change, 40, 20)


@every_kind(LIVE)
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_copies_are_independent(name, duplicate):
    original, alone = taught(name, early), taught(name, early)
    play(original, name, 2), play(alone, name, 2)
    before, twin = summary(original), duplicate(original)
    choices = play(twin, name, 5)
    twin.update(*later(name))
    twin.remove_arm("a")
    assert_alike(summary(original), before)

    after = summary(twin)
    assert play(original, name, 5) == choices == play(alone, name, 5)
    assert_alike(summary(original), summary(alone))
    original.update(*early(name))
    assert_alike(summary(twin), after)


def with_d(name):
    return rows(name, {"a": (3, 0.5), "d": (9, 0.9)})


@every_kind(GROWING)
def test_copies_that_add_different_arms_are_independent(name):
    original = taught(name, early)
    before, left, right = summary(original), copy.copy(original), copy.copy(original)
    add(left, name, "d")
    untried = summary(left)
    add(right, name, "e")
    right.update(*rows(name, {"e": (7, 0.1), 7: (2, 0.5)}))
    assert_alike(summary(left), untried)

    seen = summary(right)
    left.update(*with_d(name))
    assert_alike(summary(right), seen)
    assert_alike(summary(original), before)
    assert seen["n"].to_dict() == {"a": 8, 7: 8, "c": 5, "e": 7}
    always = taught(name, early, with_d, more=("d",))
    assert_alike(summary(left), summary(always), KINDS[name].draws)


@every_kind(GROWING)
def test_adding_an_arm_equals_having_had_it(name):
    bandit, draws = taught(name, early), KINDS[name].draws
    add(bandit, name, "d")
    assert_alike(summary(bandit), summary(taught(name, early, more=("d",))), draws)
    for row in with_d(name).each():
        bandit.update(*row)
    bandit.update(*later(name))
    assert_alike(summary(bandit), summary(taught(name, early, with_d, later, more=("d",))), draws)


@every_kind(RESTORING)
@pytest.mark.parametrize("way", ["pickle", "file"])
def test_a_restored_bandit_keeps_its_summary_and_its_stream(name, way, tmp_path):
    bandit = taught(name, early)
    play(bandit, name, 3)
    if way == "pickle":
        twin = pickle.loads(pickle.dumps(bandit))
    else:
        bandit.save(tmp_path / "it.bandit")
        model = KINDS[name].model
        twin = bb.load(tmp_path / "it.bandit", None if isinstance(model, bb.Average) else model)
    context = context_of(bandit)
    assert twin.route == bandit.route
    pd.testing.assert_frame_equal(twin.summary(context), bandit.summary(context), rtol=1e-9)
    for each in (twin, bandit):
        each.update(*later(name))
    choices = play(bandit, name, 20)
    assert play(twin, name, 20) == choices and len(set(choices)) > 1
    assert_alike(summary(twin), summary(bandit))


@every_kind(LIVE)
@pytest.mark.parametrize("among", [["a", 7], ["c", 7]], ids=str)
def test_among_restricts_a_choice_with_the_right_probabilities(name, among):
    bandit, size = taught(name, early, later), 20_000
    context, allowed = context_of(bandit), np.array([label in among for label in ARMS])
    if KINDS[name].route == "average":
        means = summary(bandit)["mean"].to_numpy()
        expected = special.softmax(np.where(allowed, means / TEMPERATURE, -np.inf))
    else:
        best = np.where(allowed, bandit.draws(size, context), -np.inf).argmax(1)
        expected = np.bincount(best, minlength=3) / size
    assert expected[allowed].min() > 0.02, "both arms should have a chance"

    mixed = bandit.choose(context, among=[among, ["a"]] * 1000)
    assert set(mixed[1::2]) == {"a"}
    singles = [bandit.choose(context, among=among) for _ in range(200)]
    for chances, count in [
        (bandit.probabilities(context, among=among).to_numpy(), size),
        (shares(bandit.choose(context, n=size, among=among), ARMS), size),
        (shares(mixed[::2], ARMS), 1000),
        (shares(singles, ARMS), len(singles)),
    ]:
        assert not chances[~allowed].any()
        assert same_chances(chances, expected, count, size), (chances, expected)
