"""Writing mathematics once for NumPy and JAX.

Arrays put the arms first and the *lanes* last. A lane is one run of a simulation, or one of the
decisions of a live call. An axis of length 1 there is shared by all lanes.
"""

import dataclasses
from typing import Any, ClassVar, TypeVar, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

Array = Any
"""A NumPy array on the live path, a JAX array or tracer in compiled code."""

T = TypeVar("T")


def namespace(array: Array) -> Any:
    """Return `jax.numpy` for a JAX array or tracer, and `numpy` for anything else."""
    return np if type(array) is np.ndarray or not isinstance(array, jax.Array) else jnp


def one_hot(index: Array, size: int) -> Array:
    """Turn indices (lanes,) into booleans (size, lanes); selecting with them beats a scatter."""
    return namespace(index).arange(size, dtype=index.dtype)[:, None] == index


def widen(tree: T, lanes: int) -> T:
    """Give each of `lanes` its own copy of every array in a tree."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], lanes)), tree)


def to_jax(tree: T, dtype: Any = float) -> T:
    """Move a tree to JAX, with every floating-point leaf as `dtype`."""

    def convert(leaf: Array) -> Array:
        floating = jnp.issubdtype(jnp.result_type(leaf), jnp.floating)
        return jnp.asarray(leaf, dtype if floating else None)

    return jax.tree.map(convert, tree)


def static(**options: Any) -> Any:
    """Mark a field of a `Record` as structure: it must be hashable, and a new value recompiles."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(field_specifiers=(static, dataclasses.field), eq_default=False)
class Record:
    """Every subclass is a dataclass and a JAX pytree. Change one only through `replace`.

    Text, functions and fields marked `static` are structure; all other attributes are data.
    """

    _marked: ClassVar[set[str]]

    def __init_subclass__(cls) -> None:
        fields = dataclasses.fields(dataclasses.dataclass(cls, eq=False))  # type: ignore[arg-type]
        # This is kept on the class because cloudpickle rebuilds one empty, and then fills it in.
        cls._marked = {field.name for field in fields if field.metadata.get("static")}

        def flatten(record: Record) -> tuple[list[Any], Any]:
            fixed: dict[str, Any] = {}
            data: dict[str, Any] = {}
            for name, value in sorted(vars(record).items()):
                is_fixed = name in cls._marked or isinstance(value, str) or callable(value)
                (fixed if is_fixed else data)[name] = value
            keyed = [(jax.tree_util.GetAttrKey(name), value) for name, value in data.items()]
            return keyed, (tuple(fixed.items()), tuple(data))

        def unflatten(structure: Any, children: Any) -> Record:
            # JAX rebuilds trees around tracers, which must not meet a constructor's checks.
            record = object.__new__(cls)
            vars(record).update(structure[0], **dict(zip(structure[1], children, strict=True)))
            return record

        jax.tree_util.register_pytree_with_keys(cls, flatten, unflatten)

    def replace(self: T, **changes: Any) -> T:
        """Return a copy with some fields changed."""
        record = object.__new__(type(self))
        record.__dict__ = self.__dict__ | changes
        return record
