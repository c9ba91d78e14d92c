"""A posterior as ArviZ data."""

from typing import Any

import numpy as np
from arviz_base import from_dict

from bayesbandit.diagnostics.subject import Subject
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom

CHAINS, DRAWS = 4, 1000


def to_arviz(subject: Subject, context: Array | None, generator: np.random.Generator) -> Any:
    """Return a DataTree whose posterior has every latent site and the value."""
    n = CHAINS * DRAWS
    latents = subject.state.posterior.latents(NumpyRandom(generator, n))
    assert subject.model is not None
    if context is not None:
        context = np.broadcast_to(context, (len(context), n))
    sites = latents | {"value": subject.model.values(latents, context)}
    posterior, dims = {}, {}
    for name, draws in sites.items():
        if draws.shape[:-1][:1] == (len(subject.labels),):
            draws, dims[name] = draws[subject.offered], ["arm"]
        posterior[name] = np.moveaxis(draws, -1, 0).reshape(CHAINS, DRAWS, *draws.shape[:-1])
    return from_dict({"posterior": posterior}, coords={"arm": subject.arms}, dims=dims)
