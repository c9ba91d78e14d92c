"""What a saved bandit consists of."""

import functools
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from typing import Any, TypeVar

import jax
import numpy as np

from bayesbandit.inference.choice import Start
from bayesbandit.inference.route import Route
from bayesbandit.inference.statistics import Saved, section, within
from bayesbandit.live.arms import Arms
from bayesbandit.live.columns import Category, Number
from bayesbandit.live.contexts import ContextSpec
from bayesbandit.live.earlier import Earlier
from bayesbandit.live.features import Features
from bayesbandit.live.provenance import Provenance
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.live.spec import Spec
from bayesbandit.live.stepper import Stepper
from bayesbandit.live.stream import Stream
from bayesbandit.live.window import restored
from bayesbandit.model.captured import ModelFunction
from bayesbandit.model.probe import POINTS
from bayesbandit.model.reference import check_same, reference_densities
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.random import NumpyRandom
from bayesbandit.policies.policy import Memory, Policy
from bayesbandit.saving import archive, format_1
from bayesbandit.saving.encoding import Json, OwnCodeError, decode, encode

T = TypeVar("T")


def save(head: Stepper, features: ContextSpec, path: str | PathLike[str]) -> None:
    """Write a bandit to a file."""
    now, stream = head.snapshot(), head.stream
    spec, arms, model, recent = now.spec, now.arms, now.model, now.window.rows()
    function, prior = _unbound(spec)
    try:
        settings = {"prior": encode(prior), "settings": encode(arms.settings)}
    except OwnCodeError as error:
        raise ValueError(
            f"A prior setting is a {error}, which a file cannot hold. Bind it to the model with "
            "functools.partial, and pass that to load."
        ) from None
    # A later release may choose another route, which could not use what this one has learned.
    named = isinstance(spec.inference, str) and model is not None
    document = settings | {
        "model": _part(function),
        "graph": model and model.structure.graph.digest,
        "layout": model and model.structure.layout.value,
        "policy": _part(spec.policy),
        "inference": _part(spec.inference),
        "route": now.posterior.inference.route if named else None,
        "reason": now.reason,
        "capacity": now.capacity,
        "labels": arms.labels,
        "removed": arms.removed,
        "features": features.names or features.count,
        "columns": features.encoding and [asdict(column) for column in features.encoding.columns],
        "decay": spec.decay,
        "floor": spec.floor,
        "seed": stream.seed,
        "stream": stream.position and {"generator": stream.position, "spare": head.spare},
        "updates": now.version,
        "rows": now.window.total,
        "provenance": now.provenance.saved(),
    }
    arrays = {"seen": now.state.seen[0], **within("posterior", now.posterior.saved())}
    arrays |= _named(now.state.memory)
    if recent is not None:
        arrays |= {f"window/{name}": column for name, column in recent.columns.items()}
    if (earlier := now.window.earlier()) is not None:
        arrays |= within("earlier", earlier.rows.columns | {"position": earlier.positions})
    if model is not None:
        draws = now.posterior.latents(NumpyRandom(np.random.default_rng(0)), POINTS)
        arrays |= within("model", reference_densities(model, draws, recent))
    archive.write(path, document, arrays)


def _unbound(spec: Spec) -> tuple[object, dict[str, object]]:
    """Return the model and its prior. What a partial binds to a built-in counts as prior."""
    function = spec.model
    if (
        not isinstance(function, functools.partial)
        or function.args
        or "own" in _part(function.func)
    ):
        return function, dict(spec.prior)
    return function.func, {**function.keywords, **spec.prior}


def load(
    path: str | PathLike[str],
    function: ModelFunction | None,
    policy: Policy | None,
    inference: Route | None,
    seed: int | None,
) -> Stepper:
    """Read a bandit from a file, with the parts that are the user's own code."""
    document, arrays = archive.read(path)
    spec = Spec.parse(
        model=_resolved("model", document["model"], function),
        policy=_resolved("policy", document["policy"], policy),
        inference=_resolved("inference", document["inference"], inference),
        prior=decode(document["prior"]),
        decay=document["decay"],
        floor=document["floor"],
    )
    arms = Arms.of(document["labels"], decode(document["settings"]), document["removed"])
    position = (document["stream"] if seed is None else None) or {}
    stream = Stream(document["seed"] if seed is None else seed, position.get("generator"))

    features, old = _context_spec(document), document["version"] == 1
    if (model := spec.read(arms, features.count)) is not None:
        reference = format_1.reference(arrays, model) if old else section(arrays, "model")
        check_same(model, reference, document.get("graph"))
    capacity = max(document.get("capacity", 0), len(arms)) if model else len(arms)
    prior = spec.start(model, capacity, stream.fold_in(0), document["route"]).prior
    fresh = Snapshot.start(spec, arms, features, model, Start(prior, document["reason"]), capacity)
    try:
        if model and not old and document["layout"] != (layout := model.structure.layout.value):
            raise KeyError(f"its latents were {document['layout']}, and are {layout}")
        saved = format_1.migrated(arrays, model, prior) if old else arrays
        posterior = prior.restored(section(saved, "posterior"))
        memory = _restored(fresh.state.memory, saved)
    except KeyError as error:
        raise ValueError(
            f"The saved state does not fit this model, route and policy: see {error}."
        ) from None
    state = fresh.state.replace(posterior=posterior, memory=memory, seen=saved["seen"].reshape(1))
    recent, kept = section(saved, "window"), dict(section(saved, "earlier"))
    positions = kept.pop("position", None)
    earlier = None if positions is None else Earlier(Rows(**kept), positions)
    window = restored(Rows(**recent) if recent else None, document["rows"], earlier)
    now = fresh._replace(state=state, window=window, version=document["updates"])
    if old:
        content = b"".join(np.asarray(arrays[name]).tobytes() for name in sorted(arrays))
        now = now._replace(provenance=Provenance.unrecorded(content))
    else:
        now = now._replace(provenance=Provenance.restored(document["provenance"]))
    return Stepper(now.signed(), stream, position.get("spare"))


def _context_spec(document: Mapping[str, Any]) -> ContextSpec:
    if not document.get("columns"):
        return ContextSpec.parse(document["features"])
    columns = (
        Category(x["name"], tuple(x["categories"])) if "categories" in x else Number(**x)
        for x in document["columns"]
    )
    return ContextSpec.parse(None, Features(tuple(columns)))


def _named(memory: Memory) -> dict[str, np.ndarray]:
    """Name a policy's memory by the keys that the policy gave it."""
    leaves = jax.tree.leaves_with_path({"memory": memory})
    return {jax.tree_util.keystr(place, simple=True, separator="/"): leaf for place, leaf in leaves}


def _restored(fresh: Memory, arrays: Saved) -> Memory:
    names = _named(fresh)
    if odd := sorted(names.keys() ^ {name for name in arrays if name.split("/")[0] == "memory"}):
        raise KeyError(odd[0])
    leaves = [
        arrays[k] if isinstance(x, np.ndarray) else arrays[k].item() for k, x in names.items()
    ]
    return jax.tree.unflatten(jax.tree.structure(fresh), leaves)


def _part(thing: object) -> dict[str, Json]:
    try:
        return {"built_in": encode(thing)}
    except OwnCodeError:
        return {"own": getattr(thing, "__name__", type(thing).__name__)}


def _resolved(name: str, saved: Mapping[str, Json], given: T | None) -> T:
    if given is None and "own" in saved:
        raise ValueError(
            f"The saved {name}, {saved['own']}, holds your own code, which is not in the file. "
            f"Pass the same one: load(path, {name}=...)."
        )
    return decode(saved["built_in"]) if given is None else given
