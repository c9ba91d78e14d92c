"""What a model computes and what is proved of it, without any of its numbers."""

import math
import threading
import weakref
from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import NamedTuple, TypeAlias

import jax
import numpy as np

from bayesbandit.model.source import ARM, CONTEXT, ModelKey, model_keys
from bayesbandit.model.trace import BERNOULLI
from bayesbandit.numerics.compiling import Owner, on_host
from bayesbandit.numerics.records import cached
from bayesbandit.tracing.forms import Form, forms_of
from bayesbandit.tracing.graph import Graph, Key, Links, record
from bayesbandit.tracing.indices import index_sources, out_of_range
from bayesbandit.tracing.running import Runner

LOG_LIKELIHOOD, LOG_FACTORS, VALUE = ("log_likelihood",), ("log_factors",), ("value",)
MEAN = ("mean",)  # the likelihood's, where it has one and the value is a site
BOUNDS = tuple(("bound", end) for end in ("lower", "upper", "has lower", "has upper"))
"""With ("likelihood", parameter), ("prior", site, parameter) and others, the outputs of a graph."""

# A sweep over priors drops each bandit before it builds the next, and should still compile once.
KEPT_UNUSED = 8

Derivation: TypeAlias = Callable[["ModelStructure", dict[Key, jax.Array]], Mapping[Key, jax.Array]]
"""A hashable function that computes further outputs from a graph's inputs, such as a gradient."""


class Layout(Enum):
    """How a model's latents belong to its arms."""

    INDEPENDENT = "independent"
    """Each arm has its own, and shares none."""
    SHARED = "shared"
    """All are shared. This also serves a model whose arms are coupled in any other way."""
    HIERARCHICAL = "hierarchical"
    """Some are shared, and given those, each arm's own are independent."""


class Site(NamedTuple):
    """A latent or deterministic site.

    Attributes
    ----------
    own
        Whether each arm has a part of its own, of which `shape` is the shape.
    arm_axis
        Where the function itself puts the axis of the arms, if it has one.
    axes
        For each axis of `shape`: "arm" or "feature" if it grows with those, or else None.
    """

    shape: tuple[int, ...]
    own: bool
    arm_axis: int | None
    axes: tuple[str | None, ...]


class Sampler(NamedTuple):
    """Rebuilds a site's distribution from some outputs, which are its `leaves` in their order."""

    tree: jax.tree_util.PyTreeDef
    leaves: tuple[ModelKey, ...]
    sample_shape: tuple[int, ...]

    def __repr__(self) -> str:
        return f"Sampler({self.tree.num_leaves}, {self.sample_shape})"


class Prior(NamedTuple):
    """The distribution of a latent site.

    Attributes
    ----------
    kind
        Its class, without the wrappers of plates.
    unconstrained_shape
        As `Site.shape`, in unconstrained space.
    positive, real
        Whether its support lies above 0, and whether it is all real numbers.
    sampler
        None unless it is known to draw from its density.
    """

    kind: type
    unconstrained_shape: tuple[int, ...]
    positive: bool
    real: bool
    scaled: bool
    sampler: Sampler | None


class Likelihood(NamedTuple):
    """The distribution of the site with obs=reward. `base` is the class that a hurdle wraps."""

    site: str
    kind: type
    base: type | None
    integer: bool
    scaled: bool
    sampler: Sampler | None


@dataclass(eq=False)
class ModelStructure(Owner):
    """A model on one row. Models of one structure share this object, and all code compiled for it.

    Attributes
    ----------
    graph
        If the arms are `separable` it describes one arm, whatever their number.
    separable
        Whether the arms are proved to be treated one by one and all alike, so that those with the
        same settings are exchangeable.
    resizable
        Whether the graph serves any number of arms.
    rows_keep_apart
        Whether a row's likelihood is proved not to depend on other arms, or on their number.
    takes
        The data arguments that the function asks for.
    """

    graph: Graph = field(repr=False)
    sites: dict[str, Site]
    priors: dict[str, Prior]
    likelihood: Likelihood
    factors: tuple[str, ...]
    value_site: str | None
    separable: bool
    resizable: bool
    rows_keep_apart: bool
    takes: tuple[str, ...]

    def __post_init__(self) -> None:
        super().__init__()
        self._runners: dict[Hashable, Runner] = {}
        self._forms: dict[frozenset[Key], dict[Key, Form]] = {}
        self._outputs: dict[ModelKey, tuple[ModelKey, ...]] = {}

    @cached
    def identity(self) -> str:
        """Equal for equal structures, in any process with the same versions."""
        return f"{self.graph.digest} {self!r}"

    @cached
    def layout(self) -> Layout:
        own = {self.sites[name].own for name in self.priors}
        if len(own) == 2:
            return Layout.HIERARCHICAL
        return Layout.INDEPENDENT if True in own else Layout.SHARED

    @property
    def counts_successes(self) -> bool:
        """Whether a row with `trials` stands for that many Bernoulli rows."""
        return self.likelihood.kind in BERNOULLI and "trials" not in self.takes

    @cached
    def constants(self) -> dict[Key, tuple[slice, tuple[int, ...]]]:
        """Where each constant lies in a model's vector of them, and its shape."""
        inputs = self.graph.inputs
        shapes = {k: inputs[k].shape for k in model_keys(inputs) if k[0] == "constant"}
        ends = np.cumsum([0, *map(math.prod, shapes.values())]).tolist()
        return {k: (slice(ends[i], ends[i + 1]), shapes[k]) for i, k in enumerate(shapes)}

    def outputs(self, *prefix: str) -> tuple[ModelKey, ...]:
        """Return the outputs whose names start so."""
        if prefix not in self._outputs:
            names = model_keys(self.graph.outputs)
            self._outputs[prefix] = tuple(k for k in names if k[: len(prefix)] == prefix)
        return self._outputs[prefix]

    @cached
    def fixed_checks(self) -> tuple[ModelKey, ...]:
        """The outputs ("valid", site, parameter) that follow from the settings alone."""
        forms = self.forms()
        checks = (k for k in self.outputs("valid") if CONTEXT not in forms[k].uses)
        return tuple(k for k in checks if not latents_of(forms[k]))

    def runner(self, outputs: tuple[Key, ...] | Derivation, links: Links = ()) -> Runner:
        """Return some outputs, or all those of a derivation, as a function."""
        if (found := self._runners.get((outputs, links))) is None:
            if isinstance(outputs, tuple) and not callable(outputs):
                found = Runner(self.graph, outputs, links)
            else:
                graph = self._derive(outputs)
                found = Runner(graph, tuple(graph.outputs))
            self._runners[outputs, links] = found
        return found

    def _derive(self, derivation: Derivation) -> Graph:
        inputs = {k: jax.ShapeDtypeStruct(v.shape, v.dtype) for k, v in self.graph.inputs.items()}
        with on_host():
            return record(lambda arrays: derivation(self, arrays), inputs)

    def forms(self, variables: Collection[Key] | None = None) -> dict[Key, Form]:
        """Classify each output as a function of some inputs: by default, of the latents."""
        key = frozenset(variables or ())
        if key not in self._forms:
            signed = [("latent", name) for name, prior in self.priors.items() if not prior.positive]
            latents = [("latent", name) for name in self.priors]
            self._forms[key] = forms_of(self.graph, key or latents, [CONTEXT, *signed])
        return self._forms[key]

    @cached
    def index_sources(self) -> set[Key] | None:
        """The inputs that may enter an index, or None if the model uses none."""
        return index_sources(self.graph, self._checked)

    @property
    def _checked(self) -> tuple[Key, ...]:
        return (VALUE, LOG_LIKELIHOOD, *self.outputs("log_prior"), LOG_FACTORS)

    @cached
    def indexes_by_context(self) -> bool:
        return CONTEXT in (self.index_sources or ())

    @cached
    def sees_index(self) -> bool:
        """Whether the graph is given the arm's index, so that no two arms are known to be alike."""
        return any(ARM in form.uses for form in self.forms().values())


def index_fault(structure: ModelStructure, inputs: dict[Key, jax.Array]) -> dict[Key, jax.Array]:
    """Derive whether the model takes an index that is out of range."""
    return {("fault",): out_of_range(structure.graph, structure._checked, inputs, CONTEXT)}


def latents_of(form: Form) -> set[str]:
    """Return the latent sites that a form may depend on."""
    return {use[1] for use in model_keys(form.uses) if use[0] == "latent"}


_alive: "weakref.WeakValueDictionary[str, ModelStructure]" = weakref.WeakValueDictionary()
_recent: deque[ModelStructure] = deque(maxlen=KEPT_UNUSED)
_lock = threading.Lock()


def known(identity: str) -> ModelStructure | None:
    """Return the structure of this identity, if this process has it."""
    return _alive.get(identity)


def interned(structure: ModelStructure) -> ModelStructure:
    """Return the one object that stands for a structure. One with unseen code stands alone."""
    if structure.graph.is_opaque:
        return structure
    with _lock:
        structure = _alive.setdefault(structure.identity, structure)
        if structure in _recent:
            _recent.remove(structure)
        _recent.append(structure)
    return structure
