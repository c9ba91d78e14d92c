"""What a model function takes from its module or its closure."""

import copy
import functools
import inspect
import types
from collections.abc import Callable, Sized
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.primitives import Messenger

PLAIN = (bool, int, float, str, type(None), np.generic, jax.Array)
ModelFunction: TypeAlias = Callable[..., object]
"""A NumPyro function, as users write it."""


class IndexableArray(np.ndarray):
    """A NumPy array that a traced `arm` can index, as a NumPy `arm` can under NumPyro's MCMC."""

    def __getitem__(self, index: object) -> object:  # type: ignore[override]
        if any(isinstance(part, jax.Array) for part in jax.tree.leaves(index)):
            return jnp.asarray(np.asarray(self))[index]
        return super().__getitem__(index)  # type: ignore[call-overload]


class Captured:
    """A function with the data and the helpers that it names, as they were when it was captured.

    A model whose arms are coupled is traced again when an arm is added, and any model is after
    unpickling. By then a loop or a notebook cell may have given those names new values.
    """

    def __init__(self, function: types.FunctionType, callers: tuple[object, ...] = ()) -> None:
        self.__wrapped__ = function
        self.names: dict[str, object] = {}
        module, used = function.__globals__, _names_in(function.__code__)
        named = {name: module[name] for name in used if name in module}
        for name, value in (named | dict(inspect.getclosurevars(function).nonlocals)).items():
            if _is_data(value):
                self.names[name] = _copied(value)
            elif _is_beside(value, function) and value not in (*callers, function):
                self.names[name] = Captured(value, (*callers, function))

    def __call__(self, *args: object, **kwargs: object) -> object:
        function, names = self.__wrapped__, self.names
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(types.CellType(names[k]) if k in names else cell for k, cell in cells)
        module = {"len": _length} | function.__globals__ | names
        frozen = types.FunctionType(function.__code__, module, None, function.__defaults__, closure)
        frozen.__kwdefaults__ = function.__kwdefaults__
        return frozen(*args, **kwargs)


def _length(sized: Sized) -> int:
    """Be `len`, which refuses a symbolic size, so that `len(price)` is as good as `n_arms`."""
    return sized.shape[0] if isinstance(sized, jax.Array) and sized.ndim else len(sized)


def _names_in(code: types.CodeType) -> set[str]:
    inner = (part for part in code.co_consts if isinstance(part, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


def _is_beside(value: object, function: types.FunctionType) -> bool:
    return isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__


def _is_data(value: object) -> bool:
    if type(value) is dict:
        value = list(value.values())
    if type(value) is list or type(value) is tuple:
        return bool(value) and all(map(_is_data, value))
    return isinstance(value, PLAIN) or (type(value) is np.ndarray and value.dtype.kind in "biuf")


def _copied(data: object) -> object:
    if type(data) is dict:
        return {key: _copied(value) for key, value in data.items()}
    if type(data) is list or type(data) is tuple:
        return type(data)(map(_copied, data))
    return data.copy().view(IndexableArray) if type(data) is np.ndarray else data


def capture(function: ModelFunction) -> ModelFunction:
    """Freeze what a plain function names, also inside a partial or a handler."""
    if isinstance(function, Messenger):
        handler = copy.copy(function)
        handler.fn = capture(function.fn)
        return handler
    if isinstance(function, functools.partial):
        return functools.partial(capture(function.func), *function.args, **function.keywords)
    return Captured(function) if isinstance(function, types.FunctionType) else function
