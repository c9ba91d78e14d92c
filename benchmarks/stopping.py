"""How often `should_stop` settles on a wrong arm when it is asked after every batch.

python benchmarks/stopping.py
"""

import numpy as np

import bayesbandit as bb

RUNS, BATCH, MAX_BATCHES, MAX_LOSS = 400, 200, 500, 0.0005
PRIOR = {"a": 5, "b": 95}


def experiment(bandit, rates, rng):
    """Return the loss of the arm that was settled on, and the visitors that it took."""
    for batch in range(1, MAX_BATCHES + 1):  # noqa: B007
        arm = bandit.choose(n=BATCH)
        bandit.update(arm, rng.random(BATCH) < rates[arm])
        if bandit.should_stop(MAX_LOSS):
            break
    return rates.max() - rates[bandit.summary()["expected_loss"].idxmin()], batch * BATCH


def main():
    rng = np.random.default_rng(0)
    truths = {
        "drawn from the prior": lambda: rng.beta(PRIOR["a"], PRIOR["b"], 3),
        "5%, 5%, 6%": lambda: np.array([0.05, 0.05, 0.06]),
        "5%, 5%, 5.3%": lambda: np.array([0.05, 0.05, 0.053]),
    }
    print("| True rates | Wrong arm | Mean loss | Median visitors |\n|---|---|---|---|")
    for name, truth in truths.items():
        results = [
            experiment(bb.Bandit(3, bb.models.beta_bernoulli, prior=PRIOR, seed=run), truth(), rng)
            for run in range(RUNS)
        ]
        loss, visitors = np.transpose(results)
        wrong, errors = (loss > 0).mean(), np.std([loss > 0, loss], axis=1) / RUNS**0.5
        print(
            f"| {name} | {wrong:.1%} ± {errors[0]:.1%} | {loss.mean():.5f} ± {errors[1]:.5f} "
            f"| {np.median(visitors):,.0f} |"
        )


if __name__ == "__main__":
    main()
