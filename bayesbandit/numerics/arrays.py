"""Writing mathematics once for NumPy and JAX.

Arrays put the arms first and the *lanes* last. A lane is one run of a simulation, or one of the
decisions of a live call. An axis of length 1 there is shared by all lanes.
"""

import weakref
from types import EllipsisType, ModuleType
from typing import TypeAlias, TypeVar, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

Array: TypeAlias = np.ndarray | jax.Array
"""A NumPy array on the live path, a JAX array or tracer in compiled code."""

Numeric: TypeAlias = Array | float
"""An array, or one number that serves every element."""

_Index: TypeAlias = Array | int | slice | EllipsisType

T = TypeVar("T")


def namespace(array: object) -> ModuleType:
    """Return `jax.numpy` for a JAX array or tracer, and `numpy` for anything else."""
    return np if type(array) is np.ndarray or not isinstance(array, jax.Array) else jnp


def one_hot(index: Array, size: int) -> Array:
    """Turn indices (lanes,) into booleans (size, lanes); selecting with them beats a scatter."""
    return namespace(index).arange(size, dtype=index.dtype)[:, None] == index


@overload
def share(part: Array, whole: Numeric) -> Array: ...
@overload
def share(part: Numeric, whole: Array) -> Array: ...
@overload
def share(part: Numeric, whole: Numeric) -> Numeric: ...
def share(part: Numeric, whole: Numeric) -> Numeric:
    """Divide, where `part` is 0 whenever `whole` is."""
    return part / (whole + (whole == 0))


def put(array: Array, index: _Index | tuple[_Index, ...], value: Numeric) -> Array:
    """Return a copy of an array with `value` at `index`."""
    if not isinstance(array, np.ndarray):
        return array.at[index].set(jnp.asarray(value, array.dtype))
    changed = array.copy()
    changed[index] = value
    return changed


def broadcast_runs(tree: T, lanes: int) -> T:
    """Give each of `lanes` its own copy of every array in a tree."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], lanes)), tree)


def to_jax(tree: T, dtype: DTypeLike = float) -> T:
    """Move a tree to JAX, with every floating-point leaf as `dtype`."""

    def convert(leaf: Numeric) -> jax.Array:
        floating = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, dtype if floating else None)

    return jax.tree.map(convert, tree)


class _Buffer(np.ndarray):
    """Memory with spare capacity. Only the array in `newest` may grow into it, and only once."""

    newest: dict[int, "weakref.ref[np.ndarray]"]


def appended(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `array` with more rows, in amortised constant time. `array` itself stays as it is."""
    used, memory = len(array), array.base
    size = used + len(rows)
    # A pop is atomic, so of two bandits that share a table only one extends it in place.
    claim = memory.newest.pop(id(array), None) if type(memory) is _Buffer else None
    if not (isinstance(memory, _Buffer) and claim and claim() is array and size <= len(memory)):
        memory = _Buffer((size + size // 2, *array.shape[1:]), array.dtype)
        memory[:used] = array
    longer = np.ndarray((size, *array.shape[1:]), array.dtype, memory)
    longer[used:] = rows
    memory.newest = {id(longer): weakref.ref(longer)}
    return longer
