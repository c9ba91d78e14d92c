"""`bayesbandit simulate`: compare policies, print a table and write a plot."""

import inspect
from argparse import Namespace
from typing import Any

import matplotlib
import numpy as np
import pandas as pd

import bayesbandit as bb
from bayesbandit.cli import terminal
from bayesbandit.cli.lookup import find_model, make_policy
from bayesbandit.offline.wording import format_settings

# Sutton and Barto's baselines beside the two Bayesian policies.
POLICIES = ("thompson", "bayes-ucb", "ucb", "epsilon-greedy:0.1")
# The testbed's own number of arms, and the linear environment's of features.
ARMS = FEATURES = 10
PLOT_FORMATS = (".png", ".svg", ".pdf")
_ENVIRONMENT_OPTIONS = {
    "testbed": ("arms", "drift"),
    "bernoulli": ("means",),
    "gaussian": ("means", "sigma"),
    "linear": ("arms", "features", "sigma"),
    "model": ("arms", "features"),
}


def run(options: Namespace) -> None:
    """Carry out the command."""
    _check_options(options)
    features = (
        FEATURES if options.features is None and options.env == "linear" else options.features
    )
    env, arms, model, prior = _environment(options, features)
    model_given = bool(options.model or options.prior)
    if options.model and options.model != model:
        model, prior = options.model, {}
    prior |= dict(options.prior)

    bandits, model_names = {}, {}
    for name in options.policy or POLICIES:
        policy = make_policy(name, options.steps)
        # The textbook baselines work on sample means, unless a model is asked for or needed.
        spec = (
            (model, prior)
            if model_given or features or policy.needs_uncertainty
            else ("average", {})
        )
        bandits[name], model_names[name] = _bandit(arms, features, policy, *spec), spec[0]
    result = bb.simulate(
        env,
        bandits,
        steps=options.steps,
        runs=options.runs,
        seed=options.seed,
        batch=options.batch,
        delay=options.delay,
    )

    title = f"{options.env}: {arms} arms, {options.runs:,} runs of {options.steps:,} steps"
    lines = [
        title,
        *[f"Prior of {model}: {format_settings(prior)}"]
        * (bool(prior) and model in model_names.values()),
    ]
    terminal.show(lines, _regret_table(result.summary(), model_names))
    matplotlib.use("Agg")  # the plot goes to a file, so no display is needed
    result.plot().savefig(options.output)
    terminal.show(["", f"Wrote the plot to {options.output.absolute()}"])


def _check_options(options: Namespace) -> None:
    accepted = _ENVIRONMENT_OPTIONS[options.env]
    for name in ("means", "sigma", "arms", "features", "drift"):
        if getattr(options, name) is not None and name not in accepted:
            others = " or ".join(
                env for env, names in _ENVIRONMENT_OPTIONS.items() if name in names
            )
            raise ValueError(f"--{name} does not apply to {options.env}. Give --env {others}.")
    if "means" in accepted and not options.means:
        raise ValueError(f"--env {options.env} needs the arms' means, as in --means 0.1 0.2.")
    if options.env == "model" and options.model in (None, "average"):
        raise ValueError("--env model draws its problems from a model's prior. Give --model.")
    if options.output.suffix.lower() not in PLOT_FORMATS:
        raise ValueError(
            f"--output must end in one of {', '.join(PLOT_FORMATS)}, not {options.output.name!r}."
        )


def _environment(
    options: Namespace, features: int | None
) -> tuple["bb.Environment", int, str, dict[str, object]]:
    """Return the environment, its number of arms, and the model and prior that suit it."""
    arms = ARMS if options.arms is None else options.arms
    sigma = 1.0 if options.sigma is None else options.sigma
    if options.env == "linear":
        return bb.envs.Linear(arms, features, sigma), arms, "linear", {"mean": 0.0, "scale": sigma}
    if options.env == "testbed":
        testbed = bb.envs.Testbed(arms, drift=options.drift or 0.0)
        return testbed, arms, "gaussian_known_sigma", {"mean": 0.0, "sd": 1.0, "sigma": 1.0}
    if options.env == "model":
        model = find_model(options.model)
        return (
            bb.envs.FromModel(model, arms, prior=dict(options.prior), n_features=features),
            arms,
            options.model,
            {},
        )
    means = np.concatenate(options.means)
    if options.env == "bernoulli":
        return bb.envs.Bernoulli(means), len(means), "beta_bernoulli", {}
    env = bb.envs.Gaussian(means, sigma)
    # The prior covers the means, and knows nothing of which arm has which.
    prior: dict[str, object] = {
        "mean": float(means.mean()),
        "sd": max(float(np.ptp(means)), sigma),
        "sigma": sigma,
    }
    return env, len(means), "gaussian_known_sigma", prior


def _bandit(
    arms: int, features: int | None, policy: "bb.Policy", model: str, prior: dict[str, Any]
) -> "bb.Bandit":
    if model.lower() != "average":
        function = find_model(model)
        features = features if "context" in inspect.signature(function).parameters else None
        return bb.Bandit(arms, function, policy=policy, prior=prior, n_features=features)
    if unknown := prior.keys() - {"step_size", "initial"}:
        raise ValueError(f"average has no setting {min(unknown)!r}; it has step_size and initial.")
    return bb.Bandit(arms, bb.Average(**prior), policy=policy)


def _regret_table(summary: pd.DataFrame, models: dict[str, str]) -> list[str]:
    rows = [["policy", "model", "regret", "± se", "mean reward", "optimal"]]
    for name, row in summary.sort_values("regret").iterrows():
        numbers = f"{row['regret']:#.4g}", f"{row['regret_se']:.2g}", f"{row['reward']:#.4g}"
        rows.append([name, models[name], *numbers, f"{row['optimal']:.1%}"])
    return terminal.align_columns(rows)
