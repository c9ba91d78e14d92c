"""Measure the regret tables of docs/policies.md, and print them as Markdown.

    python benchmarks/regret.py standard wrong-prior headline non-conjugate
    python benchmarks/regret.py upworthy --csv upworthy.csv

The CSV has the columns test, headline, impressions and clicks.
"""

import argparse

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import bayesbandit as bb

STEPS, RUNS, ARMS = 1000, 5000, 10
# The median headline test has about this many impressions; clicks are counted 30 times during it.
IMPRESSIONS, BATCH = 15_000, 500
HEADLINES, RUNS_PER_TEST = 4, 16  # the commonest size of test
# These take hundreds of draws for each decision, so they get a share of the runs.
COSTLY, COSTLY_SHARE = (bb.InformationDirected, bb.TopTwoThompson), 8


def bayesian(steps):
    return {
        "HorizonIndex(T)": bb.HorizonIndex(steps),
        "HorizonIndex(T / 10)": bb.HorizonIndex(steps // 10),
        "HorizonIndex(10 T)": bb.HorizonIndex(steps * 10),
        "InformationDirected()": bb.InformationDirected(),
        "Gittins(0.99)": bb.Gittins(0.99),
        "BayesUCB(c=2)": bb.BayesUCB(c=2),
        "BayesUCB()": bb.BayesUCB(),
        "Thompson()": bb.Thompson(),
        "TopTwoThompson()": bb.TopTwoThompson(),
        "Greedy() on the posterior": bb.Greedy(),
    }


def model_free(steps, bounded):
    for_bounded = {"KLUCB()": bb.KLUCB(), "Exp3(0.1)": bb.Exp3(0.1)}
    return (for_bounded if bounded else {}) | {
        "UCB()": bb.UCB(),
        "EpsilonFirst(T / 10)": bb.EpsilonFirst(steps // 10),
        "EpsilonFirst(T / 10, freeze=True)": bb.EpsilonFirst(steps // 10, freeze=True),
        "DecayingEpsilon(T / 50)": bb.DecayingEpsilon(steps / 50),
        "EpsilonGreedy(0.1)": bb.EpsilonGreedy(0.1),
        "Softmax(0.1)": bb.Softmax(0.1),
        "Gradient(0.1)": bb.Gradient(0.1),
        "Greedy()": bb.Greedy(),
        "Uniform()": bb.Uniform(),
    }


def regrets(env, bandit, runs, steps=STEPS, batch=1):
    """Return each run's regret; `env` makes the environment for a number of runs."""
    runs //= COSTLY_SHARE if isinstance(bandit.policy, COSTLY) else 1
    result = bb.simulate(env(runs), {"": bandit}, steps=steps, runs=runs, batch=batch, seed=0)
    return result.data.total_regret.to_numpy()[0]


def cell(regret):
    """Give the mean and its standard error, of (runs,) or of (runs, fixed problems)."""
    error = (regret.var(0, ddof=1).mean() / regret.size) ** 0.5
    digits = 2 if error < 0.1 else 1
    return f"{regret.mean():.{digits}f} ± {error:.{digits}f}"


def column(env, model, prior, policies, runs=RUNS):
    return {
        name: cell(regrets(env, bb.Bandit(ARMS, model, prior=prior, policy=policy), runs))
        for name, policy in policies.items()
    }


def bernoulli(runs):
    return bb.envs.Bernoulli(np.random.default_rng(0).random((runs, ARMS)))


def testbed(runs):
    return bb.envs.Testbed(ARMS)


def standard(options):
    known = bb.models.gaussian_known_sigma, {"mean": 0, "sd": 1, "sigma": 1}
    policies = {"HorizonIndex(T, exact=True)": bb.HorizonIndex(STEPS, exact=True)} | bayesian(STEPS)
    return {
        "Bernoulli": column(bernoulli, bb.models.beta_bernoulli, None, policies)
        | column(bernoulli, bb.Average(), None, model_free(STEPS, bounded=True)),
        "Gaussian": column(testbed, *known, policies)
        | column(testbed, bb.Average(), None, model_free(STEPS, bounded=False)),
    }


def headline(options):
    policies = {
        "HorizonIndex(1000, exact=True)": bb.HorizonIndex(STEPS, exact=True),
        "HorizonIndex(1000)": bb.HorizonIndex(STEPS),
        "Thompson()": bb.Thompson(),
    }
    return {"Bernoulli": column(bernoulli, bb.models.beta_bernoulli, None, policies, 100_000)}


def wrong_prior(options):
    return {
        f"Beta({a}, {b})": column(
            bernoulli, bb.models.beta_bernoulli, {"a": a, "b": b}, bayesian(STEPS), RUNS // 2
        )
        for a, b in [(2, 8), (8, 2)]
    }


def independent_sigma(reward=None):
    mu = numpyro.sample("mu", dist.Normal(0, 1))
    sigma = numpyro.sample("sigma", dist.HalfNormal(2))
    numpyro.sample("reward", dist.Normal(mu, sigma), obs=reward)


def non_conjugate(options):
    policies = {"HorizonIndex(1000)": bb.HorizonIndex(STEPS), "Thompson()": bb.Thompson()}
    return {"Gaussian": column(testbed, independent_sigma, None, policies, 1000)}


def upworthy(options):
    """Replay the tests of four headlines, with their observed click rates as the truth."""
    log = pd.read_csv(options.csv)
    tests = (log.clicks / log.impressions).groupby(log.test).agg(list)
    table = np.array([rates for rates in tests if len(rates) == HEADLINES])
    pooled = {"a": 1, "b": round(log.impressions.sum() / log.clicks.sum()) - 1}

    def env(runs):
        return bb.envs.Bernoulli(np.resize(table, (runs, HEADLINES)))

    def measure(model, prior, policy):
        bandit = bb.Bandit(HEADLINES, model, prior=prior, policy=policy)
        regret = regrets(env, bandit, RUNS_PER_TEST * len(table), IMPRESSIONS, BATCH)
        return cell(regret.reshape(-1, len(table)))

    free = model_free(IMPRESSIONS, bounded=True)
    return {
        f"{len(table)} tests, Beta(1, {pooled['b']})": {
            name: measure(bb.models.beta_bernoulli, pooled, policy)
            for name, policy in bayesian(IMPRESSIONS).items()
        }
        | {name: measure(bb.Average(), None, policy) for name, policy in free.items()}
    }


def main():
    studies = {
        study.__name__.replace("_", "-"): study
        for study in (standard, headline, wrong_prior, non_conjugate, upworthy)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", nargs="+", choices=studies)
    parser.add_argument("--csv", help="the headline tests, for the study upworthy")
    options = parser.parse_args()
    if "upworthy" in options.study and options.csv is None:
        parser.error("upworthy needs --csv")
    for study in options.study:
        table = pd.DataFrame(studies[study](options)).fillna("")
        print(f"\n| {study} | {' | '.join(table)} |\n|---|{'---|' * table.shape[1]}")
        for name, row in table.iterrows():
            print(f"| {name} | {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
