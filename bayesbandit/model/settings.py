"""Sorting a model's arguments into data, shared settings and per-arm settings."""

import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpyro.primitives import Messenger

from bayesbandit.errors import MissingSettingsError, ModelError
from bayesbandit.model.captured import ModelFunction

DATA = ("reward", "context", "trials", "arm", "n_arms")
MISSING = inspect.Parameter.empty


class Arguments(NamedTuple):
    """A model's arguments.

    Attributes
    ----------
    takes
        The data that it asks for.
    shared, stacked
        The settings that are the same for all arms, and the others with a first axis of arms.
    defaults
        For each setting that some arm has given, what a new arm gets without it, or `MISSING`.
    """

    takes: frozenset[str]
    shared: dict[str, object]
    stacked: dict[str, np.ndarray]
    defaults: dict[str, object]


def sort_arguments(
    function: ModelFunction, prior: Mapping[str, object], by_arm: Sequence[Mapping[str, object]]
) -> Arguments:
    """Say where each of a function's arguments comes from."""
    parameters = inspect.signature(_without_handlers(function)).parameters.values()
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
    shared = {k: v for k, v in (defaults | dict(prior)).items() if v is not MISSING}
    if missing := [name for name in known if name not in shared and name not in own]:
        raise MissingSettingsError(*missing)

    stacked, agreed = {}, {}
    for name in own:
        if name not in shared and not all(name in settings for settings in by_arm):
            raise ModelError(
                f"The setting {name!r} is given for some arms only. Give it for every arm."
            )
        values = [settings[name] if name in settings else shared[name] for settings in by_arm]
        # A setting that all independent arms agree on can stay a plain Python value.
        if "arm" not in takes and all(same_setting(value, values[0]) for value in values):
            agreed[name] = values[0]
        else:
            stacked[name] = _stack(name, values)
    for_all = {k: _frozen(v) for k, v in (shared | agreed).items() if k not in stacked}
    for_new = {k: _frozen(shared[k]) if k in shared else MISSING for k in own}
    return Arguments(takes, for_all, stacked, for_new)


def _without_handlers(function: ModelFunction) -> ModelFunction:
    if isinstance(function, Messenger):
        return _without_handlers(function.fn)
    if isinstance(function, functools.partial):
        bare = _without_handlers(function.func)
        return functools.partial(bare, *function.args, **function.keywords)
    return function


def as_numbers(value: object) -> np.ndarray | None:
    """Copy `value` into an array of numbers, if it is one."""
    try:
        array = np.array(value)
    except ValueError:
        return None
    if array.dtype.kind == "f":
        return array.astype(float)
    return array if array.dtype.kind in "biu" else None


def same_setting(one: object, other: object) -> bool:
    """Say whether two settings are equal. They may be arrays, or anything else."""
    # `np.array_equal` of NumPy 2.1 raises on a text beside a number.
    try:
        first, second = np.asarray(one), np.asarray(other)
    except (TypeError, ValueError):
        return False
    return first.shape == second.shape and bool(np.all(first == second))


def _stack(name: str, values: list[object]) -> np.ndarray:
    array = as_numbers(values)
    if array is None:
        raise ModelError(
            f"The per-arm setting {name!r} must be a number, or an array of one shape, for every "
            "arm."
        )
    return array


def _frozen(value: object) -> object:
    """Copy a list or an array, so that later changes by the caller do not reach the model."""
    if isinstance(value, list) or hasattr(value, "__array__"):
        array = as_numbers(value)
        if array is not None:
            return array if array.ndim else array.item()
    return value
