"""Write the files of format-1-cases.json, with what the release of format 1 makes of them.

It must be run with the package of commit 46c3be2, which wrote format 1:

    git worktree add ../released 46c3be2
    PYTHONPATH=../released python tests/saved/write_format_1.py

It writes only the cases that have no entry yet, since a released file is never rewritten.
"""

import json
import sys
import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import bayesbandit as bb

FOLDER = Path(__file__).parent
ARMS = ["a", 7, "c"]
CONTEXTS = [[0.5, -1.0], [-1.5, 0.25]]
UNIT = {"mean": 0, "scale": 1}
DRAWS = 1024
SMC = bb.SMC(DRAWS)


def clicks(rng, level, context):
    return rng.random(len(level)) < 0.2 + 0.6 * level


def sales(rng, level, context):
    return clicks(rng, 1 - level, context)


def amounts(rng, level, context):
    trend = 0 if context is None else context[:, 0] * (1 + level) - 0.5 * context[:, 1]
    return rng.normal(2 * level + trend, 0.6 + level)


def categories(rng, level, context):
    return rng.binomial(3, 0.2 + 0.6 * level)


def orders(rng, level, context):
    return clicks(rng, level, context) * rng.lognormal(0.7 + level, 0.5)


def rows(rng, labels, reward, size, n_features=None, trials=None):
    """Return the arguments of an update in which later arms are better, and have more rows."""
    shares = np.arange(2, 2 + len(labels))
    arm = rng.choice(len(labels), size, p=shares / shares.sum())
    level = arm / (len(labels) - 1)
    context = rng.normal(size=(size, n_features)).round(2) if n_features else None
    update = {"arm": [labels[i] for i in arm]}
    if trials:
        update["trials"] = rng.integers(1, trials, size).tolist()
        update["reward"] = rng.binomial(update["trials"], 0.2 + 0.6 * level).tolist()
    else:
        update["reward"] = reward(rng, level, context).astype(float).round(2).tolist()
    return update | ({"context": context.tolist()} if n_features else {})


def remove_an_arm(bandit, rng):
    bandit.remove_arm(7)
    bandit.update([7, 7, "a"], [1, 1, 0])


def add_an_arm(bandit, rng):
    bandit.add_arm("late")
    for step in range(12):
        bandit.update(bandit.arms[step % 4], float(rng.random() < 0.2 * (1 + step % 4)))


def pass_the_window(bandit, rng):
    for _ in range(3):
        bandit.update(**rows(rng, bandit.arms, amounts, 800))


def play(bandit, rng):
    """Stop between a choice and its reward, while some arms have unused draws."""
    for _ in range(25):
        bandit.update(bandit.choose(), float(rng.random() < 0.5))
    bandit.choose()


class Case(NamedTuple):
    """`model` is a built-in one, or a name in saved_models.py, as `own_inference` is.

    `draws` is how many draws stand behind its summary, or None if that is exact. `added` holds the
    label and settings of the arm to add after loading, or None if the release refuses one.
    """

    model: object
    reward: object
    options: dict | None = None
    arms: object = ARMS
    draws: int | None = None
    added: tuple | None = ("new", {})
    before_saving: object = None
    trials: int | None = None
    own_inference: str | None = None
    exact_policy: bool = False


def on_smc(model, reward, options=None, **more):
    return Case(model, reward, {"inference": SMC} | (options or {}), draws=DRAWS, **more)


def remembering(model, policy):
    return Case(model, clicks, {"policy": policy}, before_saving=add_an_arm, exact_policy=True)


def each(name, values):
    return {label: {name: value} for label, value in zip(ARMS, values, strict=True)}


BETA, TWO = bb.models.beta_bernoulli, {"n_features": 2}
CASES = {
    "decay-beta": Case(BETA, clicks, {"decay": 0.98}),
    "decay-gaussian": Case(bb.models.gaussian, amounts, {"decay": 0.98, "prior": UNIT}),
    "decay-linear": Case(bb.models.linear, amounts, TWO | {"decay": 0.98, "prior": UNIT}),
    "decay-smc-sums": on_smc("amounts", amounts, {"decay": 0.99}),
    "decay-smc-rows": on_smc("outliers", amounts, {"decay": 0.99}),
    "removed-arm": Case(
        BETA,
        clicks,
        {"policy": bb.EpsilonGreedy(0.2), "floor": 0.05},
        added=(7, {}),
        before_saving=remove_an_arm,
        exact_policy=True,
    ),
    "memory-gradient": remembering(bb.Average(), bb.Gradient(0.3)),
    "memory-exp3": remembering(BETA, bb.Exp3(0.2)),
    "memory-frozen": remembering(BETA, bb.EpsilonFirst(10, freeze=True)),
    "past-the-window": Case(
        bb.models.gaussian, amounts, {"prior": UNIT}, before_saving=pass_the_window
    ),
    "past-the-window-smc-rows": on_smc("outliers", amounts, before_saving=pass_the_window),
    "trials": Case(BETA, clicks, trials=50),
    "trials-smc": on_smc(BETA, clicks, trials=8),
    "settings": Case(
        BETA,
        clicks,
        {"prior": {"b": 4}, "policy": bb.Softmax(0.2)},
        arms={"a": {"a": 9, "b": 2}, 7: {}, "c": {"a": 0.5}},
        added=("new", {"a": 3}),
        exact_policy=True,
    ),
    "mid-stream": Case(
        BETA, lambda rng, level, _: rng.random(len(level)) < 0.5, before_saving=play
    ),
    "not-affine": Case("squared_rate", clicks, draws=DRAWS),
    "hurdle": Case("hurdle", orders, {"inference": bb.SMC(768)}, draws=768),
    "own-guide": Case("amounts", amounts, draws=DRAWS, own_inference="guided"),
    "joint-beta": Case("joint_rates", clicks),
    "joint-not-affine": Case("joint_squared_rates", clicks, draws=DRAWS),
    "joint-dirichlet": Case("joint_categories", categories),
    "joint-shared-weights": Case(
        "shared_weights", amounts, TWO, each("dose", [0.5, 1, 2.5]), added=("new", {"dose": 4})
    ),
    "joint-own-weights": Case("own_weights", amounts, TWO),
    "joint-arms-on-the-last-axis": Case("arms_on_the_last_axis", amounts, TWO),
    "joint-one-hot": Case("one_hot", amounts, TWO, added=None),
    "joint-one-hot-last": Case("one_hot_last", amounts, TWO),
    "joint-beta-hierarchy": on_smc("beta_hierarchy", clicks),
    "joint-fixed-size": on_smc("beta_hierarchy_of_four", clicks, arms=[*ARMS, "d"], added=None),
    "joint-fixed-size-with-room": on_smc("beta_hierarchy_of_four", clicks),
    "joint-non-centred": Case(
        "non_centred", clicks, {"inference": bb.NUTS(num_samples=DRAWS // 4)}, draws=DRAWS
    ),
    "joint-price-demand": on_smc(
        "price_demand", sales, arms=each("price", [8, 10, 14]), added=("new", {"price": 12})
    ),
    "joint-own-latents": on_smc("joint_amounts", amounts),
}


def report(bandit, case):
    contexts = CONTEXTS if bandit.n_features else [None]
    tables = [bandit.summary(context) for context in contexts]
    columns = {
        column: [[None if np.isnan(x) else x for x in table[column].tolist()] for table in tables]
        for column in ("n", "mean", "sd")
    }
    chances = {"probabilities": bandit.probabilities().tolist()} if case.exact_policy else {}
    return {"arms": bandit.arms, "contexts": contexts} | columns | chances


def write(name, case, saved_models):
    rng, path = np.random.default_rng(list(name.encode())), FOLDER / f"format-1-{name}.bandit"
    own = {"model": getattr(saved_models, case.model)} if isinstance(case.model, str) else {}
    if case.own_inference:
        own["inference"] = getattr(saved_models, case.own_inference)()
    bandit = bb.Bandit(case.arms, **{"model": case.model} | (case.options or {}) | own, seed=1)

    def some(labels, size):
        return rows(rng, labels, case.reward, size, bandit.n_features, case.trials)

    for size in (40, 15, 1, 1, 3):
        bandit.update(**some(bandit.arms, size))
    if case.before_saving:
        case.before_saving(bandit, rng)
    bandit.save(path)
    with zipfile.ZipFile(path) as file:
        if json.loads(file.read("bandit.json"))["version"] != 1:
            path.unlink()
            sys.exit("This package does not write format 1. Use that of commit 46c3be2.")

    bandit = bb.load(path, **own)
    entry = {
        "model": case.model if "model" in own else None,
        "inference": case.own_inference,
        "route": bandit.route,
        "policy": repr(bandit.policy),
        "draws": case.draws,
        "loaded": report(bandit, case),
    }
    if name == "past-the-window":
        recent = bandit.to_arviz()["observed_data"]["reward"].values
        entry["recent"] = {"rows": len(recent), "every_hundredth": recent[::100].tolist()}
    if case.before_saving is play:
        player, rewards, choices = bb.load(path), rng.integers(2, size=20).tolist(), []
        for reward in rewards:
            choices.append(player.choose())
            player.update(choices[-1], reward)
        entry |= {"rewards": rewards, "choices": choices}

    # The arms trade places, so that a general route must fit again, from all its rows.
    steps = [{"update": some(bandit.arms[::-1], 50)}]
    if case.added:
        label, settings = case.added
        steps += [{"add_arm": label, "settings": settings}]
        steps += [{"update": some([*bandit.arms, label], 12)}]
    for step in steps:
        if "update" in step:
            bandit.update(**step["update"])
        else:
            bandit.add_arm(step["add_arm"], **step["settings"])
        step["gives"] = report(bandit, case)
    return entry | {"steps": steps}


def main():
    sys.path.insert(0, str(FOLDER.parent))
    import saved_models

    # The release overlooked this model's value, so only the file itself is kept.
    if not (scoped := FOLDER / "format-1-scoped-value.bandit").exists():
        bandit = bb.Bandit(2, saved_models.scoped_cost)
        bandit.update([0, 1], [1, 7], trials=8)
        bandit.save(scoped)

    index = FOLDER / "format-1-cases.json"
    entries = json.loads(index.read_text("utf-8")) if index.exists() else {}
    for name, case in CASES.items():
        if name not in entries:
            entries[name] = write(name, case, saved_models)
            lines = (f" {json.dumps(key)}: {json.dumps(entry)}" for key, entry in entries.items())
            index.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
            print(name, entries[name]["route"], flush=True)


if __name__ == "__main__":
    main()
