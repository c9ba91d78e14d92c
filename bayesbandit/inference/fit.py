"""The record of how a posterior was approximated, for diagnostics."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Fit:
    """The draws behind a posterior that has no closed form, and what is known of their quality.

    A *block* is one independent set of latents, as in `Model`. Arms that were removed keep theirs.

    Attributes
    ----------
    latents
        Equally weighted draws of each latent site, given all rows so far: as `Latents`, with one
        chain after the other on the last axis.
    chains
        How many Markov chains the draws are, if they are any, so that R-hat means something.
    sample_stats
        For NUTS: diverging, energy, lp, acceptance_rate, n_steps and step_size, each (chain, draw,
        blocks). `diverging` also covers the transitions that thinning left out. All are 0 for
        a block without data, whose draws come straight from the prior.
    weight_ess
        The effective sample size of the weights that decisions now use, (blocks,).
    diversity
        For SMC: the share of the particles that are distinct, (blocks,).
    pareto_k
        For SVI: the tail index of the guide's importance ratios at its last fit, (blocks,). Above
        0.7 the guide is a poor match. It is NaN for a block that was never fitted.
    guide, log_ratio
        For SVI: the guide's own draws at its last fit, as `latents`, and the logarithm of the
        posterior over the guide at each, (blocks, draws).
    steps
        For SVI: the optimiser steps that the last fit took to converge, (blocks,). A fit that does
        not converge raises, so it is never recorded.
    """

    latents: dict[str, np.ndarray]
    chains: int | None
    sample_stats: dict[str, np.ndarray]
    weight_ess: np.ndarray
    diversity: np.ndarray | None = None
    pareto_k: np.ndarray | None = None
    steps: np.ndarray | None = None
    guide: dict[str, np.ndarray] | None = None
    log_ratio: np.ndarray | None = None
