"""Telling whether a function still computes what it did."""

import hashlib
from collections.abc import Callable, Iterator

import jax
import numpy as np
from jax.extend import core

from bayesbandit.tracing.graph import Jaxpr


def fingerprint(function: Callable[..., object], *arguments: object) -> str:
    """Trace a function anew, and digest its steps and its own numbers, but not its arguments'."""
    leaves, tree = jax.tree.flatten(arguments)
    flat = jax.make_jaxpr(lambda *xs: jax.tree.leaves(function(*jax.tree.unflatten(tree, xs))))
    traced = flat(*leaves)
    digest = hashlib.sha256(str(traced).encode())
    for x in _constants(traced):  # the text abridges arrays
        is_key = isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)
        digest.update(np.asarray(jax.random.key_data(x) if is_key else x).tobytes())
    return digest.hexdigest()


def _constants(closed: Jaxpr) -> Iterator[jax.Array | np.ndarray]:
    yield from getattr(closed, "consts", ())
    jaxpr = closed.jaxpr if isinstance(closed, core.ClosedJaxpr) else closed
    atoms = (*jaxpr.outvars, *(atom for equation in jaxpr.eqns for atom in equation.invars))
    yield from (atom.val for atom in atoms if isinstance(atom, core.Literal))
    for parameter in jax.tree.leaves([dict(equation.params) for equation in jaxpr.eqns]):
        if isinstance(parameter, Jaxpr):
            yield from _constants(parameter)
