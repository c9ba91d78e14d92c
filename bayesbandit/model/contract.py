"""Refusing a model that is outside the contract, with the cause and the remedy."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.model.model import Model
from bayesbandit.model.outline import ROW, Latent, Outline, latents_of
from bayesbandit.model.probe import Probe, probe
from bayesbandit.model.rows import Rows
from bayesbandit.model.support import Support
from bayesbandit.model.trace import Trace, is_discrete
from bayesbandit.numerics.host import float64_on_cpu

# Sums taken in another order differ by far less, and coupled rows by far more.
SAME = {"rtol": 1e-6, "atol": 1e-9, "equal_nan": True}
ONLY_OBS = (
    "Use `reward` only as obs=reward and for its length. To model a logarithm use dist.LogNormal, "
    "and pass any scale as a prior setting."
)
NO_MEAN = 'Say what an arm is worth with numpyro.deterministic("value", ...).'


@dataclass(frozen=True)
class Checked:
    """A model inside the contract, with all that was learned of it on the way.

    Attributes
    ----------
    observed
        The name of the site with obs=reward.
    rows, probe
        Made-up rows, and the model's densities on them.
    """

    model: Model
    observed: str
    outline: Outline
    support: Support
    rows: Rows
    probe: Probe


def check(model: Model) -> Checked:
    """Return what is known of a model, or raise a `ModelError`."""
    try:
        observed, integer = _check_sites(model)
        outline = Outline(model)
        _check_dependence(outline)
        rows, found = probe(model)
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
    _check_numbers(outline, observed, found)
    return Checked(model, observed, outline, _support(outline, found, integer), rows, found)


def _check_sites(model: Model) -> tuple[str, bool]:
    """Check names and shapes; return the observed site's name and whether rewards are integers."""
    shapes, facts = [], []

    def run(settings: Any, arm: Any) -> None:
        trace = model.replace(settings=settings).trace_rows(None, arm)
        _check_kinds(trace)
        shapes.append({name: jnp.shape(value) for name, value in trace.latents.items()})
        for name in shapes[-1]:
            if shapes[-1][name] != shapes[0].get(name):
                raise ModelError(
                    f"The model has a latent {name!r} for each row. Integrate it out, for instance "
                    "with dist.NegativeBinomial2 or dist.StudentT, or move it out of the plate."
                )
        _check_row_shapes(trace, len(arm))
        facts.append((trace.observed["name"], is_discrete(trace.likelihood.support)))

    # Sizes that differ from each other and from the number of arms show which axis is which.
    with float64_on_cpu():
        for rows in [n for n in (5, 7, 11) if n != model.n_arms][:2]:
            jax.eval_shape(run, model.settings, np.zeros(rows, int))
    return facts[0]


def _check_kinds(trace: Trace) -> None:
    observed = list(trace.observations)
    if len(observed) > 1:
        raise ModelError(
            f"The model has {len(observed)} observed sites ({', '.join(observed)}), and must have "
            "one. For a reward that is zero or else an amount, use a Hurdle distribution such as "
            "dist.HurdleLogNormal."
        )
    if not observed:
        raise ModelError("The model has no observed site. Give one sample site obs=reward.")
    if trace.observed["value"] is not trace.reward:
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


def _check_row_shapes(trace: Trace, rows: int) -> None:
    fn = trace.observed["fn"]
    if fn.event_shape or fn.batch_shape not in ((), (1,), (rows,)):
        raise ModelError(
            f"On {rows} rows the likelihood has batch shape {fn.batch_shape} and event shape "
            f"{fn.event_shape}. It must describe one number for each row: index per-arm latents "
            "with [arm], and do not call to_event on it."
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


def _check_dependence(outline: Outline) -> None:
    used = outline.log_prior.uses | outline.log_likelihood.uses | outline.forms.value.uses
    if "reward" in used:
        raise ModelError(f"The model computes with `reward`. {ONLY_OBS}")
    # A per-arm model's own settings are looked up by arm, which it cannot see itself.
    data = outline.log_prior.uses & ROW & outline.model.program.takes
    if data:
        raise ModelError(
            f"A prior or factor depends on `{min(data)}`, which changes from row to row. Pass what "
            "it needs as a prior setting, and use the rows in the likelihood only."
        )


def _check_numbers(outline: Outline, observed: str, found: Probe) -> None:
    if message := found.in_range.get():
        raise ModelError(
            f"An index is out of range with {outline.model.n_arms} arms ({message.strip()}) Size "
            "arrays by `n_arms` and the context's width, or use a per-arm setting."
        )
    forms = outline.forms.priors | {observed: outline.forms.likelihood}
    for (site, parameter), valid in found.valid.items():
        form = forms[site][parameter]
        if not (valid.all() or latents_of(form) or "context" in form.uses):
            raise ModelError(
                f"The {parameter} of the site {site!r} is outside the range that its distribution "
                "allows. Check the prior settings."
            )
    if not (found.together.log_prior < np.inf).any(0).all():
        raise ModelError("The prior's density is not a number. Check the prior settings.")
    value = found.together.value
    if not np.isfinite(value).any(0).all():
        raise ModelError(f"The value is undefined: it is not a finite number. {NO_MEAN}")
    for together, alone in zip(found.together, found.alone, strict=True):
        alone = alone.reshape(value.shape)
        if not np.allclose(together.reshape(*value.shape[:2], -1), alone, **SAME):  # type: ignore[arg-type]
            raise ModelError(
                "A row's density or value depends on the other rows, or on how many there are. "
                "Rows must be independent given the latents: standardise the context beforehand."
            )


def _support(outline: Outline, found: Probe, integer: bool) -> Support:
    n_arms = outline.model.n_arms
    # The first rows of a joint model are its arms, as are the copies of a per-arm one.
    by_arm = [x[0, 0, :n_arms] if outline.model.joint else x[0, :, 0] for x in found.ends]
    per_trial = outline.bounds_in({"trials"})[1].powers == {"trials": 1}
    limits = []
    for side, sign in enumerate((-1, 1)):
        uses = outline.bounds[side].uses - ({"trials"} if side and per_trial else set())
        # A bound that moves with the latents or the row is left to the likelihood.
        moves = uses & {"context", "trials"} or any(isinstance(use, Latent) for use in uses)
        limit = np.full(n_arms, sign * np.inf) if moves else by_arm[side]
        closed = by_arm[side + 2] | np.isinf(limit)
        limits.append(np.where(closed, limit, np.nextafter(limit, -sign * np.inf)))
    name = outline.likelihood.__name__.removesuffix("Probs").removesuffix("Logits")
    return Support(name, limits[0], limits[1], integer, per_trial)
