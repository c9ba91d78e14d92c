"""SMC beside NUTS as the latents grow in number: the measurement behind the rule of "auto".

Each route learns a logistic regression from 400 rows, 20 at a time. The first update compiles and
is not timed. The gap is the worst difference between the two routes' means, in posterior sds.

python benchmarks/inference_routes.py [latents ...]
"""

import sys
import time

import numpy as np
from scipy.special import expit

import bayesbandit as bb
from bayesbandit.numerics.random import NumpyRandom

BATCHES, ROWS = 20, 20


def learn(route, context, reward):
    model, arm = bb.models.logistic, np.zeros(ROWS, int)
    bandit = bb.Bandit(1, model, inference=route, n_features=context.shape[-1], seed=0)
    bandit.update(arm, reward[0], context[0])
    began = time.process_time()
    for y, x in zip(reward[1:], context[1:], strict=True):
        bandit.update(arm, y, x)
    seconds = time.process_time() - began
    latents = bandit.state.posterior.latents(NumpyRandom(np.random.default_rng(0)), 20_000)
    return seconds, np.moveaxis(latents["weights"], -1, 0)


if __name__ == "__main__":
    for latents in map(int, sys.argv[1:] or (4, 8, 16, 32)):
        rng = np.random.default_rng(0)
        context = rng.normal(size=(BATCHES, ROWS, latents - 1))
        reward = rng.random((BATCHES, ROWS)) < expit(context @ rng.normal(0, 0.5, latents - 1))
        (smc, a), (nuts, b) = (learn(route, context, reward * 1.0) for route in ("smc", "nuts"))
        gap = abs((a.mean(0) - b.mean(0)) / b.std(0)).max()
        print(
            f"{latents:3} latents  SMC {smc:5.1f} s  NUTS {nuts:5.1f} s  gap {gap:.2f}", flush=True
        )
