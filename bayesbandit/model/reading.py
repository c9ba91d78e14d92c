"""Tracing a model: from a NumPyro function to its structure and its constants."""

import dataclasses
from typing import NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to

from bayesbandit.model import contract
from bayesbandit.model.outputs import Facts, Outputs, prior_outputs, row_outputs
from bayesbandit.model.source import ARM, CONTEXT, KEY, OUTCOME, REWARD, TRIALS, Source, model_keys
from bayesbandit.model.structure import LOG_LIKELIHOOD, VALUE, ModelStructure, Site, interned
from bayesbandit.model.trace import Message, Trace, has_sampler, log_prob
from bayesbandit.tracing.graph import Graph, Key, record, without_constants
from bayesbandit.tracing.separability import Coupling, arm_axes, marks_of
from bayesbandit.tracing.symbols import without_guesses

Shapes: TypeAlias = dict[str, tuple[int, ...]]
BY_ROW: frozenset[Key] = frozenset({ARM, CONTEXT, TRIALS, REWARD, OUTCOME})


class Outline(NamedTuple):
    """The shapes of the latent sites, in both spaces, and of all other sites."""

    latents: Shapes
    unconstrained: Shapes
    deterministics: Shapes

    @classmethod
    def of(cls, trace: Trace) -> "Outline":
        latents = {name: jnp.shape(site["value"]) for name, site in trace.priors.items()}
        transforms = {name: biject_to(site["fn"].support) for name, site in trace.priors.items()}
        inverse = {name: transforms[name].inverse_shape(shape) for name, shape in latents.items()}
        return cls(latents, inverse, {name: x.shape for name, x in trace.deterministics.items()})

    @property
    def shapes(self) -> Shapes:
        return self.latents | self.deterministics


class Proof(NamedTuple):
    """What is proved for any number of arms, and the shapes with a symbol for that number."""

    separable: bool
    rows_keep_apart: bool
    outline: Outline | None = None


def outline_of(source: Source, rows: int, n_arms: int) -> Outline:
    """Run a model for its shapes alone, and refuse sites that are outside the contract."""
    shapes, found = source.shapes(rows, n_arms), []

    def run(*arrays: jax.Array) -> None:
        inputs = dict(zip(shapes, arrays, strict=True))
        trace = source.run(inputs, n_arms)
        contract.check_sites(trace, inputs[REWARD])
        found.append(Outline.of(trace))

    jax.eval_shape(run, *shapes.values())
    return found[0]


def read(source: Source) -> tuple[ModelStructure, np.ndarray]:
    """Return a model's structure and the vector of its constants. Call it `on_host`."""
    # A size that differs from the number of arms shows which axis is which.
    rows = 5 if source.n_arms != 5 else 7
    outline = outline_of(source, rows, source.n_arms)
    proof = _prove(source) if source.takes_arm else Proof(True, True)
    separable = proof.separable and not (source.takes_arm and source.whole)
    sites = _sites(source, outline, proof.outline if separable else None, rows)
    stacked = source.stacked if source.takes_arm and separable else ()
    by_arm = BY_ROW | {("setting", name) for name in stacked}
    graph, facts = _record_one_row(source, outline, sites, by_arm, separable)
    graph, constants = without_constants(graph)
    reported = _reported(graph, outline, sites, by_arm)
    structure = ModelStructure(
        graph,
        {name: sites[name] for name in (*outline.latents, *reported)},
        *facts,
        separable=separable,
        resizable=(separable and source.takes_arm)
        or not ("n_arms" in source.takes or (source.stacked and source.takes_arm)),
        rows_keep_apart=proof.rows_keep_apart,
        takes=tuple(sorted(source.takes)),
    )
    contract.check_dependence(structure)
    vector = np.concatenate([np.zeros(0), *(x.ravel() for x in constants.values())])
    return interned(structure), vector


def _record_one_row(
    source: Source,
    outline: Outline,
    sites: dict[str, Site],
    by_arm: frozenset[Key],
    separable: bool,
) -> tuple[Graph, Facts]:
    """Trace a model on one row, and on one arm if it is `separable`.

    The graph has no axis for either, so the inputs in `by_arm` lack their first one.
    """

    def of_one_arm(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(size for axis, size in enumerate(shape) if axis != sites[name].arm_axis)

    n_arms = 1 if separable else source.n_arms
    free = {name: of_one_arm(name, shape) for name, shape in outline.unconstrained.items()}
    shapes = source.shapes(1, n_arms) | {KEY: jax.ShapeDtypeStruct((2,), np.uint32)}
    shapes |= {k: jax.ShapeDtypeStruct(shapes[k].shape[1:], shapes[k].dtype) for k in by_arm}
    shapes |= {("latent", k): jax.ShapeDtypeStruct(sites[k].shape, float) for k in outline.latents}
    shapes |= {("free", k): jax.ShapeDtypeStruct(shape, float) for k, shape in free.items()}
    facts: list[Facts] = []

    def on_one_row(given: dict[Key, jax.Array]) -> Outputs:
        inputs = {key: x[None] if key in by_arm else x for key, x in given.items()}
        if separable:
            inputs[ARM] = jnp.zeros(1, int)
        for key in model_keys(given):
            if key[0] in ("latent", "free") and (axis := sites[key[1]].arm_axis) is not None:
                inputs[key] = jnp.expand_dims(given[key], axis)
        latents = {name: inputs["latent", name] for name in outline.latents}
        trace = source.run(inputs, n_arms, latents)
        facts.append(Facts.of(trace, free))
        outputs = row_outputs(trace, inputs) | prior_outputs(trace, inputs)
        for name, x in trace.deterministics.items():
            if name in sites and of_one_arm(name, x.shape) == sites[name].shape:
                outputs["deterministic", name] = x.reshape(sites[name].shape)
        for name in outline.latents:
            for output, like in (("constrain", "latent"), ("unconstrain", "free")):
                outputs[output, name] = outputs[output, name].reshape(given[like, name].shape)
        return outputs

    return record(on_one_row, shapes), facts[0]


def _reported(
    graph: Graph, outline: Outline, sites: dict[str, Site], by_arm: frozenset[Key]
) -> list[str]:
    """Return the deterministic sites that depend on no row, and on no arm if they are shared."""
    own = by_arm | {("latent", name) for name in outline.latents if sites[name].own}
    uses = {k[1]: graph.uses(k) for k in model_keys(graph.outputs) if k[0] == "deterministic"}
    return [name for name in uses if not uses[name] & (BY_ROW if sites[name].own else own)]


def _prove(source: Source) -> Proof:
    """Find whether a joint model's arms, or at least its rows, are separable."""
    n_arms = cast(int, jax.export.symbolic_shape("n_arms")[0])  # a symbol that acts as a size
    found: list[tuple[Trace, Outline]] = []

    def run(inputs: dict[Key, jax.Array]) -> Outputs:
        with without_guesses():
            trace = source.run(inputs, n_arms)
        found.append((trace, Outline.of(trace)))
        outputs: Outputs = {
            VALUE: trace.value,
            LOG_LIKELIHOOD: trace.log_likelihood(inputs[OUTCOME]),
        }
        outputs |= {("deterministic", name): x for name, x in trace.deterministics.items()}
        for name, site in (trace.priors | trace.factors).items():
            outputs["log_prior", name] = log_prob(site, site["value"]).sum()
        for name, site in trace.priors.items():
            outputs["unconstrain", name] = biject_to(site["fn"].support).inv(site["value"])
        return outputs

    try:
        graph = record(run, source.shapes(1, n_arms), symbolic=True)
        marks = marks_of(graph, n_arms, ARM)
        trace, outline = found[0]
    except Exception:  # the function may need the number of arms in Python, in any way at all
        return Proof(False, False)
    sums = {key[1]: marks.pop(key) for key in model_keys(list(marks)) if key[0] == "log_prior"}
    own = {name for name, shape in outline.latents.items() if arm_axes(shape)}
    apart = all(mark.as_number == Coupling.NONE for mark in marks.values())
    apart &= all(mark.coupling == Coupling.NONE for mark in sums.values())
    apart &= all(mark.role in (None, "sum") for mark in sums.values())
    apart &= ARM not in graph.uses(*(("log_prior", name) for name in sums))
    summed = {name for name, mark in sums.items() if mark.role == "sum"}
    if own == trace.priors.keys():
        apart &= own <= summed
    else:
        # An arm without data leaves the shared latents alone only if its own have a proper prior.
        proper = (_is_proper(trace.priors[name]) for name in own)
        apart &= own == summed and all(proper)
    return Proof(apart, marks[LOG_LIKELIHOOD].as_number < Coupling.MIXED, outline)


def _is_proper(site: Message) -> bool:
    return site["scale"] is None and has_sampler(site["fn"])


def _sites(
    source: Source, outline: Outline, symbolic: Outline | None, rows: int
) -> dict[str, Site]:
    """Describe each site, given its shape with a symbol for the number of separable arms."""
    shapes, meanings = outline.shapes, dict[tuple[str, int], str]()
    if (width := source.n_features) is not None:
        wider = dataclasses.replace(source, n_features=width + 1)
        meanings |= dict.fromkeys(_growing_axes(shapes, width, wider, rows), "feature")
    if source.takes_arm and symbolic is None:
        longer = dataclasses.replace(source, n_arms=source.n_arms + 1)
        meanings |= dict.fromkeys(_growing_axes(shapes, source.n_arms, longer, rows), "arm")
    sites = {}
    for name, shape in shapes.items():
        with_symbol = () if symbolic is None else symbolic.shapes[name]
        arm_axis = next(iter(arm_axes(with_symbol)), None)
        kept = [axis for axis in range(len(shape)) if axis != arm_axis]
        own = arm_axis is not None or not source.takes_arm
        axes = tuple(meanings.get((name, axis)) for axis in kept)
        sites[name] = Site(tuple(shape[axis] for axis in kept), own, arm_axis, axes)
    return sites


def _growing_axes(shapes: Shapes, size: int, larger: Source, rows: int) -> list[tuple[str, int]]:
    """Return the (site, axis) of length `size` that are one longer in a `larger` model."""
    axes = [(name, i) for name, shape in shapes.items() for i, n in enumerate(shape) if n == size]
    if not axes:
        return []
    try:
        grown = outline_of(larger, rows, larger.n_arms).shapes
    except Exception:  # the function may fail in any way at a size that it does not expect
        return []
    return [(name, i) for name, i in axes if grown.get(name, ())[i : i + 1] == (size + 1,)]
