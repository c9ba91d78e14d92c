"""Choosing how a model is updated."""

from typing import NamedTuple

from bayesbandit.errors import ModelError
from bayesbandit.inference import conjugate
from bayesbandit.inference.general.buffer import Buffer
from bayesbandit.inference.general.method import Inference
from bayesbandit.inference.general.nuts import NUTS
from bayesbandit.inference.general.posterior import Sampled
from bayesbandit.inference.general.smc import SMC
from bayesbandit.inference.general.store import Store, Summed
from bayesbandit.inference.general.svi import SVI
from bayesbandit.inference.posterior import Posterior
from bayesbandit.model.contract import Checked
from bayesbandit.numerics.random import Random

__all__ = ["Inference", "Start", "start"]

GENERAL: dict[str, Inference] = {method.route: method for method in (SMC(), NUTS(), SVI())}
NAMES = ("auto", "conjugate", *GENERAL)
# Up to here SMC is as accurate as NUTS and cheaper: see docs/routes.md.
MAX_SMC_LATENTS = 16


class Start(NamedTuple):
    """A model's prior on some route, and the reason for that route in a sentence or two."""

    prior: Posterior
    reason: str


def start(checked: Checked, inference: str | Inference, rng: Random) -> Start:
    """Return a model's prior on the route that `inference` asks for."""
    if not (
        isinstance(inference, Inference) or (isinstance(inference, str) and inference in NAMES)
    ):
        raise ValueError(
            f"inference must be one of {', '.join(map(repr, NAMES))}, or bb.SMC(...), bb.NUTS(...) "
            f"or bb.SVI(...), not {inference!r}."
        )
    if inference in ("auto", "conjugate") and (exact := conjugate.find(checked)) is not None:
        return Start(exact, f"The model's structure proves it to be {exact.describe()}.")
    if inference == "conjugate":
        raise ModelError("The model is not proved conjugate. Use inference='auto'.")
    store = Summed.find(checked) or Buffer.empty(checked.model)
    if inference == "auto":
        method, reason = _automatic(checked, store)
    else:
        method = GENERAL[inference] if isinstance(inference, str) else inference
        reason = f"{method.route.upper()} was asked for."
    prior = Sampled.start(checked, method, store, rng)
    if isinstance(store, Summed):
        cost = "The rows reduce to sufficient statistics, so time and memory do not grow with them."
    else:
        cost = (
            "No sufficient statistics were found, so every row is kept, and each refit reads all."
        )
    return Start(prior, f"{reason} {cost}")


def _automatic(checked: Checked, store: Store) -> tuple[Inference, str]:
    latents = store.moved(checked.model)
    scope = "in all" if checked.model.joint else "for each arm"
    if isinstance(store, Summed) and store.leaf is not None and latents <= MAX_SMC_LATENTS:
        scope = f"besides {store.leaf.name!r}, which has a closed form given the rest"
    size = (
        f"The model is not proved conjugate, and has {latents} latent{'s' * (latents > 1)} {scope}"
    )
    if latents <= MAX_SMC_LATENTS:
        return GENERAL["smc"], f"{size}. Weighted particles suit up to {MAX_SMC_LATENTS}."
    return GENERAL["nuts"], f"{size}. NUTS suits more than {MAX_SMC_LATENTS}."
