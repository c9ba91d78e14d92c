"""Settings, policies and models as JSON. Code is stored only as the name of a built-in."""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

import numpy as np
from numpyro.infer import autoguide

from bayesbandit import models, overdispersed, policies
from bayesbandit.inference.average import Average
from bayesbandit.inference.choice import ROUTES
from bayesbandit.policies.policy import Policy

Json: TypeAlias = "bool | int | float | str | list[Json] | dict[str, Json] | None"


class OwnCodeError(ValueError):
    """Something is the user's own code, which a file does not hold."""


def encode(thing: object) -> Json:
    """Return JSON from which `decode` makes an equal thing."""
    if thing is None or type(thing) in (bool, int, float, str):
        return cast(Json, thing)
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
    if _built_ins().get(name) is thing:
        return {"name": name}
    if _built_ins().get(name) is type(thing) and dataclasses.is_dataclass(thing):
        settings = [field.name for field in dataclasses.fields(thing) if field.init]
        return {"name": name, "settings": {k: encode(getattr(thing, k)) for k in settings}}
    raise OwnCodeError(name)


def decode(data: Json) -> Any:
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
    if (thing := _built_ins().get(str(data["name"]))) is None:
        raise ValueError(f"This release has no {data['name']!r}. Upgrade bayesbandit.")
    if not isinstance(settings := data.get("settings"), dict):
        return thing
    return thing(**{name: decode(value) for name, value in settings.items()})


def built_in_models() -> dict[str, Callable[..., object]]:
    """Return the models that a file or the command line can name."""
    return {
        name: function
        for module in (models, overdispersed)
        for name, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and not name.startswith("_")
    }


@functools.cache
def _built_ins() -> dict[str, Callable[..., object]]:
    """Return the built-in models, policies and routes, and NumPyro's autoguides, by name."""
    found = built_in_models()
    found |= {kind.__name__: kind for kind in (Average, *map(type, ROUTES.values()))}
    files = [f"{policies.__name__}.{file.name}" for file in pkgutil.iter_modules(policies.__path__)]
    for module in (*map(importlib.import_module, files), autoguide):
        classes = {k: x for k, x in vars(module).items() if isinstance(x, type)}
        found |= {k: x for k, x in classes.items() if issubclass(x, Policy | autoguide.AutoGuide)}
    return found
