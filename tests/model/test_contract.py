"""Models outside the contract are refused when the bandit is built, with the cause."""

import functools

import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import deterministic, plate, sample
from numpyro import distributions as dist
from numpyro.infer.reparam import LocScaleReparam

import bayesbandit as bb


def mu():
    return sample("mu", dist.Normal(0, 1))


def observe(loc, reward, scale=1.0):
    sample("y", dist.Normal(loc, scale), obs=reward)


def two_sites(reward):
    sample("bought", dist.Bernoulli(sample("p", dist.Beta(1, 1))), obs=reward > 0)
    observe(mu(), reward)


def latent_per_row(reward):
    with plate("rows", len(reward)):
        observe(mu(), reward)


def valued(value):
    def model(reward, arm, n_arms):
        means = sample("mu", dist.Normal(0, 1).expand([n_arms]).to_event(1))
        deterministic("value", value(means, arm, reward))
        observe(means[arm], reward)

    return model


def branches_on_reward(reward):
    observe(mu(), reward, 1.0 if reward[0] > 0 else 2.0)


def factor_on_reward(reward):
    numpyro.factor("extra", -reward.sum())
    observe(mu(), reward)


def prior_by_row(reward, arm):
    observe(sample("mu", dist.Normal(arm[0], 1)), reward)


def no_mean(reward):
    fn = dist.TransformedDistribution(dist.Normal(mu(), 1), dist.transforms.SigmoidTransform())
    sample("y", fn, obs=reward)


REFUSED = {
    "Hurdle": two_sites,
    "latent 'mu' for each row.*NegativeBinomial": latent_per_row,
    "discrete.*mixture": lambda reward: observe(sample("z", dist.Bernoulli(0.5)), reward),
    "value is undefined.*deterministic": lambda reward: sample("y", dist.Cauchy(mu()), obs=reward),
    "no mean": no_mean,
    "no observed site": lambda reward: mu(),
    "no latent": lambda reward: observe(0.0, reward),
    "argument named `reward`": lambda y: observe(mu(), y),
    "other than `reward`.*LogNormal": lambda reward: observe(mu(), jnp.log(reward)),
    "computes with `reward`": lambda reward: observe(mu(), reward, 1 + reward.std()),
    "with `reward`. Use": factor_on_reward,
    "model computes with": valued(lambda means, arm, reward: reward),
    "plain Python": branches_on_reward,
    r"jnp.asarray\(table\)": lambda reward, arm: observe(mu() * np.ones(3)[arm], reward),
    "value has shape": valued(lambda means, arm, reward: means),
    "out of range": lambda reward, arm: observe(mu() + jnp.array([1.0, 2.0])[arm], reward),
    "An index is out": lambda reward: observe(sample("w", dist.Normal().expand([3]))[3], reward),
    "batch shape": lambda reward, arm, n_arms: observe(mu() + jnp.zeros(n_arms), reward),
    "how many there are": lambda reward: observe(mu(), reward, 1 / len(reward)),
    "other rows": lambda reward, arm: observe(mu() * (arm - arm.mean()), reward),
    "depends on `arm`": prior_by_row,
    "numpyro.param": lambda reward: observe(mu() + numpyro.param("b", 0.0), reward),
    "scale of the site 'y'": lambda reward: observe(mu(), reward, -1.0),
    "ZeroDivisionError": lambda reward: 1 / 0,
    "n_features": lambda reward, context: observe(mu() * context[:, 0], reward),
}


def test_a_hierarchy_without_arm_is_told_to_take_it():
    def by_row(reward):
        centre = sample("centre", dist.Normal())
        with plate("arms", len(reward)):
            observe(sample("theta", dist.Normal(centre)), reward)

    def mended(reward, arm, n_arms):
        centre = sample("centre", dist.Normal())
        with plate("arms", n_arms):
            theta = sample("theta", dist.Normal(centre))
        observe(theta[arm], reward)

    for model in by_row, lambda reward, n_arms: mended(reward, ..., n_arms):
        with pytest.raises(bb.ModelError, match="hierarchy, give the function the arguments `arm`"):
            bb.Bandit(3, model)
    bandit = bb.Bandit(3, mended, seed=0)
    bandit.update(0, 4.0, weight=10_000)
    assert bandit.summary()["mean"].tolist() == pytest.approx([4, 2, 2], abs=0.15)


def test_a_model_of_one_arm_is_given_the_true_number_of_arms():
    def share(reward, n_arms):
        sample("y", dist.Bernoulli(sample("rate", dist.Beta(1, n_arms))), obs=reward)

    bandit = bb.Bandit(3, share)
    bandit.update(0, 1)
    assert bandit.summary()["mean"].tolist() == pytest.approx([2 / 5, 1 / 4, 1 / 4])
    bandit.add_arm(3)
    assert bandit.summary()["mean"].tolist() == pytest.approx([2 / 6, 1 / 5, 1 / 5, 1 / 5])


@pytest.mark.parametrize("message", REFUSED)
def test_refusal_names_the_cause(message):
    with pytest.raises(bb.ModelError, match=message):
        bb.Bandit(3, REFUSED[message])


@pytest.mark.parametrize(
    ("arms", "model", "prior", "message"),
    [
        (2, "gaussian", {}, "needs mean and scale"),
        (2, "gaussian", {"mean": 0, "scale": -1}, "'variance' is outside"),
        (2, "gaussian", {"mean": np.nan, "scale": 1}, "prior settings"),
        (2, "gaussian_known_sigma", {"mean": 0, "sd": np.inf, "sigma": 1}, "prior settings"),
        (2, "beta_bernoulli", {"alpha": 1}, "no prior setting 'alpha'. Its settings are a, b"),
        (2, "beta_bernoulli", {"a": 0}, "'rate' is outside"),
        ({"x": {}, "y": {"b": -1}}, "beta_bernoulli", {}, "'rate' is outside"),
        ({"x": {}, "y": {"b": "many"}}, "beta_bernoulli", {}, "'b' must be a number"),
        ({"x": {}, "y": {"rate": 1}}, "gamma_exponential", {}, "some arms only"),
    ],
)
def test_bad_settings_are_refused(arms, model, prior, message):
    with pytest.raises(bb.ModelError, match=message):
        bb.Bandit(arms, getattr(bb.models, model), prior=prior)


def test_an_arm_overrides_prior_which_overrides_partial():
    model = functools.partial(bb.models.beta_bernoulli, a=3, b=5)
    bandit = bb.Bandit({"x": {}, "y": {"a": 7}, "z": {"b": 9}}, model, prior={"b": 1})
    assert bandit.summary()["mean"].tolist() == pytest.approx([3 / 4, 7 / 8, 3 / 12])


def test_a_joint_model_gets_stacked_settings_and_add_arm_must_supply_them():
    def model(reward, arm, price):
        observe(mu() + price[arm], reward)

    bandit = bb.Bandit({"x": {"price": 1}, "y": {"price": 4}}, model)
    with pytest.raises(bb.ModelError, match="price"):
        bandit.add_arm("z")
    bandit.add_arm("z", price=9)
    assert bandit.summary()["mean"].tolist() == [1, 4, 9]


def test_a_new_arm_never_gets_its_neighbours_constant():
    bandit = bb.Bandit(2, REFUSED["out of range"])
    with pytest.raises(bb.ModelError, match="out of range"):
        bandit.add_arm(2)
    assert bandit.arms == [0, 1]


def test_a_numpy_table_can_be_indexed_by_arm_and_later_changes_do_not_reach_the_model():
    prices, cost = np.array([2.0, 5.0]), 1.0

    def model(reward, arm):
        loc = mu()
        deterministic("value", np.sqrt(prices**2)[arm] - cost + 0 * jnp.tanh(loc))
        observe(loc, reward)

    bandit = bb.Bandit(2, functools.partial(model))
    prices[0], cost = 100.0, 50.0
    assert bandit.draws(3).tolist() == [[1, 4]] * 3


def test_later_changes_to_helpers_and_containers_reach_neither_old_arms_nor_new_ones():
    price, fees = 10, {"card": [1.0]}

    def profit(loc):
        return price - fees["card"][0] + 0 * jnp.tanh(loc)

    def model(reward):
        loc = mu()
        deterministic("value", profit(loc))
        observe(loc, reward)

    bandit = bb.Bandit(1, model)
    price, fees["card"][0] = 99, 5.0
    bandit.add_arm(1)
    assert bandit.draws(1).tolist() == [[9, 9]]


def test_an_index_from_the_context_is_checked_on_each_row():
    def model(reward, context):
        observe(sample("day", dist.Normal().expand([7]))[context[:, 0].astype(int)], reward)

    bandit = bb.Bandit(2, model, n_features=1)
    bandit.update(0, 2.0, [6])
    assert bandit.summary([6])["mean"].tolist() == pytest.approx([1, 0])
    for call in (bandit.choose, functools.partial(bandit.update, 0, 1.0)):
        with pytest.raises(ValueError, match=r"out of range in row 1, \[7\.\]"):
            call([[0], [7], [1]])


def test_the_root_of_a_square_is_not_the_latent():
    def model(reward):
        loc = mu()
        deterministic("value", -jnp.sqrt(loc**2))
        observe(loc, reward)

    bandit = bb.Bandit(2, model, seed=0)
    bandit.update([0, 1], [-3, 0.5], weight=10**6)
    assert bandit.summary()["mean"].tolist() == pytest.approx([-3, -0.5], abs=1e-3)


def test_a_guarded_logarithm_is_a_feature():
    def model(reward, context):
        observe(2 + jnp.where(context[:, 0] > 0, mu() * jnp.log(context[:, 0]), 0), reward)

    bandit = bb.Bandit(1, model, n_features=1)
    bandit.update(0, [9.0, 4.0], [[0], [np.e]])
    assert [bandit.summary([x])["mean"].item() for x in (0, np.e)] == pytest.approx([2, 3])


def test_a_handler_may_decorate_a_model():
    @numpyro.handlers.reparam(config={"mu": LocScaleReparam(0)})
    def model(reward=None, centre=3.0):
        observe(sample("mu", dist.Normal(centre, 1)), reward)

    bandit = bb.Bandit(1, model, prior={"centre": 5.0})
    bandit.update(0, 1.0)
    assert bandit.summary()["mean"].item() == pytest.approx(3)


def test_large_whole_settings_do_not_overflow_in_a_simulation():
    def model(reward, price):
        rate = sample("rate", dist.Beta(1, 1))
        deterministic("value", price**2 * rate**2)
        sample("y", dist.Bernoulli(rate), obs=reward)

    bandits = {"it": bb.Bandit({0: {"price": 50_000}, 1: {"price": 1000}}, model)}
    result = bb.simulate(bb.envs.Bernoulli([0.6, 0.5]), bandits, steps=5, runs=50, seed=0)
    assert result.summary()["optimal"].item() > 0.9


@pytest.mark.parametrize("policy", [bb.Exp3(), bb.Gradient()])
def test_a_policy_that_reads_rewards_refuses_a_value_site(policy):
    with pytest.raises(ValueError, match="would ignore the site"):
        bb.Bandit(2, valued(lambda means, arm, reward: -means[arm]), policy=policy)


def test_a_changed_closure_is_read_anew():
    def model(reward):
        observe(sample("mu", dist.Normal(centre, 1)), reward)

    for centre in (1.0, 2.0):
        assert bb.Bandit(1, model).summary()["mean"].item() == centre
