"""From a function and its settings to a checked `Model`."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.model import reading
from bayesbandit.model.captured import ModelFunction, capture
from bayesbandit.model.contract import NO_MEAN, blaming_the_model
from bayesbandit.model.model import Model
from bayesbandit.model.outputs import prior_densities
from bayesbandit.model.probe import POINTS, probe_latents, probe_points, probe_rows
from bayesbandit.model.rows import Rows
from bayesbandit.model.settings import Arguments, as_numbers, sort_arguments
from bayesbandit.model.source import (
    ARM,
    CONTEXT,
    OUTCOME,
    REWARD,
    TRIALS,
    SettingType,
    Source,
    model_keys,
)
from bayesbandit.model.structure import (
    LOG_FACTORS,
    LOG_LIKELIHOOD,
    VALUE,
)
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.compiling import on_host
from bayesbandit.tracing.graph import Key, record
from bayesbandit.tracing.running import Runner

FLOAT = np.dtype(float)
PROBED_ARMS = 7  # of a separable model: enough for an arm to have others on each side
# Sums taken in another order differ by far less, and coupled rows by far more.
RTOL, ATOL = 1e-6, 1e-9


def build(
    function: ModelFunction,
    prior: Mapping[str, object],
    by_arm: Sequence[Mapping[str, object]],
    n_features: int | None,
    whole: bool = False,
) -> Model:
    """Read a function with its shared settings and each arm's own, or raise a `ModelError`."""
    arguments = sort_arguments(function, prior, by_arm)
    if "context" in arguments.takes and n_features is None:
        raise ModelError("The model takes a context, so pass n_features, the context's width.")
    if "context" not in arguments.takes and n_features is not None:
        raise ModelError(f"n_features is {n_features}, but the model has no `context` argument.")
    stacked = {name: (x.shape[1:], x.dtype) for name, x in arguments.stacked.items()}
    plain = Source(
        function=capture(function),
        takes=arguments.takes,
        shared=arguments.shared,
        defaults=arguments.defaults,
        stacked=frozenset(stacked),
        inputs=stacked,
        n_arms=len(by_arm),
        n_features=n_features,
        whole=whole,
    )
    as_given = stacked | _numeric_types(arguments.shared)
    # As floats, settings cannot overflow, and 1 has the same structure as 1.5.
    floats = {k: (shape, FLOAT if t.kind in "iu" else t) for k, (shape, t) in as_given.items()}
    with on_host(), blaming_the_model():
        # The function may need a setting in Python, and then fail in any way at all.
        with suppress(Exception):
            return _checked(dataclasses.replace(plain, inputs=floats), plain, arguments)
        with suppress(Exception):
            inputs = _traceable(plain, floats, as_given)
            return _checked(dataclasses.replace(plain, inputs=inputs), plain, arguments)
        return _checked(plain, plain, arguments)


def _numeric_types(settings: Mapping[str, object]) -> dict[str, SettingType]:
    """Return the types of the settings that could be traced."""
    numbers = {k: as_numbers(x) for k, x in settings.items() if not isinstance(x, bool | tuple)}
    return {k: (x.shape, x.dtype) for k, x in numbers.items() if x is not None}


def _traceable(plain: Source, *choices: Mapping[str, SettingType]) -> dict[str, SettingType]:
    """Give each setting the first of some types with which the function runs, if there is one."""
    inputs = dict(plain.inputs)
    for name in choices[0]:
        for kind in dict.fromkeys(choice[name] for choice in choices):
            source = dataclasses.replace(plain, inputs=inputs | {name: kind})
            with suppress(Exception):
                reading.outline_of(source, 1, plain.n_arms)
                inputs[name] = kind
                break
    return inputs


def _checked(source: Source, plain: Source, arguments: Arguments) -> Model:
    structure, constants = reading.read(source)
    given = arguments.shared | arguments.stacked
    numbers: dict[str, Array] = {name: np.array(given[name], float) for name in source.inputs}
    own = {name: numbers.pop(name) for name in arguments.stacked if structure.separable}
    model = Model(structure, source, constants, numbers, own, np.arange(source.n_arms))
    distinct = model.select(np.unique(model.exchangeable_arms))
    check_settings(distinct)
    _check_prior_density(distinct)
    _check_rows(model, plain, arguments)
    return model


def check_settings(model: Model) -> None:
    """Raise unless every arm's settings give it valid parameters, indices and a value."""
    structure, checks = model.structure, model.structure.fixed_checks
    if structure.index_sources is not None and model.index_faults(_first_codes(model)).any():
        sources = model_keys(structure.index_sources)
        if names := sorted(key[1] for key in sources if key[0] == "setting"):
            raise ModelError(
                f"An index is out of range, and may come from the setting {' or '.join(names)}. "
                "Codes count from 0."
            )
        raise ModelError(
            f"An index is out of range with {model.index.max() + 1} arms. Size arrays by `n_arms` "
            "and the context's width, or use a per-arm setting."
        )
    value, *valid = model.evaluate((VALUE, *checks), unconstrained=probe_points(structure))
    for (_, site, parameter), holds in zip(checks, valid, strict=True):
        if not holds.all():
            raise ModelError(
                f"The {parameter} of the site {site!r} is outside the range that its distribution "
                "allows. Check the prior settings."
            )
    if not np.isfinite(value).any(-1).all():
        raise ModelError(f"The value is undefined: it is not a finite number. {NO_MEAN}")


def _first_codes(model: Model) -> np.ndarray | None:
    """Return a context of ones, or of zeros if only those suit a model that indexes by it."""
    if not model.structure.indexes_by_context:
        return None
    ones = np.ones((model.n_features or 0, 1))
    return 0 * ones if model.index_faults(ones).any() else ones


def _check_prior_density(model: Model) -> None:
    outputs = (*model.structure.outputs("log_prior"), LOG_FACTORS)
    density = sum(model.evaluate(outputs, unconstrained=probe_points(model.structure)))
    if not np.less(density, np.inf).any(-1).all():
        raise ModelError("The prior's density is not a number. Check the prior settings.")


def _check_rows(model: Model, plain: Source, arguments: Arguments) -> None:
    """Run the function as the user would, on several rows and arms, to refute the graph of one."""
    if model.structure.separable:
        model = model.select(slice(PROBED_ARMS if plain.takes_arm else 1))
    n_arms, latents = model.n_arms, probe_latents(model)
    rows = probe_rows(model, latents, extra=POINTS)
    given = model.spelled(latents) if plain.takes_arm else {k: x[0] for k, x in latents.items()}
    arrays: dict[Key, np.ndarray] = {
        ("latent", name): np.asarray(x)[..., None, :] for name, x in given.items()
    }
    arrays |= {name: x[..., None, None] for name, x in _row_inputs(rows).items()}
    for name, by_arm in arguments.stacked.items():
        own = by_arm[:n_arms] if plain.takes_arm else by_arm[0]
        arrays["setting", name] = np.asarray(own)[..., None, None]

    def together(inputs: dict[Key, jax.Array]) -> dict[Key, jax.Array]:
        trace = plain.run(inputs, n_arms, {name: inputs["latent", name] for name in given})
        return {
            **prior_densities(trace),
            LOG_LIKELIHOOD: trace.log_likelihood(inputs[OUTCOME]),
            VALUE: jnp.broadcast_to(trace.value, rows.arm.shape),
        }

    shapes = {k: jax.ShapeDtypeStruct(x.shape[:-2], x.dtype) for k, x in arrays.items()}
    graph = record(together, shapes)
    runner = Runner(graph, tuple(graph.outputs))
    *priors, likelihood, value = runner.on_numpy([arrays[name] for name in runner.inputs])
    for as_written, read in zip(priors, model.log_priors(latents), strict=True):
        if not np.allclose(as_written, read, RTOL, ATOL, equal_nan=True):
            raise ModelError(
                "The prior depends on the rows, or on the type of `n_arms`. Compute it from the "
                "settings alone."
            )
    by_row = model.at_rows((LOG_LIKELIHOOD, VALUE), latents, rows)
    for whole, alone in zip((likelihood, value), by_row, strict=True):
        if not np.allclose(whole[:, 0], alone, RTOL, ATOL, equal_nan=True):
            raise ModelError(
                "A row's density or value depends on the other rows, or on how many there are. "
                "Rows must be independent given the latents: standardise the context beforehand."
            )


def _row_inputs(rows: Rows) -> dict[Key, np.ndarray]:
    """Return rows as a function takes them, with the rows on the first axis."""
    context = np.zeros((len(rows.arm), 0)) if rows.context is None else rows.context.T
    data = {ARM: rows.arm, CONTEXT: context, TRIALS: rows.trials}
    data |= {REWARD: rows.reward, OUTCOME: rows.reward}
    return {name: np.asarray(x) for name, x in data.items()}
