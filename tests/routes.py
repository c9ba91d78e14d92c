"""Small bandits on every route."""

import pytest

import bayesbandit as bb

ROUTES = ["conjugate", "smc", "nuts", "svi"]
every_route = pytest.mark.parametrize("route", ROUTES)
UNIT = {"mean": 0, "scale": 1}


def clicks(arms=3, route="auto", seed=0, **options):
    return bb.Bandit(arms, bb.models.beta_bernoulli, inference=route, seed=seed, **options)


def amounts(arms=3, seed=0, prior=UNIT, **options):
    return bb.Bandit(arms, bb.models.gaussian, prior=prior, seed=seed, **options)


def linear(arms=3, n_features=2, seed=0, prior=UNIT, **options):
    return bb.Bandit(
        arms, bb.models.linear, prior=prior, n_features=n_features, seed=seed, **options
    )
