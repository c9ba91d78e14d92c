"""Hand-written Numba and NumPy simulators, to measure `bayesbandit.simulate` against.

Each keeps the curves that `simulate` gives, breaks ties at random where they can occur, and
recomputes only what the last reward changed. Each returns every run's regret, and the curves.
"""

import numba
import numpy as np
from scipy import special

EPSILON = 0.1
UCB_WIDTH = 2.0

jit = numba.njit(fastmath={"reassoc", "contract", "arcp", "nsz"}, error_model="numpy")
inline = numba.njit(inline="always")


@inline
def record(curves, t, reward, gap, regret):
    curves[t, 0] += reward
    curves[t, 1] += reward * reward
    curves[t, 2] += gap == 0
    curves[t, 3] += regret
    curves[t, 4] += regret * regret


@inline
def highest(scores, rng):
    arm, top, ties = 0, scores[0], 1
    for k in range(1, len(scores)):
        if scores[k] > top:
            arm, top, ties = k, scores[k], 1
        elif scores[k] == top:
            ties += 1
            if rng.random() * ties < 1:
                arm = k
    return arm


@jit
def numba_beta_thompson(means, steps, rng):
    runs, arms = means.shape
    regret, curves = np.zeros(runs), np.zeros((steps, 5))
    for run in range(runs):
        a, b, best = np.ones(arms), np.ones(arms), means[run].max()
        for t in range(steps):
            arm, top = 0, -1.0
            for k in range(arms):
                draw = rng.beta(a[k], b[k])
                if draw > top:
                    arm, top = k, draw
            reward = 1.0 if rng.random() < means[run, arm] else 0.0
            a[arm] += reward
            b[arm] += 1 - reward
            regret[run] += best - means[run, arm]
            record(curves, t, reward, best - means[run, arm], regret[run])
    return regret, curves


def numba_testbed(policy):
    """Compile the loop for one policy; Numba drops the branches of the others."""
    greedy, ucb, thompson = (policy == name for name in ("epsilon", "ucb", "thompson"))
    prior_count = 0.0 if greedy or ucb else 1.0

    @jit
    def loop(runs, arms, steps, rng, widths):
        regret, curves, scores = np.zeros(runs), np.zeros((steps, 5)), np.empty(arms)
        for run in range(runs):
            means = rng.standard_normal(arms)
            count, mean, sd = np.full(arms, prior_count), np.zeros(arms), np.ones(arms)
            best, so_far = means.max(), 0.0
            for t in range(steps):
                if greedy:
                    u = rng.random()
                    arm = int(u / EPSILON * arms) if u < EPSILON else highest(mean, rng)
                elif ucb and t < arms:
                    arm = t  # the arms are exchangeable, so any order is a random one
                else:
                    for k in range(arms):
                        width = rng.standard_normal() if thompson else widths[t]
                        scores[k] = mean[k] + sd[k] * width
                    arm = highest(scores, rng)
                reward = means[arm] + rng.standard_normal()
                count[arm] += 1
                mean[arm] += (reward - mean[arm]) / count[arm]
                if not greedy:
                    sd[arm] = 1 / np.sqrt(count[arm])
                so_far += best - means[arm]
                record(curves, t, reward, best - means[arm], so_far)
            regret[run] = so_far
        return regret, curves

    return lambda runs, arms, steps, rng: loop(runs, arms, steps, rng, widths(policy, steps))


def widths(policy, steps):
    t = np.arange(1, steps + 1)
    return UCB_WIDTH * np.sqrt(np.log(t)) if policy == "ucb" else special.ndtri(levels(steps))


def levels(steps):
    return 1 - 1 / np.maximum(np.arange(1, steps + 1), 2)


@jit
def numba_linear_thompson(runs, arms, features, steps, rng):
    """Draw each arm's value from N(x m, x S x), and update S by Sherman and Morrison's formula."""
    regret, curves = np.zeros(runs), np.zeros((steps, 5))
    x, spread, chosen = np.empty(features), np.empty(features), np.empty(features)
    for run in range(runs):
        weights = rng.standard_normal((arms, features)) / np.sqrt(features)
        mean, covariance = np.zeros((arms, features)), np.zeros((arms, features, features))
        covariance[:] = np.eye(features)
        for t in range(steps):
            for i in range(features):
                x[i] = rng.standard_normal()
            arm, top, best, value, guess, doubt = 0, -np.inf, -np.inf, 0.0, 0.0, 0.0
            for k in range(arms):
                true, centre, variance = 0.0, 0.0, 0.0
                for i in range(features):
                    row = 0.0
                    for j in range(features):
                        row += covariance[k, i, j] * x[j]
                    spread[i] = row
                    variance += row * x[i]
                    true += weights[k, i] * x[i]
                    centre += mean[k, i] * x[i]
                best = max(best, true)
                draw = centre + np.sqrt(variance) * rng.standard_normal()
                if draw > top:
                    arm, top, value, guess, doubt = k, draw, true, centre, variance
                    spread, chosen = chosen, spread
            reward = value + rng.standard_normal()
            for i in range(features):
                gain = chosen[i] / (doubt + 1)
                mean[arm, i] += gain * (reward - guess)
                for j in range(features):
                    covariance[arm, i, j] -= gain * chosen[j]
            regret[run] += best - value
            record(curves, t, reward, best - value, regret[run])
    return regret, curves


def record_all(curves, t, reward, gap, regret):
    regret += gap
    curves[t] = reward.sum(), reward @ reward, (gap == 0).sum(), regret.sum(), regret @ regret


def numpy_beta(policy, means, steps, rng):
    runs, arms = means.shape
    run, best, level = np.arange(runs), means.max(1), levels(steps)
    regret, curves, (a, b) = np.zeros(runs), np.zeros((steps, 5)), np.ones((2, runs, arms))
    for t in range(steps):
        # The arms are exchangeable, so taking the first of tied ones is as good as a random one.
        scores = rng.beta(a, b) if policy == "thompson" else special.betaincinv(a, b, level[t])
        at = run, scores.argmax(1)
        reward = (rng.random(runs) < means[at]).astype(float)
        a[at] += reward
        b[at] += 1 - reward
        record_all(curves, t, reward, best - means[at], regret)
    return regret, curves


def numpy_testbed(policy, runs, arms, steps, rng):
    means = rng.standard_normal((runs, arms))
    start, best, width = np.arange(runs) * arms, means.max(1), widths(policy, steps)
    regret, curves = np.zeros(runs), np.zeros((steps, 5))
    count = np.full(runs * arms, float(policy not in ("epsilon", "ucb")))
    mean, sd = np.zeros(runs * arms), np.ones(runs * arms)
    for t in range(steps):
        if policy == "epsilon":
            u = rng.random(runs) / EPSILON
            arm = np.where(u < 1, (u * arms).astype(int), mean.reshape(runs, arms).argmax(1))
        elif policy == "ucb" and t < arms:
            arm = t
        else:
            factor = rng.standard_normal(runs * arms) if policy == "thompson" else width[t]
            arm = (mean + sd * factor).reshape(runs, arms).argmax(1)
        at = start + arm
        value = means.take(at)
        reward = value + rng.standard_normal(runs)
        count[at] = n = count[at] + 1
        mean[at] += (reward - mean[at]) / n
        if policy != "epsilon":
            sd[at] = 1 / np.sqrt(n)
        record_all(curves, t, reward, best - value, regret)
    return regret, curves


def numpy_linear_thompson(runs, arms, features, steps, rng):
    weights = rng.standard_normal((runs, arms, features)) / np.sqrt(features)
    mean, covariance = np.zeros_like(weights), np.tile(np.eye(features), (runs, arms, 1, 1))
    run, regret, curves = np.arange(runs), np.zeros(runs), np.zeros((steps, 5))
    for t in range(steps):
        x = rng.standard_normal((runs, features, 1))
        spread = (covariance.reshape(runs, -1, features) @ x).reshape(weights.shape)
        true, centre, variance = ((m @ x)[..., 0] for m in (weights, mean, spread))
        at = run, (centre + np.sqrt(variance) * rng.standard_normal((runs, arms))).argmax(1)
        reward = true[at] + rng.standard_normal(runs)
        gain = spread[at] / (variance[at] + 1)[:, None]
        mean[at] += gain * (reward - centre[at])[:, None]
        covariance[at] -= gain[:, :, None] * spread[at][:, None]
        record_all(curves, t, reward, true.max(1) - true[at], regret)
    return regret, curves
