"""Settings, policies and models as JSON. Code is stored only as the name of a built-in."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpyro.infer import autoguide

import bayesbandit
from bayesbandit import models
from bayesbandit.inference.average import Average
from bayesbandit.inference.route import Inference
from bayesbandit.policies.policy import Policy


class OwnCodeError(ValueError):
    """Something is the user's own code, which a file does not hold."""


def encode(thing: Any) -> Any:
    """Return JSON from which `decode` makes an equal thing."""
    if thing is None or type(thing) in (bool, int, float, str):
        return thing
    if isinstance(thing, np.generic):
        return encode(thing.item())
    if isinstance(thing, list):
        return [encode(item) for item in thing]
    if isinstance(thing, tuple):
        return {"tuple": encode(list(thing))}
    if isinstance(thing, Mapping):
        return {"dict": [encode([key, value]) for key, value in thing.items()]}
    if hasattr(thing, "__array__") and np.asarray(thing).dtype.kind in "biuf":
        return {"array": np.asarray(thing).tolist()}
    name = getattr(thing, "__name__", type(thing).__name__)
    if _built_in(name) is thing:
        return {"name": name}
    if _built_in(name) is type(thing) and dataclasses.is_dataclass(thing):
        fields = {
            f.name: encode(getattr(thing, f.name)) for f in dataclasses.fields(thing) if f.init
        }
        return {"name": name, "settings": fields}
    raise OwnCodeError(name)


def decode(data: Any) -> Any:
    """Undo `encode`."""
    if isinstance(data, list):
        return [decode(item) for item in data]
    if not isinstance(data, dict):
        return data
    if "tuple" in data:
        return tuple(decode(data["tuple"]))
    if "dict" in data:
        return dict(decode(data["dict"]))
    if "array" in data:
        return np.array(data["array"])
    if (thing := _built_in(data["name"])) is None:
        raise ValueError(f"This release has no {data['name']!r}. Upgrade bayesbandit.")
    if "settings" not in data:
        return thing
    return thing(**{name: decode(value) for name, value in data["settings"].items()})


def _built_in(name: str) -> Any:
    """Return the built-in model, policy, route or autoguide of this name, if there is one."""
    if getattr(found := getattr(models, name, None), "__module__", None) == models.__name__:
        return found
    found = getattr(bayesbandit if name in dir(bayesbandit) else autoguide, name, None)
    kinds = (Policy, Inference, Average, autoguide.AutoGuide)
    return found if isinstance(found, type) and issubclass(found, kinds) else None
