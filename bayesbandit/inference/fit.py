"""The record of how a posterior was approximated, for diagnostics."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Fit:
    """The draws behind a posterior that has no closed form, and what is known of their quality.

    A *copy* is one independent set of latents: each arm of a per-arm model, or the whole of a
    joint one. Arms that were removed keep their copy.

    Attributes
    ----------
    latents
        Equally weighted draws of each latent site, given all rows so far: (chain, draw, *site) if
        the model is joint, else (chain, draw, arms, *site). Only NUTS has more than one chain.
    chains
        Whether the draws are Markov chains in their order, so that R-hat and the effective sample
        size mean something.
    sample_stats
        For NUTS: diverging, energy, lp, acceptance_rate, n_steps and step_size, each (chain, draw,
        copies). `diverging` also covers the transitions that thinning left out. All are 0 for
        a copy without data, whose draws come straight from the prior.
    weight_ess
        The effective sample size of the weights that decisions now use, (copies,).
    diversity
        For SMC: the share of the particles that are distinct, (copies,).
    pareto_k
        For SVI: the tail index of the guide's importance ratios at its last fit, (copies,). Above
        0.7 the guide is a poor match. It is NaN for a copy that was never fitted.
    steps
        For SVI: the optimiser steps that the last fit took to converge, (copies,). A fit that does
        not converge raises, so it is never recorded.
    """

    latents: dict[str, np.ndarray]
    chains: bool
    sample_stats: dict[str, np.ndarray]
    weight_ess: np.ndarray
    diversity: np.ndarray | None = None
    pareto_k: np.ndarray | None = None
    steps: np.ndarray | None = None
