"""Numbers that tell one model from another, whatever the versions of JAX and NumPyro."""

from collections.abc import Mapping

import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.model.model import Latents, Model
from bayesbandit.model.probe import probe_latents, probe_rows
from bayesbandit.model.rows import Rows
from bayesbandit.model.structure import LOG_FACTORS, LOG_LIKELIHOOD, VALUE

# Looser than any change of library, and far tighter than a change of prior.
RTOL, ATOL = 1e-5, 1e-6
ROUNDING = 1e-9  # by which two machines' results for one constant may differ


def reference_densities(model: Model, draws: Latents, recent: Rows | None) -> dict[str, np.ndarray]:
    """Return latents and rows, and what the model makes of them.

    They are some posterior draws and the bandit's own rows, beside made-up ones for every arm.
    """
    probed = probe_latents(model)
    latents = {name: np.concatenate([x, draws[name]], -1) for name, x in probed.items()}
    rows = probe_rows(model, probed, extra=2)
    rows = Rows.joined([rows] if recent is None else [rows, model.as_observed(recent)])
    arrays = {f"latents/{name}": np.asarray(x) for name, x in model.spelled(latents).items()}
    arrays |= {f"rows/{name}": np.asarray(x) for name, x in rows.columns.items()}
    return arrays | _densities(model, latents, rows) | {"constants": _constants(model)}


def check_same(model: Model, saved: Mapping[str, np.ndarray], digest: str | None) -> None:
    """Raise a `ModelError` that names how a model differs from the one that was saved."""
    latents, rows = (
        {k.removeprefix(part): x for k, x in saved.items() if k.startswith(part)}
        for part in ("latents/", "rows/")
    )
    _check_shapes(model, latents)
    for part, numbers in _densities(model, model.unspelled(latents), Rows(**rows)).items():
        if part in saved and not np.allclose(numbers, saved[part], RTOL, ATOL, equal_nan=True):
            kind, _, site = part.partition("/")
            what = f"prior of {site!r}" if kind == "prior" else part
            raise ModelError(f"This is not the saved model: the {what} differs.")
    # With the same structure there is a proof: the constants are all that can differ.
    if digest == model.structure.graph.digest:
        now, before = _constants(model), saved["constants"]
        if not (same := np.isclose(now, before, ROUNDING, 0, equal_nan=True)).all():
            raise ModelError(
                f"This is not the saved model: it holds the number {now[same.argmin()]:.12g} where "
                f"the saved one had {before[same.argmin()]:.12g}."
            )


def _check_shapes(model: Model, saved: Latents) -> None:
    blank = {name: np.empty((*model.shape_of(name), 0)) for name in model.structure.priors}
    now = {name: x.shape[:-1] for name, x in model.spelled(blank).items()}
    before = {name: x.shape[:-1] for name, x in saved.items()}
    if now != before:
        raise ModelError(
            f"This is not the saved model: its latent sites and their shapes are {now}, "
            f"and were {before}."
        )


def _constants(model: Model) -> np.ndarray:
    """Return the constants that reach a density or the value."""
    structure = model.structure
    used = structure.graph.uses(*structure.outputs("log_prior"), LOG_FACTORS, LOG_LIKELIHOOD, VALUE)
    parts = (model.constants[where] for k, (where, _) in structure.constants.items() if k in used)
    return np.concatenate([np.zeros(0), *parts])


def _densities(model: Model, latents: Latents, rows: Rows) -> dict[str, np.ndarray]:
    """Return each prior and the factors (points,), and each row's likelihood and value."""
    names = *(f"prior/{name}" for name in model.structure.priors), "sum of the factors"
    found = dict(zip(names, model.log_priors(latents), strict=True))
    points = len(found[names[-1]])
    by_row = model.at_rows((LOG_LIKELIHOOD, VALUE), latents, rows)
    for name, x in zip(("likelihood", "value"), by_row, strict=True):
        found[name] = np.broadcast_to(x, (len(rows.arm), points))
    return found
