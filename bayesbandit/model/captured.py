"""What a model function takes from its module or its closure."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

PLAIN = (bool, int, float, str, type(None), np.generic, jax.Array)


class Table(np.ndarray):
    """A NumPy array that a traced `arm` can index, as a NumPy `arm` can under NumPyro's MCMC."""

    def __getitem__(self, index: Any) -> Any:
        if any(isinstance(part, jax.Array) for part in jax.tree.leaves(index)):
            return jnp.asarray(np.asarray(self))[index]
        return super().__getitem__(index)


class Captured:
    """A function with the data and the helpers that it names, as they were when it was captured.

    A model is traced again long after its bandit was built. By then a loop or a notebook cell may
    have given those names new values.
    """

    def __init__(self, function: types.FunctionType, callers: tuple[Any, ...] = ()) -> None:
        self.__wrapped__ = function
        self.names: dict[str, Any] = {}
        named = inspect.getclosurevars(function)
        for name, value in {**named.globals, **named.nonlocals}.items():
            if _is_data(value):
                self.names[name] = _copied(value)
            elif _is_beside(value, function) and value not in (*callers, function):
                self.names[name] = Captured(value, (*callers, function))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, names = self.__wrapped__, self.names
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(types.CellType(names[k]) if k in names else cell for k, cell in cells)
        frozen = types.FunctionType(
            function.__code__, function.__globals__ | names, None, function.__defaults__, closure
        )
        frozen.__kwdefaults__ = function.__kwdefaults__
        return frozen(*args, **kwargs)


def _is_beside(value: Any, function: types.FunctionType) -> bool:
    return isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__


def _is_data(value: Any) -> bool:
    if type(value) in (list, tuple, dict):
        return bool(value) and all(map(_is_data, value.values() if type(value) is dict else value))
    return isinstance(value, PLAIN) or (type(value) is np.ndarray and value.dtype.kind in "biuf")


def _copied(data: Any) -> Any:
    if type(data) is dict:
        return {key: _copied(value) for key, value in data.items()}
    if type(data) in (list, tuple):
        return type(data)(map(_copied, data))
    return data.copy().view(Table) if type(data) is np.ndarray else data


def capture(function: Callable[..., Any]) -> Callable[..., Any]:
    """Freeze what a plain function names, also inside a partial. Leave other callables alone."""
    if isinstance(function, functools.partial):
        return functools.partial(capture(function.func), *function.args, **function.keywords)
    return Captured(function) if isinstance(function, types.FunctionType) else function
