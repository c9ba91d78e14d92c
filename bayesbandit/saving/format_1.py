"""The migration from format 1, whose names followed the fields of that release's classes.

It kept a joint model as one block in the shapes that the function gives its sites, and had one set
of draws for every arm of any other model, whether or not the arm had rows.
"""

import math

import numpy as np

from bayesbandit.inference import families
from bayesbandit.inference.conjugate.regression import Regression
from bayesbandit.inference.particles.posterior import ParticlePosterior
from bayesbandit.inference.particles.store import Summed
from bayesbandit.inference.posterior import LivePosterior
from bayesbandit.inference.statistics import Saved, section, within
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows

Shapes = dict[str, tuple[int, ...]]


def reference(arrays: Saved, model: Model) -> Saved:
    """Return the numbers that identify the model, under the names of format 2."""
    old, found = section(arrays, "model"), {}
    for name, x in old.items():
        if name.startswith("input latent "):
            draws = x[:, 0] if model.source.takes_arm else x
            found[f"latents/{name.removeprefix('input latent ')}"] = np.moveaxis(draws, 0, -1)
        elif name.startswith("input ") and x.size:
            found[f"rows/{name.removeprefix('input ')}"] = x
        elif name.startswith("the prior of "):
            found[f"prior/{name.removeprefix('the prior of ')[1:-1]}"] = x.sum(1)
    by_row = {
        name: old[f"the {name}"].reshape(len(old["the value"]), -1).T
        for name in ("likelihood", "value")
    }
    if model.structure.value_site not in (None, "value"):
        del by_row["value"]  # that release overlooked a value site under a scope
    return found | by_row | {"sum of the factors": old["the sum of the factors"].sum(1)}


def migrated(arrays: Saved, model: Model | None, prior: LivePosterior) -> Saved:
    """Return what was learned, under the names of format 2."""
    old = {k.removeprefix("inner/"): x for k, x in section(arrays, "state/posterior").items()}
    if isinstance(prior, ParticlePosterior):
        posterior = _particles(old, prior)
    elif isinstance(prior, Regression) and model is not None:
        posterior = _regression(old, model, prior)
    else:
        posterior = _by_arm(old)
    window = section(arrays, "window")
    if window and model and model.structure.counts_successes:
        window = _columns(_with_trials(Rows(**window)))
    state = section(arrays, "state")
    others = {k: x for k, x in state.items() if k.startswith(("memory", "seen"))}
    return others | within("posterior", posterior) | within("window", window)


def _columns(rows: Rows) -> dict[str, np.ndarray]:
    return {name: np.asarray(column) for name, column in rows.columns.items()}


def _by_arm(old: Saved) -> Saved:
    sums = {k.replace("total", "sum"): x[..., 0].T for k, x in section(old, "evidence").items()}
    estimate = {"estimate": old["estimate"][:, 0]} if "estimate" in old else {}
    return within("statistics", sums) | estimate


def _positions(model: Model, shapes: Shapes) -> dict[str, np.ndarray]:
    """Return where each site's elements were in a vector of `shapes`: (blocks, elements)."""
    found, start = {}, 0
    for name, shape in shapes.items():
        site = model.structure.sites[name]
        if (axis := site.arm_axis) is not None:
            shape = (*shape[:axis], model.n_arms, *shape[axis:])
        places = start + np.arange(math.prod(shape)).reshape(shape)
        start += places.size
        if axis is None:
            by_block = places.ravel()[None].repeat(model.n_blocks, 0)
        else:
            by_block = np.moveaxis(places, axis, 0)
        found[name] = by_block.reshape(model.n_blocks, -1)
    return found


def _old_blocks(model: Model) -> np.ndarray:
    return np.arange(model.n_blocks) * (not model.source.takes_arm)


def _regression(old: Saved, model: Model, prior: Regression) -> Saved:
    places = _positions(model, {site.name: site.shape for site in prior.sites})
    blocks, count = _old_blocks(model), old["observations"][:, 0]
    own = blocks[:, None], np.hstack(list(places.values()))
    mean, root = old["weights/mean"][..., 0][own], old["weights/root"][..., 0][own]
    squares, rows = old["weights/squares"][blocks, 0], old["rows"][blocks, 0]
    if root.shape[1] < root.shape[2]:  # independent arms in one block, so σ was known
        triangle = np.asarray(np.linalg.qr(root.mT, mode="r"))
        root, squares, rows = triangle.mT, 0 * squares, count
    return {"mean": mean, "root": root, "squares": squares, "rows": rows, "count": count}


def _particles(old: Saved, prior: ParticlePosterior) -> Saved:
    model, store = prior.model, section(old, "store")
    cloud = {k: x[0] for k, x in section(old, "cloud").items()}
    found = {
        "seed": old["seed"],
        "renewals": np.array(0),
        "rows_since_renewal": old["age"][0],
        "count": store["count"][:, 0],
    }
    if isinstance(prior.store, Summed):
        first, second = (
            {k: x[:, 0] for k, x in section(store, f"statistics/{i}").items()} for i in range(2)
        )
        found |= within("statistics", _statistics(prior.store.family, first, second))
    else:
        rows = Rows.joined([Rows(**section(store, part)) for part in ("rows", "recent")])
        found |= within("rows", _columns(rows))

    tried = np.flatnonzero(model.by_block(store["count"]))
    priors, blocks = model.structure.priors, _old_blocks(model)[tried]
    places = _positions(model, {name: priors[name].unconstrained_shape for name in sorted(priors)})
    order = np.hstack([places[name][tried] for name, _, _ in prior.space.sites])
    # Format 1 has no scouts. Those of the prior stand by without weight until the next fit.
    scouts = prior.priors[0].particles.scouts
    room = (0, 0), (0, scouts.shape[1])
    for i, draws in enumerate(cloud["free"][blocks[:, None], order]):
        for name, x in prior.space.split(np.hstack([draws, scouts])).items():
            found.setdefault(f"draws/{name}", np.empty((len(tried), *x.shape)))[i] = x
    # Draws of part of a block keep the weights of the whole, which a next fit must not build on.
    whole = order.shape[1] == cloud["free"].shape[1]
    found |= {
        "blocks": tried,
        "fits": cloud["refits"][blocks],
        "decay_since_fit": cloud["kept"][blocks] * whole,
        "log_likelihood": np.pad(cloud["log_likelihood"][blocks], room, constant_values=-np.inf),
        "baseline": np.pad(cloud["base"][blocks], room),
    }
    found |= within("info", {k: x[blocks] for k, x in section(cloud, "stats").items()})
    tuning = {
        k: x[blocks] for k, x in section(cloud, "tuning").items() if not k.startswith("fitted")
    }
    if "mass" in tuning:
        dense = prior.priors[0].particles.tuning["mass"].ndim == 2
        matrices = (x if x.ndim == 2 else np.diag(x) for x in tuning["mass"])
        own = [x[np.ix_(kept, kept)] for x, kept in zip(matrices, order, strict=True)]
        tuning["mass"] = np.array([x if dense else np.diag(x) for x in own])
    return found | within("tuning", tuning)


def _statistics(family: families.Family, old: Saved, second: Saved) -> Saved:
    count, sums = old["count"], [old[f"sums/{i}"] for i in range(len(section(old, "sums")))]
    if isinstance(family, families.Hurdle):
        return {
            "0/count": count,
            "0/sum": sums[0],
            **within("1", _statistics(family.base, second, {})),
        }
    if isinstance(family, families.Categorical):
        return {"count": count, "sum": np.stack(sums, 1)}
    if isinstance(family, families.Gamma):
        return {"0/count": count, "0/sum": sums[0], "1/count": count, "1/sum": sums[1]}
    if isinstance(family, families.Exponential):
        return {"count": count, "sum": sums[1]}
    return {"count": sums[1], "sum": sums[0]} if sums else old


def _with_trials(rows: Rows) -> Rows:
    """Undo the split of a count of successes into one row of failures and one of successes."""
    weight, reward = np.asarray(rows.weight), np.asarray(rows.reward)
    if (weight == 1).all() or (weight % 1).any():
        return rows
    pair = (np.diff(reward) == 1) & (np.diff(rows.arm) == 0) & (weight[:-1] + weight[1:] > 2)
    if rows.context is not None:
        pair &= (rows.context[:, 1:] == rows.context[:, :-1]).all(0)
    first = np.append(True, ~pair)
    if (first & (reward == 1) & (weight > 1))[1:].sum() > pair.sum():
        return rows  # a table of outcomes and their counts
    starts = np.flatnonzero(first)
    successes, trials = (np.add.reduceat(x, starts) for x in (weight * reward, weight))
    return rows[starts].replace(reward=successes, trials=trials, weight=np.ones(len(starts)))
