"""The parameters of a model's distributions on one row: their proved forms, and their numbers."""

from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.model.model import Model
from bayesbandit.model.structure import Form, Structure
from bayesbandit.model.support import bounds
from bayesbandit.model.trace import Trace, parameters, unwrap
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import compiled, float64_on_cpu

ROW = frozenset({"arm", "context", "trials", "reward"})


class Latent(NamedTuple):
    """Names a latent site among the inputs, where data goes by plain strings."""

    name: str


class Parts(NamedTuple):
    """What is read off a trace: arrays, or the `Form` of each."""

    priors: dict[str, dict[str, Any]]
    likelihood: dict[str, Any]
    value: Any


class Outline:
    """A model traced on one row.

    Attributes
    ----------
    priors, likelihood
        The classes of the distributions.
    altered
        The names of the factors and of the scaled sites.
    forms
        The `Parts` as functions of the latents.
    log_prior, log_likelihood, bounds
        The forms of the two densities, and of the lowest and highest reward.
    """

    priors: dict[str, type]
    likelihood: type
    altered: list[str]
    has_value_site: bool

    def __init__(self, model: Model) -> None:
        self.model, program = model, model.program
        self.shapes = program.shapes
        inputs: dict[Any, Array] = {Latent(k): np.zeros(shape) for k, shape in self.shapes.items()}
        latents = list(inputs)
        inputs |= {"arm": np.zeros(1, int), "trials": np.zeros(1), "reward": np.zeros(1)}
        inputs |= {"context": np.zeros((1, program.n_features or 0))}
        inputs |= {("setting", name): setting for name, setting in model.settings.items()}
        with float64_on_cpu():
            self._structure = Structure(self._read, inputs)
        forms = self._structure.forms(latents, self._signed)
        self.forms, self.log_prior, self.log_likelihood, self.bounds = forms
        self.indexes_by_context = "context" in self._structure.indexed_by

    def _read(self, inputs: Mapping[Any, Array]) -> tuple[Any, ...]:
        model = self.model.replace(settings={k: inputs["setting", k] for k in self.model.settings})
        latents = {name: inputs[Latent(name)] for name in self.shapes}
        data = inputs["arm"], inputs["context"], inputs["trials"]
        trace = model.trace_rows(latents, *data, reward=inputs["reward"])
        self.priors = {name: type(unwrap(site["fn"])) for name, site in trace.priors.items()}
        self.likelihood, self.has_value_site = (
            type(trace.likelihood),
            "value" in trace.deterministics,
        )
        self._signed = [Latent(k) for k, v in trace.priors.items() if not _is_positive(v["fn"])]
        samples = trace.priors | trace.observations
        scaled = [name for name, site in samples.items() if site["scale"] is not None]
        self.altered = [*trace.factors, *scaled]
        densities = trace.log_prior(), trace.log_likelihood(jnp.ones(1))
        return _parts(trace), *densities, bounds(trace.likelihood.support)

    def forms_in(self, variables: Collection[str]) -> Parts:
        """Return the forms of the parts as functions of some data arguments."""
        return self._structure.forms(variables, {"context"})[0]

    def bounds_in(self, variables: Collection[str]) -> tuple[Form, Form]:
        """Return the forms of the lowest and highest reward as functions of some data arguments."""
        return self._structure.forms(variables)[-1]

    def at(self, latents: Mapping[str, Array] | None = None) -> Parts:
        """Evaluate the parts at one trial, with every latent that is not given at 1.

        Priors get a first axis of copies; the likelihood and the value get one of arms.
        """
        point = {name: np.ones(shape) for name, shape in self.shapes.items()}
        for name, value in (latents or {}).items():
            point[name] = point[name] * np.reshape(
                value, self.shapes[name] if np.ndim(value) else ()
            )
        return self._evaluate(self.model.settings, point)

    @cached_property
    def _evaluate(self) -> Callable[..., Parts]:
        def evaluate(settings: Any, latents: Any) -> Parts:
            model = self.model.replace(settings=settings)
            by_arm = jax.vmap(lambda arm: _parts(model.trace(latents, arm)))
            priors = by_arm(jnp.arange(model.copies)).priors
            return by_arm(jnp.arange(model.n_arms))._replace(priors=priors)

        point = {name: np.zeros(shape) for name, shape in self.shapes.items()}
        return compiled(evaluate, self.model.settings, point)


def latents_of(form: Form) -> set[str]:
    """Return the latent sites that a form may depend on."""
    return {use.name for use in form.uses if isinstance(use, Latent)}


def _is_positive(prior: Any) -> bool:
    lowest = getattr(unwrap(prior).support, "lower_bound", None)
    return isinstance(lowest, int | float) and lowest >= 0


def _parts(trace: Trace) -> Parts:
    priors = {name: parameters(site["fn"]) for name, site in trace.priors.items()}
    return Parts(priors, parameters(trace.likelihood), trace.value.reshape(()))
