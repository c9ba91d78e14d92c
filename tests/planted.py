"""Bandits that have learned from made-up rows, and what `diagnose` finds in them."""

import copy
from functools import cache

import bayesbandit as bb

MODELS = {
    "clicks": (bb.models.beta_bernoulli, {}),
    "gaussian": (bb.models.gaussian, {"mean": 0, "scale": 3}),
    "known": (bb.models.gaussian_known_sigma, {"mean": 0, "sd": 1, "sigma": 1}),
    "firm": (bb.models.gaussian_known_sigma, {"mean": 0, "sd": 0.1, "sigma": 1}),
    "counts": (bb.models.gamma_poisson, {"shape": 2, "rate": 0.5}),
    "linear": (bb.models.linear, {"mean": 0, "scale": 1}),
}


@cache
def fresh(model, arms, decay=None, n_features=None):
    function, prior = MODELS.get(model, (model, {}))
    return bb.Bandit(arms, function, prior=prior, decay=decay, n_features=n_features, seed=0)


def taught(model, arm, reward, arms=3, decay=None, context=None, **more):
    """Return a new bandit of a function, or of a name in `MODELS`, after one update."""
    bandit = copy.copy(fresh(model, arms, decay, None if context is None else context.shape[1]))
    bandit.update(arm, reward, context, **more)
    return bandit


def problems(bandit, **options):
    return {problem.check: problem for problem in bandit.diagnose(**options).problems}


def notes(bandit):
    return {finding.check: finding for finding in bandit.diagnose().findings if not finding.problem}


def problems_of(model, arms=2, **log):
    """Return the problems of a bandit that has learned a whole log, as `analyze` finds them."""
    return problems(taught(model, arms=arms, **log), log=log)


def bearing(model, arms=2, **log):
    """Say for each problem whether it bears on the ranking."""
    return {k: found.bears_on_ranking for k, found in problems_of(model, arms, **log).items()}
