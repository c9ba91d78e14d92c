"""Refusing a model that is outside the contract, with the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from bayesbandit.errors import ModelError
from bayesbandit.model.source import ARM, CONTEXT, REWARD, TRIALS
from bayesbandit.model.structure import LOG_FACTORS, LOG_LIKELIHOOD, VALUE, ModelStructure
from bayesbandit.model.trace import BY_ARM, Trace, has_point_mass, is_discrete

ONLY_OBS = (
    "Use `reward` only as obs=reward and for its length. To model a logarithm use dist.LogNormal, "
    "and pass any scale as a prior setting."
)
NO_MEAN = 'Say what an arm is worth with numpyro.deterministic("value", ...).'


@contextmanager
def blaming_the_model() -> Iterator[None]:
    """Turn whatever a model raises into a `ModelError`."""
    try:
        yield
    except ModelError:
        raise
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise ModelError(
            "The model passes its data, a latent or a per-arm setting to plain Python or NumPy "
            f"({type(error).__name__}), so it cannot be compiled. Use jax.numpy: jnp.where for an "
            f"`if`, and jnp.asarray(table)[arm] for a look-up. {ONLY_OBS}"
        ) from error
    except Exception as error:
        raise ModelError(f"The model failed when run: {type(error).__name__}: {error}") from error


def check_sites(trace: Trace, reward: jax.Array) -> None:
    """Check the kinds and the shapes of the sites, on several rows."""
    observed = list(trace.observations)
    if len(observed) > 1:
        raise ModelError(
            f"The model has {len(observed)} observed sites ({', '.join(observed)}), and must have "
            "one. For a reward that is zero or else an amount, use a Hurdle distribution such as "
            "dist.HurdleLogNormal."
        )
    if not observed:
        raise ModelError("The model has no observed site. Give one sample site obs=reward.")
    if trace.observed["value"] is not reward:
        raise ModelError(
            f"The site {observed[0]!r} observes something other than `reward`. {ONLY_OBS}"
        )
    if not trace.priors:
        raise ModelError("The model has no latent site, so it cannot learn. Sample a parameter.")
    for name, site in trace.sites.items():
        if site["type"] == "param":
            raise ModelError(f"{name!r} is a numpyro.param. Give it a prior with numpyro.sample.")
        if name in trace.priors and is_discrete(site["fn"].support):
            raise ModelError(
                f"The latent {name!r} is discrete. Sum it out with a mixture distribution such as "
                "dist.MixtureSameFamily."
            )
        if name in trace.priors and has_point_mass(site["fn"]):
            raise ModelError(
                f"The prior of {name!r} has a point mass, which has no density to compare with the "
                "rest. Use a narrow spike such as dist.Normal(0, 0.001) in its place, or a plain "
                "number for a value that is known."
            )
    if len(trace.value_sites) > 1:
        raise ModelError(
            f"The model has {len(trace.value_sites)} value sites ({', '.join(trace.value_sites)}). "
            'Keep one deterministic site named "value", and rename the others.'
        )
    _check_row_shapes(trace, len(reward))


def _check_row_shapes(trace: Trace, rows: int) -> None:
    fn = trace.observed["fn"]
    if fn.event_shape or fn.batch_shape not in ((), (1,), (rows,)):
        raise ModelError(
            f"On {rows} rows the likelihood has batch shape {fn.batch_shape} and event shape "
            f"{fn.event_shape}. It must describe one number for each row, so do not call to_event "
            f"on it. {BY_ARM}"
        )
    try:
        shape = trace.value.shape
    except NotImplementedError:
        raise ModelError(
            f"The likelihood has no mean, so the value is undefined. {NO_MEAN}"
        ) from None
    if shape not in ((), (1,), (rows,)):
        raise ModelError(
            f"On {rows} rows the value has shape {shape}. It must be a scalar or have one entry "
            "for each row: index per-arm values with [arm]."
        )


def check_dependence(structure: ModelStructure) -> None:
    """Check what the densities and the value may depend on."""
    priors, uses = (*structure.outputs("log_prior"), LOG_FACTORS), structure.graph.uses
    if REWARD in uses(*priors, LOG_LIKELIHOOD, VALUE):
        raise ModelError(f"The model computes with `reward`. {ONLY_OBS}")
    if data := {ARM, CONTEXT, TRIALS} & uses(*priors):
        raise ModelError(
            f"A prior or factor depends on `{min(data)[1]}`, which changes from row to row. Pass "
            "what it needs as a prior setting, and use the rows in the likelihood only."
        )
