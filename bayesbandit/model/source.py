"""A user's function, and the way to call it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.model.captured import IndexableArray, ModelFunction
from bayesbandit.model.settings import as_numbers
from bayesbandit.model.trace import Trace
from bayesbandit.tracing.graph import Key

ModelKey: TypeAlias = tuple[str, ...]
"""The name of an input or an output of a model's graph: its kind, and then which one of that kind.

Only the key of a constant ends in a number, which nothing reads.
"""

SettingType: TypeAlias = tuple[tuple[int, ...], np.dtype]
"""The shape and the type with which a setting is traced."""

# The inputs of a model's graph, beside ("latent", site), ("free", site) and ("setting", name).
ARM, CONTEXT, TRIALS, KEY = ("row", "arm"), ("row", "context"), ("row", "trials"), ("row", "key")
REWARD = "row", "reward"
"""The function's argument, on which nothing may depend."""
OUTCOME = "row", "outcome"
"""The number at which the likelihood's density is taken."""


def model_keys(keys: Iterable[Key]) -> Iterable[ModelKey]:
    """Take the keys of a graph, which could be any names, as those of a model's graph."""
    return cast(Iterable[ModelKey], keys)


@dataclass(frozen=True, eq=False)
class Source:
    """All that is needed to trace a model again.

    Sources never tell two compiled programs apart, so all of them are equal.

    Attributes
    ----------
    takes, shared, defaults
        As in `Arguments`.
    inputs
        The shape and type of each setting that is traced, for one arm if it is `stacked`. Any other
        is passed as it was given, since the function needs it in Python.
    whole
        Whether a joint model is kept as it is written, even if its arms are separable.
    """

    function: ModelFunction
    takes: frozenset[str]
    shared: Mapping[str, object]
    defaults: Mapping[str, object]
    stacked: frozenset[str]
    inputs: Mapping[str, SettingType]
    n_arms: int
    n_features: int | None
    whole: bool

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Source)

    def __hash__(self) -> int:
        return 0

    @property
    def takes_arm(self) -> bool:
        """Whether the function describes all arms at once, rather than one."""
        return "arm" in self.takes

    def as_input(self, name: str, value: object) -> np.ndarray | None:
        """Return a setting's numbers, if the graph takes it and they are of its shape and kind."""
        if name not in self.inputs or (numbers := as_numbers(value)) is None:
            return None
        shape, dtype = self.inputs[name]
        fits = numbers.shape == shape and dtype.kind in ("f", numbers.dtype.kind)
        return numbers if fits else None

    def shapes(self, rows: int, n_arms: int) -> dict[Key, jax.ShapeDtypeStruct]:
        """Return the inputs of `run` for some rows of a model with `n_arms` arms."""
        shapes: dict[Key, tuple[tuple[int, ...], np.dtype | type]] = {
            ARM: ((rows,), np.int64),
            CONTEXT: ((rows, self.n_features or 0), float),
            TRIALS: ((rows,), float),
            REWARD: ((rows,), float),
            OUTCOME: ((rows,), float),
        }
        for name, (shape, dtype) in self.inputs.items():
            by_arm = self.takes_arm and name in self.stacked
            shapes["setting", name] = (n_arms, *shape) if by_arm else shape, dtype
        return {key: jax.ShapeDtypeStruct(*shape) for key, shape in shapes.items()}

    def arguments(self, inputs: Mapping[Key, jax.Array], n_arms: int) -> dict[str, object]:
        """Return the function's arguments."""
        n_arms = n_arms if self.takes_arm else self.n_arms  # to one arm's model it is a constant
        data = {key[1]: inputs[key] for key in (ARM, CONTEXT, TRIALS, REWARD)} | {"n_arms": n_arms}
        # An array that stays in Python can be passed to NumPy, and be indexed by a traced `arm`.
        plain = {
            k: x.view(IndexableArray) if type(x) is np.ndarray else x
            for k, x in self.shared.items()
        }
        traced = {name: inputs["setting", name] for name in self.inputs}
        return {name: x for name, x in data.items() if name in self.takes} | plain | traced

    def run(
        self,
        inputs: Mapping[Key, jax.Array],
        n_arms: int,
        latents: Mapping[str, jax.Array] | None = None,
    ) -> Trace:
        """Run the function while JAX traces. Without `latents` they get values of no account."""
        arguments = self.arguments(inputs, n_arms)
        return Trace.of(self.function, arguments, latents, anchor=jnp.sum(inputs[TRIALS]))
