"""Proving that a model is a Bayesian linear regression."""

import math

import numpy as np
import numpyro.distributions as dist
from scipy.linalg import block_diag

from bayesbandit.inference.conjugate import reading
from bayesbandit.inference.conjugate.design import design_of
from bayesbandit.inference.conjugate.family import Conjugate
from bayesbandit.inference.conjugate.readout import Evaluated
from bayesbandit.inference.conjugate.regression import Regression
from bayesbandit.inference.conjugate.sites import Site
from bayesbandit.inference.conjugate.weights import Weights
from bayesbandit.model.outline import Latent, Outline, latents_of
from bayesbandit.model.structure import Form
from bayesbandit.numerics.arrays import Array

MAX_WEIGHTS = 4096  # in one block, whose square root then takes 128 MB
MAX_ELEMENTS = 2**28  # of all arms' square roots: 2 GB, and an update makes a copy
# The power of the standard deviation in each way to give a Normal its spread.
SPREADS = {"scale": 1, "scale_tril": 1, "covariance_matrix": 2, "precision_matrix": -2}


def match(outline: Outline) -> Conjugate | None:
    model, forms = outline.model, outline.forms
    normals = (dist.Normal, dist.MultivariateNormal)
    names = tuple(name for name, kind in outline.priors.items() if kind in normals)
    others = [name for name in outline.priors if name not in names]
    size = sum(math.prod(outline.shapes[name]) for name in names)
    if outline.likelihood is not dist.Normal or len(others) > 1 or not 0 < size <= MAX_WEIGHTS:
        return None
    gamma = reading.gamma_prior(outline, others[0]) if others else None
    if others and (gamma is None or len(gamma.a) != model.copies):
        return None
    noise = gamma.site if gamma else None

    def is_linear(form: Form) -> bool:
        return form.affine and latents_of(form) <= set(names)

    if not is_linear(forms.likelihood["loc"]) or not _follows_noise(forms.likelihood, noise):
        return None
    for name in names:
        if latents_of(forms.priors[name]["loc"]) or not _follows_noise(forms.priors[name], noise):
            return None

    if model.copies * size**2 > MAX_ELEMENTS:
        raise ValueError(
            f"{model.copies:,} arms with {size:,} weights each are past the limit: arms × weights² "
            f"may be {MAX_ELEMENTS:,}. Share the weights in a joint model, or use fewer features."
        )

    zeros = np.zeros((model.copies, 1))
    mean = np.hstack(
        [reading.prior(outline, name, "loc").reshape(len(zeros), -1) for name in names]
    )
    root = block_diag(*(_root(outline, name) for name in names))
    if not (np.diagonal(root, axis1=1, axis2=2) > 0).all():
        return None
    prior = Weights(mean[..., None], root[..., None], 2 * gamma.rate if gamma else zeros)
    design = design_of(outline, names, of_value=False)
    posterior = Regression(
        weights=prior,
        observations=np.zeros((model.n_arms, 1)),
        rows=zeros,
        prior=prior,
        a=gamma.a if gamma else zeros,
        design=design,
        readout=design,
        joint=model.joint,
        n_features=model.program.n_features,
        sites=tuple(Site.of(outline, name) for name in names),
        noise=noise,
    )
    if not is_linear(forms.value):
        return Evaluated(posterior, model)
    return posterior.replace(readout=design_of(outline, names, of_value=True))


def _follows_noise(forms: dict[str, Form], noise: Site | None) -> bool:
    """Say whether a Normal's variance is fixed, or else divided by the unknown precision."""
    return any(
        forms[name].powers == ({Latent(noise.name): -noise.power * power / 2} if noise else {})
        for name, power in SPREADS.items()
        if name in forms
    )


def _root(outline: Outline, name: str) -> Array:
    """Return a square root (copies, size, size) of a site's covariance, at a precision of 1."""
    copies, shape = outline.model.copies, outline.shapes[name]
    if outline.priors[name] is dist.Normal:
        scale = reading.prior(outline, name, "scale").reshape(copies, -1)
        return scale[..., None] * np.eye(scale.shape[1])
    lower = outline.at().priors[name]["scale_tril"]
    lower = np.expand_dims(lower, tuple(range(1, len(shape) + 3 - lower.ndim)))
    lower = np.broadcast_to(lower, (copies, *shape, shape[-1]))
    return block_diag(*lower.reshape(copies, -1, shape[-1], shape[-1]).swapaxes(0, 1))
