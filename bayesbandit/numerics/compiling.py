"""Calling JAX: under known settings, never in a forked process, and through a bounded cache."""

import functools
import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from typing import ParamSpec, TypeVar

import jax
import numpy as np

P = ParamSpec("P")
R = TypeVar("R")

# Each holds up to a few hundred memory maps, and Linux allows a process 65,530.
MAX_EXECUTABLES = 96
UNOPTIMISED = {"xla_backend_optimization_level": 0}
"""Compiler options for code that runs only a few times."""

_started_in: int | None = None


def jax_is_usable() -> bool:
    """Say whether this is not a fork of a process that had used JAX, where JAX would hang."""
    return _started_in in (None, os.getpid())


@contextmanager
def jax_settings(x64: bool) -> Iterator[None]:
    """Use JAX with its default rules of promotion, and with or without 64 bits, in this thread."""
    global _started_in
    if not jax_is_usable():
        raise RuntimeError(
            "This call needs JAX, which does not survive a fork. Start workers with 'spawn', as in "
            "multiprocessing.get_context('spawn')."
        )
    _started_in = os.getpid()
    with (
        jax.enable_x64(x64),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


@contextmanager
def on_host() -> Iterator[None]:
    """Compute as the live path does: in float64, and on the CPU unless JAX has been denied it."""
    with jax_settings(x64=True), jax.default_device(_host_device()):
        yield


def _host_device() -> jax.Device:
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    try:
        return jax.local_devices(backend="cpu" if not platforms or "cpu" in platforms else None)[0]
    except (RuntimeError, AssertionError) as error:
        raise RuntimeError(
            f"JAX has no device under its setting jax_platforms={platforms!r}, which "
            "numpyro.set_platform and JAX_PLATFORMS set. Leave it unset, or add 'cpu'."
        ) from error


def call_on_host(function: Callable[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a compiled function from the live path, and return NumPy arrays."""
    with on_host():
        return jax.tree.map(np.asarray, function(*args, **kwargs))


class Owner:
    """Static structure that owns the code compiled for it, which is therefore freed with it."""

    def __init__(self) -> None:
        self.executables: set[_Executable] = set()


class _Executable:
    """A function at one structure of its arguments. Equal ones share their compiled code."""

    jitted: Callable[..., list[jax.Array]]
    result: jax.tree_util.PyTreeDef
    owner: Owner

    def __init__(self, key: Hashable) -> None:
        self.key, self.hash = key, hash(key)

    def __hash__(self) -> int:
        return self.hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, _Executable) and self.key == other.key)


_recent: OrderedDict["weakref.ref[_Executable]", "weakref.ref[_Executable]"] = OrderedDict()
_unowned = Owner()
_lock = threading.RLock()


def compiled(
    static: int = 0, options: Mapping[str, object] | None = None
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Decorate as `jax.jit` does, with the first `static` arguments as structure.

    JAX keeps a function's compiled code for as long as the function lives. Here each structure has
    a function of its own, which ends with its `Owner` or when it is the least recently used.
    """

    def decorate(function: Callable[..., R]) -> Callable[..., R]:
        @functools.wraps(function)
        def call(*args: object, **kwargs: object) -> R:
            leaves, tree = jax.tree.flatten((args[static:], kwargs))
            if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
                return function(*args, **kwargs)
            fixed, shapes = args[:static], tuple(getattr(leaf, "shape", ()) for leaf in leaves)
            wanted = _Executable((call, fixed, tree, shapes))
            with _lock:
                found = _recent.get(weakref.ref(wanted), lambda: None)()
                if found is None:
                    found = _add(wanted, functools.partial(function, *fixed), tree, options)
                _recent.move_to_end(weakref.ref(found))
            results = found.jitted(*leaves)
            return jax.tree.unflatten(found.result, results)

        return call

    return decorate


def _add(
    new: _Executable,
    function: Callable[..., object],
    tree: jax.tree_util.PyTreeDef,
    options: Mapping[str, object] | None,
) -> _Executable:
    # JAX sees only flat arrays, so none of its caches keeps the owner alive.
    def flat(*leaves: jax.Array) -> list[jax.Array]:
        args, kwargs = jax.tree.unflatten(tree, leaves)
        results, new.result = jax.tree.flatten(function(*args, **kwargs))
        return results

    new.jitted = jax.jit(flat, compiler_options=dict(options) if options else None)
    new.owner = next(_owners(tree), _unowned)
    new.owner.executables.add(new)
    for dead in [reference for reference in _recent if reference() is None]:
        del _recent[dead]
    _recent[weakref.ref(new)] = weakref.ref(new)
    if len(_recent) > MAX_EXECUTABLES and (oldest := _recent.popitem(last=False)[0]()):
        oldest.owner.executables.discard(oldest)
    return new


def _owners(tree: jax.tree_util.PyTreeDef) -> Iterator[Owner]:
    if (node := tree.node_data()) is not None and type(node[1]) is tuple:
        yield from (x for x in jax.tree.leaves(node[1]) if isinstance(x, Owner))
    for child in tree.children():
        yield from _owners(child)


def padded(array: np.ndarray, axis: int = -1) -> np.ndarray:
    """Repeat the last entry of an axis up to a power of two, so that new sizes seldom compile."""
    length = array.shape[axis]
    size = 1 << (length - 1).bit_length()
    return array if size == length else array.take(np.minimum(np.arange(size), length - 1), axis)
