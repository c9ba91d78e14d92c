"""The models in models/, each with arms and made-up rows that suit it."""

import runpy
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

FOLDER = Path(__file__).parents[1] / "models"
NAMES = sorted(path.stem for path in FOLDER.glob("*.py"))
PRICES = np.array([8.0, 10.0, 14.0])


class Example(NamedTuple):
    model: object
    arms: object
    arm: np.ndarray
    reward: np.ndarray
    context: np.ndarray | None

    @property
    def n_features(self):
        return None if self.context is None else self.context.shape[1]


@cache
def gallery_model(name):
    return runpy.run_path(str(FOLDER / f"{name}.py"))[name]


def example(name, rows=240):
    rng = np.random.default_rng(7)
    arm, context = rng.integers(3, size=rows), rng.normal(size=(rows, 2))
    uniform = rng.random(rows)
    reward = {
        "gaussian_independent": rng.normal(arm, 1.5),
        "student_t": arm + rng.standard_t(3, rows),
        "revenue": (uniform < 0.1 + 0.05 * arm) * rng.lognormal(4, 0.7, rows),
        "hierarchical_clicks": uniform < 0.05 + 0.05 * arm,
        "overdispersed_counts": rng.negative_binomial(2, 2 / (5 + arm)),
        "star_ratings": np.digitize(0.5 * arm + rng.logistic(size=rows), [-2, -1, 0, 1.5]),
        "price_demand": uniform < expit(-0.5 - 2 * np.log(PRICES[arm] / 10)),
        "hierarchical_logistic": uniform < expit(context @ [1, -0.5] + 0.3 * arm),
    }[name]
    arms = {i: {"price": p} for i, p in enumerate(PRICES)} if name == "price_demand" else 3
    context = context if name == "hierarchical_logistic" else None
    return Example(gallery_model(name), arms, arm, reward.astype(float), context)
