"""Sorting a model's arguments into data, shared settings and per-arm settings."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpyro.primitives import Messenger

from bayesbandit.errors import ModelError

DATA = ("reward", "context", "trials", "arm", "n_arms")


def sort_arguments(
    function: Callable[..., Any], prior: Mapping[str, Any], by_arm: Sequence[Mapping[str, Any]]
) -> tuple[frozenset[str], dict[str, Any], dict[str, np.ndarray]]:
    """Return the data that `function` takes, its shared settings, and the others stacked by arm."""
    while isinstance(function, Messenger):  # a handler that is used as a decorator
        function = function.fn
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    if "reward" not in named:
        raise ModelError("The model needs an argument named `reward`, passed on as obs=reward.")
    takes = frozenset(DATA) & named.keys()
    known = [name for name in named if name not in DATA]
    own = dict.fromkeys(name for settings in by_arm for name in settings)
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    for name in [*prior, *own]:
        if name in DATA or not (name in known or takes_any):
            offer = f"Its settings are {', '.join(known)}." if known else "It has none."
            raise ModelError(f"The model has no prior setting {name!r}. {offer}")

    defaults = {name: named[name].default for name in known}
    shared = {k: v for k, v in (defaults | dict(prior)).items() if v is not inspect.Parameter.empty}
    if missing := [name for name in known if name not in shared and name not in own]:
        example = ", ".join(f"{name!r}: ..." for name in missing)
        raise ModelError(f"The model needs {' and '.join(missing)}. Pass prior={{{example}}}.")

    stacked = {}
    for name in own:
        if name not in shared and not all(name in settings for settings in by_arm):
            raise ModelError(
                f"The setting {name!r} is given for some arms only. Give it for every arm."
            )
        values = [settings[name] if name in settings else shared[name] for settings in by_arm]
        shared.pop(name, None)
        # A setting that all copies agree on can stay a plain Python value.
        if "arm" not in takes and all(np.array_equal(value, values[0]) for value in values):
            shared[name] = values[0]
        else:
            stacked[name] = _stack(name, values)
    return frozenset(takes), {k: _frozen(v) for k, v in shared.items()}, stacked


def _numbers(value: Any) -> np.ndarray | None:
    """Copy `value` into an array of numbers, if it is one."""
    try:
        array = np.array(value)
    except ValueError:
        return None
    if array.dtype.kind == "f":
        return array.astype(float)
    return array if array.dtype.kind in "biu" else None


def _stack(name: str, values: list[Any]) -> np.ndarray:
    array = _numbers(values)
    if array is None:
        raise ModelError(
            f"The per-arm setting {name!r} must be a number, or an array of one shape, for every "
            "arm."
        )
    return array


def _frozen(value: Any) -> Any:
    """Copy a list or an array, so that later changes by the caller do not reach the model."""
    if isinstance(value, list) or hasattr(value, "__array__"):
        array = _numbers(value)
        return value if array is None else array if array.ndim else array.item()
    return value
