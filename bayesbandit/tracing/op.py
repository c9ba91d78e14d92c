"""One step of a graph."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jax.extend import core

if TYPE_CHECKING:
    from bayesbandit.tracing.graph import Graph


class Variable:
    """An array in a graph.

    It has a `value` if that is known. It is `built_in` if that value belongs to a compiled
    function, as the coefficients of a special function do.
    """

    __slots__ = ("built_in", "dtype", "shape", "value")

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, value: np.ndarray | None = None
    ) -> None:
        self.shape, self.dtype, self.value = shape, dtype, value
        self.built_in = False


class Special(NamedTuple):
    """Stands in as a primitive for one of JAX's special functions.

    Opened, it would be up to hundreds of steps, with thresholds and masks for float64 alone.
    """

    name: str
    bind: Callable[..., object]
    n_operands: int = 1
    multiple_results: bool = False

    @staticmethod
    def get_bind_params(params: Mapping[str, Any]) -> Mapping[str, Any]:
        return params


SPECIAL = {
    special.name: special
    for special in (
        Special("betaln", jax.scipy.special.betaln, 2),
        Special("gamma_real", jax.scipy.special.gamma),
        Special("ndtr", jax.scipy.special.ndtr),
        Special("log_ndtr", jax.scipy.special.log_ndtr),
        Special("erfcx", jax.scipy.special.erfcx),
        Special("ldexp", jax.numpy.ldexp, 2),
        Special("frexp", jax.numpy.frexp, multiple_results=True),
    )
}


class Op(NamedTuple):
    """A JAX primitive applied to variables.

    Attributes
    ----------
    bodies
        The branches of a `cond`, the test and the step of a `while`, the step of a `scan`, or what
        a function with its own derivative computes. Each has one input for each of the step's.
    """

    primitive: core.Primitive | Special
    params: Mapping[str, Any]
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    bodies: tuple["Graph", ...] = ()

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def index_operands(self) -> slice:
        """The operands that are indices into the first."""
        if self.name == "gather" or self.name.startswith("scatter"):
            return slice(1, 2)
        starts = {"dynamic_slice": 1, "dynamic_update_slice": 2}
        return slice(starts.get(self.name, len(self.inputs)), None)

    @property
    def carried(self) -> slice:
        """The operands that a loop updates. Those after them are scanned."""
        body = self.bodies[-1]
        # Versions of JAX describe a scan in different ways, but in all a step sees one axis less.
        outside, inside = self.inputs, body.inputs.values()
        end = sum(x.shape == y.shape for x, y in zip(outside, inside, strict=True))
        outside, inside = self.outputs, body.outputs.values()
        return slice(
            end - sum(x.shape == y.shape for x, y in zip(outside, inside, strict=True)), end
        )

    def bind(self, *operands: jax.Array | np.ndarray, **changed: object) -> list[jax.Array]:
        """Apply the primitive while JAX traces, perhaps with some parameters changed."""
        if self.name == "pure_callback":
            return _call_back(self, operands)
        params = self.primitive.get_bind_params({**self.params, **changed})
        result: Any = self.primitive.bind(*operands, **params)
        return list(result) if self.primitive.multiple_results else [result]


def _call_back(op: Op, operands: Sequence[jax.Array | np.ndarray]) -> list[jax.Array]:
    """Pass 64-bit numbers as pairs of words, since XLA's threads would round them to 32 bits."""

    def is_wide(variable: Variable) -> bool:
        return variable.dtype.kind in "fiu" and variable.dtype.itemsize == 8

    def on_words(*words: np.ndarray) -> list[np.ndarray]:
        given = (
            np.array(x, order="C").view(v.dtype)[..., 0] if is_wide(v) else x
            for x, v in zip(words, op.inputs, strict=True)
        )
        with jax.enable_x64(True):
            results = op.params["callback"](*given)
        return [
            np.array(x, v.dtype, order="C")[..., None].view(np.uint32) if is_wide(v) else x
            for x, v in zip(results, op.outputs, strict=True)
        ]

    shapes = [
        jax.ShapeDtypeStruct(*(((*v.shape, 2), np.uint32) if is_wide(v) else (v.shape, v.dtype)))
        for v in op.outputs
    ]
    words = (
        lax.bitcast_convert_type(x, np.uint32) if is_wide(v) else x
        for x, v in zip(operands, op.inputs, strict=True)
    )
    results = jax.pure_callback(on_words, shapes, *words, vmap_method=op.params["vmap_method"])
    return [
        lax.bitcast_convert_type(x, v.dtype) if is_wide(v) else x
        for x, v in zip(results, op.outputs, strict=True)
    ]
