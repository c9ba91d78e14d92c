"""Numbers that tell one model from another, whatever the versions of JAX and NumPyro."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.model.model import Model
from bayesbandit.model.probe import Probe, probe
from bayesbandit.model.rows import Rows
from bayesbandit.model.trace import log_prob
from bayesbandit.numerics.host import compiled

# Looser than any change of library, and far tighter than a change of prior.
SAME = {"rtol": 1e-5, "atol": 1e-6, "equal_nan": True}


def witness(model: Model) -> dict[str, np.ndarray]:
    """Return a few latents and rows, named "input ...", and what the model makes of them."""
    inputs = inputs_of(*probe(model))
    return inputs | readings_at(model, inputs)


def inputs_of(rows: Rows, found: Probe) -> dict[str, np.ndarray]:
    """Name the latents and the rows of a probe."""
    inputs = {f"input latent {name}": latent for name, latent in found.latents.items()}
    inputs |= {f"input {name}": getattr(rows, name) for name in ("arm", "reward", "trials")}
    inputs["input context"] = np.zeros((0, len(rows.arm))) if rows.context is None else rows.context
    return inputs


def check_same(model: Model, saved: Mapping[str, np.ndarray]) -> None:
    """Raise a `ModelError` that names how a model differs from the one that gave a witness."""
    prefix = "input latent "
    shapes = {k.removeprefix(prefix): v.shape[2:] for k, v in saved.items() if k.startswith(prefix)}
    if shapes != model.program.shapes:
        raise ModelError(
            f"This is not the saved model: its latent sites and their shapes are "
            f"{model.program.shapes}, and were {shapes}."
        )
    readings = readings_at(model, {k: v for k, v in saved.items() if k.startswith("input ")})
    for part, numbers in readings.items():
        before = saved[part]
        if numbers.shape != before.shape or not np.allclose(numbers, before, **SAME):  # type: ignore[arg-type]
            raise ModelError(f"This is not the saved model: {part} differs.")


def readings_at(model: Model, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return each prior's density, the factors, the likelihood and the value, by description."""

    def of_copy(settings: Any, latents: Any, rows: Any) -> dict[str, Any]:
        arm, context, trials, reward = rows
        trace = model.replace(settings=settings).trace_rows(latents, arm, context, trials)
        readings = {
            f"the prior of {k!r}": log_prob(v, v["value"]).sum() for k, v in trace.priors.items()
        }
        readings["the sum of the factors"] = sum(
            log_prob(v, v["value"]).sum() for v in trace.factors.values()
        )
        return readings | {
            "the likelihood": trace.log_likelihood(reward),
            "the value": trace.value + 0 * reward,
        }

    latents = {name: inputs[f"input latent {name}"] for name in model.program.shapes}
    columns = [inputs[f"input {name}"].T for name in ("arm", "context", "trials", "reward")]
    rows = [x.reshape(model.copies, len(x) // model.copies, *x.shape[1:]) for x in columns]
    run = jax.vmap(jax.vmap(of_copy, (None, 0, 0)), (None, 0, None))
    readings = compiled(run, model.settings, latents, rows)(model.settings, latents, rows)
    # The most specific difference is named first.
    return dict(sorted(readings.items(), key=lambda item: "prior" not in item[0]))
