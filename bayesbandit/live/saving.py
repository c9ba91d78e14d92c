"""What a saved bandit consists of. The format is described in docs/saved-format.md."""

import dataclasses
import functools
import weakref
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import jax
import numpy as np

from bayesbandit.live import archive
from bayesbandit.live.arms import Arms
from bayesbandit.live.encoding import OwnCodeError, decode, encode
from bayesbandit.live.inputs import Features
from bayesbandit.live.rules import Recipe, Rules, apply, examine
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.stream import Stream
from bayesbandit.live.window import restored
from bayesbandit.model.contract import Checked
from bayesbandit.model.rows import Rows
from bayesbandit.model.witness import check_same, witness
from bayesbandit.state import State

# A bandit is saved often, and its model stays the same.
_witnesses: "weakref.WeakKeyDictionary[Rules, dict[str, np.ndarray]]" = weakref.WeakKeyDictionary()


def save(now: Snapshot, stream: Stream, path: str | PathLike[str]) -> None:
    """Write a bandit to a file."""
    recipe, arms, rules = now.recipe, now.arms, now.rules
    model, prior = recipe.model, dict(recipe.prior)
    if isinstance(model, functools.partial) and not model.args and "own" not in _part(model.func):
        prior, model = model.keywords | prior, model.func
    try:
        settings = {"prior": encode(prior), "settings": encode(list(arms.settings))}
    except OwnCodeError as error:
        raise ValueError(
            f"A prior setting is a {error}, which a file cannot hold. Bind it to the model with "
            "functools.partial, and pass that to load."
        ) from None
    # A later release may choose another route, which could not use what this one has learned.
    named = isinstance(recipe.inference, str) and rules.model is not None
    document = settings | {
        "model": _part(model),
        "policy": _part(recipe.policy),
        "inference": _part(recipe.inference),
        "route": now.state.posterior.route if named else None,
        "reason": rules.reason,
        "labels": arms.labels,
        "removed": [label for label in arms.labels if label in arms.removed],
        "features": now.features.names or now.features.count,
        "decay": recipe.decay,
        "floor": recipe.floor,
        "seed": stream.seed,
        "stream": stream.position,
        "updates": now.version,
        "rows": now.window.total,
    }
    if rules.model is not None and rules not in _witnesses:
        _witnesses[rules] = witness(rules.model)
    trees = {
        "state": _learned(now.state),
        "window": now.window.rows(),
        "model": _witnesses.get(rules),
    }
    leaves = jax.tree.leaves_with_path(trees)
    archive.write(path, document, {_name(place): leaf for place, leaf in leaves})


def load(
    path: str | PathLike[str],
    model: Callable[..., Any] | None,
    policy: Any,
    inference: Any,
    seed: int | None,
) -> tuple[Snapshot, Stream]:
    """Read a bandit from a file, with the parts that are the user's own code."""
    document, arrays = archive.read(path)
    given = {"model": model, "policy": policy, "inference": inference}
    parts = {name: _resolved(name, document[name], part) for name, part in given.items()}
    recipe = Recipe.parse(
        **parts, prior=decode(document["prior"]), decay=document["decay"], floor=document["floor"]
    )
    labels, removed = tuple(document["labels"]), frozenset(document["removed"])
    arms = Arms(labels, tuple(decode(document["settings"])), removed)
    stream = Stream(document["seed"], document["stream"]) if seed is None else Stream(seed)

    features = Features.parse(document["features"])
    examined = examine(recipe, arms, features.count)
    if isinstance(examined, Checked):
        check_same(examined.model, _section(arrays, "model"))
    rules = apply(examined, len(labels), document["route"] or recipe.inference, stream.aside(0))
    rules = dataclasses.replace(rules, reason=document["reason"])
    fresh = Snapshot.under(rules, recipe, arms, features)
    state = fresh.state.replace(**_restored(_learned(fresh.state), _section(arrays, "state")))
    recent = _section(arrays, "window")
    window = restored(Rows(**recent) if recent else None, document["rows"])
    return fresh._replace(state=state, window=window, version=document["updates"]), stream


def _learned(state: State) -> dict[str, Any]:
    return {"posterior": state.posterior, "memory": state.memory, "seen": state.seen}


def _name(place: Any) -> str:
    return jax.tree_util.keystr(place, simple=True, separator="/")


def _section(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, np.ndarray]:
    return {k.removeprefix(f"{name}/"): v for k, v in arrays.items() if k.startswith(f"{name}/")}


def _restored(fresh: Any, saved: Mapping[str, np.ndarray]) -> Any:
    """Put saved arrays in the places of a fresh tree's leaves."""
    leaves, tree = jax.tree.flatten_with_path(fresh)
    names = {_name(place): leaf for place, leaf in leaves}
    if odd := sorted(names.keys() ^ saved.keys()):
        raise ValueError(
            f"The saved state does not fit this model, route and policy: see {odd[0]}."
        )
    arrays = (saved[k] if isinstance(v, np.ndarray) else saved[k].item() for k, v in names.items())
    return jax.tree.unflatten(tree, arrays)


def _part(thing: Any) -> dict[str, Any]:
    try:
        return {"built_in": encode(thing)}
    except OwnCodeError:
        return {"own": getattr(thing, "__name__", type(thing).__name__)}


def _resolved(name: str, saved: Mapping[str, Any], given: Any) -> Any:
    if given is None and "own" in saved:
        raise ValueError(
            f"The saved {name}, {saved['own']}, holds your own code, which is not in the file. "
            f"Pass the same one: load(path, {name}=...)."
        )
    return decode(saved["built_in"]) if given is None else given
