"""A user's NumPyro function with its settings, ready to run inside compiled code."""

import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro import handlers
from numpyro.distributions import biject_to

from bayesbandit.errors import ModelError
from bayesbandit.model.captured import capture
from bayesbandit.model.latents import fill
from bayesbandit.model.settings import sort_arguments
from bayesbandit.model.trace import Trace, parameters
from bayesbandit.numerics.arrays import Array, Record, static, to_jax
from bayesbandit.numerics.host import digest, float64_on_cpu, over_lanes

# NumPyro keeps its handlers and its validation switch in globals.
TRACING = threading.RLock()


@dataclass(frozen=True, eq=False)
class Program:
    """The fixed part of a model. Programs that compute the same are equal, and share compiled code.

    Attributes
    ----------
    takes
        The data arguments that the function asks for.
    shared
        The settings that are the same for all arms.
    stacked
        The shape and type of each per-arm setting.
    """

    function: Callable[..., Any]
    takes: frozenset[str]
    shared: Mapping[str, Any]
    stacked: Mapping[str, jax.ShapeDtypeStruct]
    n_arms: int
    n_features: int | None

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each latent site, in one arm's copy or in the joint model."""
        latents = self._abstractly(lambda model: model.trace(None, 0).latents)
        return {name: latent.shape for name, latent in latents.items()}

    @cached_property
    def free_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each latent site in unconstrained space."""

        def unconstrain(model: Model) -> dict[str, Array]:
            priors = model.trace(None, 0).priors
            return {k: biject_to(v["fn"].support).inv(v["value"]) for k, v in priors.items()}

        return {name: free.shape for name, free in self._abstractly(unconstrain).items()}

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that the function computes, for this version of JAX."""
        kinds: list[Any] = []

        def everything(settings: Any, latents: Any, arm: Array, context: Any, numbers: Any) -> Any:
            model = Model(self, settings)
            trace = model.trace(latents, arm, context, numbers[0], unconstrained=True)
            sites = {k: site for k, site in trace.sites.items() if site["type"] == "sample"}
            kinds.extend(
                (name, type(site["fn"]), type(site["fn"].support)) for name, site in sites.items()
            )
            kinds.extend([type(trace.likelihood), *trace.deterministics])
            densities = trace.log_prior(), trace.log_likelihood(numbers[1:])
            return densities, trace.value, trace.deterministics, parameters(trace.likelihood)

        latents = {name: np.zeros(shape) for name, shape in self.free_shapes.items()}
        context = None if self.n_features is None else np.zeros(self.n_features)
        with float64_on_cpu():
            jitted = jax.jit(everything, keep_unused=True)
            lowered = jitted.lower(self.stacked, latents, np.int32(0), context, np.zeros(2))
        return f"{digest(lowered)} {kinds} {self.n_arms} {sorted(self.takes)}"

    def _abstractly(self, function: Callable[["Model"], Any]) -> Any:
        with float64_on_cpu():
            return jax.eval_shape(lambda settings: function(Model(self, settings)), self.stacked)

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __eq__(self, other: object) -> bool:
        return self is other or (
            isinstance(other, Program) and self.fingerprint == other.fingerprint
        )


class Model(Record):
    """A reward model for a number of arms. It is a pytree whose leaves are the per-arm settings."""

    program: Program = static()
    settings: dict[str, Array]

    @classmethod
    def bind(
        cls,
        function: Callable[..., Any],
        prior: Mapping[str, Any],
        by_arm: Sequence[Mapping[str, Any]],
        n_features: int | None,
    ) -> Self:
        """Give a function its shared settings and each arm's own."""
        takes, shared, settings = sort_arguments(function, prior, by_arm)
        if "context" in takes and n_features is None:
            raise ModelError("The model takes a context, so pass n_features, the context's width.")
        if "context" not in takes and n_features is not None:
            raise ModelError(
                f"n_features is {n_features}, but the model has no `context` argument."
            )
        stacked = {k: jax.ShapeDtypeStruct(v.shape, v.dtype) for k, v in settings.items()}
        program = Program(capture(function), takes, shared, stacked, len(by_arm), n_features)
        return cls(program, settings)

    @property
    def n_arms(self) -> int:
        return self.program.n_arms

    @property
    def joint(self) -> bool:
        """Whether the function describes all arms at once, rather than one."""
        return "arm" in self.program.takes

    @property
    def copies(self) -> int:
        """How many independent sets of latents there are."""
        return 1 if self.joint else self.n_arms

    def trace(
        self,
        latents: Any,
        arm: Array,
        context: Array | None = None,
        trials: Array = 1.0,
        *,
        unconstrained: bool = False,
    ) -> Trace:
        """Run the function on one row: a scalar `arm` and `trials`, and `context` (features,).

        In a per-arm model `latents` are those of this arm's copy. `Drawn` in their place draws
        them from the prior, and None stands for any valid latents or any context. Call it while
        JAX traces, and `vmap` it over rows.
        """
        row = None if context is None else context[None]
        return self.trace_rows(
            latents, jnp.reshape(arm, 1), row, trials, unconstrained=unconstrained
        )

    def trace_rows(
        self,
        latents: Any,
        arm: Array,
        context: Array | None = None,
        trials: Array = 1.0,
        *,
        unconstrained: bool = False,
        reward: Array | None = None,
    ) -> Trace:
        """Run the function on rows `arm` (rows,), all of one arm if the model is per-arm."""
        program = self.program
        reward = jnp.zeros(len(arm)) if reward is None else reward
        if context is None and program.n_features is not None:
            context = jnp.ones((len(arm), program.n_features))
        trials = jnp.broadcast_to(trials, arm.shape)
        data = {"reward": reward, "context": context, "trials": trials, "arm": arm}
        arguments = {
            k: v for k, v in (data | {"n_arms": self.n_arms}).items() if k in program.takes
        }
        for name, setting in to_jax(self.settings).items():
            arguments[name] = setting if self.joint else setting[arm[0]]
        # Concrete JAX arrays can be indexed by `arm` and passed to NumPy alike.
        with jax.ensure_compile_time_eval():
            for name, setting in program.shared.items():
                is_array = isinstance(setting, np.ndarray) and setting.dtype.kind in "biuf"
                arguments[name] = jnp.asarray(setting) if is_array else setting

        values = partial(fill, latents, unconstrained, itertools.count())
        with TRACING, numpyro.validation_enabled(False), handlers.block():
            filled = handlers.substitute(program.function, substitute_fn=values)
            trace = Trace(handlers.trace(filled).get_trace(**arguments), reward)
        for name, site in trace.priors.items() if unconstrained else ():
            transform = biject_to(site["fn"].support)
            trace.log_jacobian += transform.log_abs_det_jacobian(latents[name], site["value"]).sum()
        return trace

    def values(self, latents: Mapping[str, Array], context: Array | None) -> Array:
        """Return all arms' values (arms, n) at n sets of latents, for NumPy or JAX arrays.

        `latents` are shaped as `Posterior.latents` gives them, and `context` is (features, n).
        """
        return over_lanes(_values, self, (latents, context))


@jax.jit
def _values(model: Model, lanes: Any) -> Array:
    def value(arm: Array, latents: Any, context: Array | None) -> Array:
        return model.trace(latents, arm, context).value.reshape(()).astype(dtype)

    dtype = jax.tree.leaves(lanes)[0].dtype
    of_arms = jax.vmap(value, (0, None if model.joint else 0, None))
    return jax.vmap(of_arms, (None, -1, -1), -1)(jnp.arange(model.n_arms), *lanes)
