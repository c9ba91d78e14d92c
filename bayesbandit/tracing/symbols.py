"""Tracing with a symbol for a size.

JAX raises when Python asks whether a symbol is less or greater than a number, but says that it is
unequal, and that `n_arms % 2` is true. A trace that may have taken such an answer proves nothing.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

import jax

LIBRARIES = frozenset({"bayesbandit", "jax", "numpy", "numpyro", *sys.stdlib_module_names})
"""These compare sizes to broadcast them, and compute the same at any size."""
GUESSES = frozenset(
    {"__eq__", "__ne__", "__hash__", "__str__", "__repr__", "__sub__", "__rsub__"}
    | {"__mod__", "__rmod__", "__floordiv__", "__rfloordiv__"}
)
"""The methods of a symbol whose result may mislead Python."""


@contextmanager
def without_guesses() -> Iterator[None]:
    """Raise if, in this thread, a user's code calls one of a symbolic size's `GUESSES`."""
    guesses: list[str] = []

    def watch(frame: FrameType, event: str, _: object) -> None:
        code, caller = frame.f_code, frame.f_back
        if code.co_name not in GUESSES or caller is None:
            return
        if caller.f_globals.get("__name__", "").partition(".")[0] in LIBRARIES:
            return
        sizes = [frame.f_locals[name] for name in code.co_varnames[: code.co_argcount]]
        if sizes and jax.export.is_symbolic_dim(sizes[0]) and sizes[:1] != sizes[1:]:
            guesses.append(caller.f_code.co_name)

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(before)
    if guesses:
        raise TypeError(f"{guesses[0]} tests a size that is not known.")
