"""The numbers that a model function takes from its module or its closure."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class Table(np.ndarray):
    """A NumPy array that a traced `arm` can index, as a NumPy `arm` can under NumPyro's MCMC."""

    def __getitem__(self, index: Any) -> Any:
        if any(isinstance(part, jax.Array) for part in jax.tree.leaves(index)):
            return jnp.asarray(np.asarray(self))[index]
        return super().__getitem__(index)


class Captured:
    """A function with the floats and arrays that it names, as they were when it was captured.

    A model is traced again long after its bandit was built. By then a loop or a notebook cell may
    have given those names new values.
    """

    def __init__(self, function: types.FunctionType) -> None:
        self.function = function
        named = inspect.getclosurevars(function)
        self.numbers = {
            name: value if isinstance(value, float) else value.copy().view(Table)
            for name, value in {**named.globals, **named.nonlocals}.items()
            if isinstance(value, float)
            or (type(value) is np.ndarray and value.dtype.kind in "biuf")
        }

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function, numbers = self.function, self.numbers
        cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
        closure = tuple(types.CellType(numbers[k]) if k in numbers else cell for k, cell in cells)
        frozen = types.FunctionType(
            function.__code__, function.__globals__ | numbers, None, function.__defaults__, closure
        )
        frozen.__kwdefaults__ = function.__kwdefaults__
        return frozen(*args, **kwargs)


def capture(function: Callable[..., Any]) -> Callable[..., Any]:
    """Freeze the numbers of a plain function, or of one inside a partial."""
    if isinstance(function, functools.partial):
        return functools.partial(capture(function.func), *function.args, **function.keywords)
    if isinstance(function, types.FunctionType) and (captured := Captured(function)).numbers:
        return captured
    return function
