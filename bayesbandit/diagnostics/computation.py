"""Do a general route's draws stand for the posterior?"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from bayesbandit.diagnostics import text
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.observations import ratio
from bayesbandit.inference.fit import Fit
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.numerics.arrays import Array

# These limits apply to the worst of all latents. Sound chains of a few hundred effective draws pass
# the customary R-hat of 1.01 by chance in one latent of ten.
MAX_R_HAT = 1.05
MIN_ESS = 100  # draws: a mean is then known to a tenth of an sd
# Sound fits diverge now and then at the usual step size. A funnel does so more often, or goes on
# doing so at steps small enough for this acceptance rate.
DIVERGENT_SHARE, SMALL_STEPS = 0.01, 0.875
MIN_BFMI = 0.3  # Betancourt's rule of thumb
MIN_DIVERSITY = 0.5
MAX_PARETO_K = 0.7  # Vehtari and others' limit
MAX_CHANGE = 0.15  # of a value's mean or sd, in sds
CONTEXTS = 16  # recent ones, at which the values of a guide are examined

NON_CENTRED = (
    "Write a hierarchical prior in its non-centred form (z ~ Normal(0, 1), then mu + tau * z), or "
    "raise bb.NUTS(target_accept_prob=...)."
)
LONGER = "Raise bb.NUTS(num_samples=...), or write the model with less correlated latents."
MORE_DRAWS = "Configure the route with more particles or draws, or use inference='nuts'."
RICHER_GUIDE = (
    "Use a guide that can follow correlations, such as bb.SVI(guide=AutoMultivariateNormal), or "
    "use inference='nuts'."
)


class Blocks:
    """The blocks (sets of arms that share latents) that have data and an arm on offer."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot, self.model = snapshot, snapshot.require_model()
        offered = np.unique(self.model.block_of(snapshot.arms.offered))
        self.index = offered[self.model.by_block(snapshot.posterior.count)[offered, 0] > 0]

    def finding(
        self, check: str, excess: Array, message: str, remedy: str, problem: bool = True
    ) -> Iterator[Finding]:
        """Give a finding if any block's `excess` over a limit is positive."""
        worst = [self.index[i] for i in np.argsort(-excess) if excess[i] > 0]
        if worst:
            labels = tuple(self.snapshot.arms.labels[i] for i in worst if self.model.independent)
            where = f" This concerns {text.listed(labels)}." if labels else ""
            yield Finding(check, message + where, remedy, labels, problem, problem)


def check(snapshot: Snapshot, fit: Fit) -> tuple[list[str], list[Finding]]:
    """Return the figures that apply to this route, and the findings."""
    blocks = Blocks(snapshot)
    if not len(blocks.index):
        return [], []
    figures, findings = _chains(blocks, fit, fit.chains) if fit.chains else ([], [])
    ess = fit.weight_ess[blocks.index]
    figures.append(f"weight ESS {ess.min():.0f}")
    message = f"Decisions rest on only {ess.min():.0f} effective draws, so they are noisy."
    findings += blocks.finding("weight ESS", MIN_ESS - ess, message, MORE_DRAWS)
    if fit.diversity is not None:
        share = fit.diversity[blocks.index]
        figures.append(f"particle diversity {share.min():.0%}")
        message = f"Only {share.min():.0%} of the particles are distinct: their moves are stuck."
        findings += blocks.finding("diversity", MIN_DIVERSITY - share, message, MORE_DRAWS)
    if fit.pareto_k is not None and not np.isnan(k := fit.pareto_k[blocks.index]).all():
        figures.append(f"Pareto k {np.nanmax(k):.2f}")
        message = (
            f"The SVI guide may be a poor match for the posterior: Pareto k is {np.nanmax(k):.2f}, "
            f"above {MAX_PARETO_K}. A mean-field guide is too sure where latents are correlated."
        )
        poor = blocks.index[k > MAX_PARETO_K]
        significant = bool(len(poor)) and _guide_moves_values(snapshot, fit, poor)
        findings += blocks.finding("Pareto k", k - MAX_PARETO_K, message, RICHER_GUIDE, significant)
    if fit.steps is not None and (steps := fit.steps[blocks.index].max()) > 0:
        figures.append(f"SVI converged in {steps:,.0f} steps")
    return figures, findings


def _guide_moves_values(snapshot: Snapshot, fit: Fit, blocks: Array) -> bool:
    """Say whether importance weights change the values of some blocks, or are too uneven to tell.

    A guide often misses the tail of a latent, such as a hierarchy's scale, that they hardly feel.
    """
    assert fit.guide is not None and fit.log_ratio is not None
    model, recent = snapshot.require_model(), snapshot.window.rows()
    context = None if recent is None or recent.context is None else recent.context[:, -CONTEXTS:]
    arms = snapshot.arms.offered[np.isin(model.block_of(snapshot.arms.offered), blocks)]
    values = model.select(arms).values_of_pairs(model.take(fit.guide, arms), context)
    w = softmax(np.nan_to_num(fit.log_ratio[model.block_of(arms)], nan=-np.inf), axis=-1)
    w = np.minimum(w, w.shape[1] ** -0.5)  # truncated, as by Ionides (2008)
    w = (w / w.sum(1, keepdims=True))[:, None]
    if (1 / (w**2).sum(-1) < MIN_ESS).any():
        return True
    z = ratio(values - values.mean(-1, keepdims=True), values.std(-1, keepdims=True))
    for x in z, (z**2 - (z**2).mean(-1, keepdims=True)) / 2:  # changes of the mean and of the sd
        change = (w * x).sum(-1, keepdims=True)
        error = np.sqrt(((w * (x - change)) ** 2).sum(-1, keepdims=True))
        if not (abs(change) - 2 * error <= MAX_CHANGE).all():
            return True
    return False


def _chains(blocks: Blocks, fit: Fit, chains: int) -> tuple[list[str], list[Finding]]:
    from arviz_stats.base import array_stats

    names, columns = [], []
    for name, x in fit.latents.items():
        by_block = x.reshape(blocks.model.n_blocks, -1, chains, x.shape[-1] // chains)
        columns.append(by_block[blocks.index].transpose(2, 3, 0, 1))
        names += [name] * columns[-1].shape[-1]
    draws, axes = np.concatenate(columns, -1), {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(all="ignore"):  # a latent that the model fixes has no variance
        fixed = np.ptp(draws, axis=(0, 1)) == 0
        r_hat = np.where(fixed, 1, array_stats.rhat(draws, **axes))
        tails = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
        ess = np.where(fixed, np.inf, np.minimum(array_stats.ess(draws, **axes), tails))
        energy = fit.sample_stats["energy"][..., blocks.index]
        bfmi = (np.diff(energy, axis=1) ** 2).mean((0, 1)) / energy.var(1).mean(0)
    count = fit.sample_stats["diverging"][..., blocks.index].sum()
    findings = [
        *_divergences(blocks, fit),
        *blocks.finding(
            "R-hat",
            r_hat.max(1) - MAX_R_HAT,
            f"The chains disagree on {names[r_hat.max(0).argmax()]!r}: R-hat is {r_hat.max():.2f}.",
            LONGER,
        ),
        *blocks.finding(
            "ESS",
            MIN_ESS - ess.min(1),
            f"The chains hold only {ess.min():.0f} effective draws of "
            f"{names[ess.min(0).argmin()]!r}.",
            LONGER,
        ),
        *blocks.finding(
            "energy",
            MIN_BFMI - bfmi,
            f"NUTS crosses the posterior slowly, as in a funnel: its BFMI is {bfmi.min():.2f}.",
            NON_CENTRED,
        ),
    ]
    return [f"R-hat {r_hat.max():.3f}", f"ESS {ess.min():.0f}", f"{count:,} divergent"], findings


def _divergences(blocks: Blocks, fit: Fit) -> Iterator[Finding]:
    diverging, accepted = (
        fit.sample_stats[name][..., blocks.index] for name in ("diverging", "acceptance_rate")
    )
    count, share = diverging.sum((0, 1)), diverging.mean((0, 1))
    serious = (share > DIVERGENT_SHARE) | ((count > 1) & (accepted.mean((0, 1)) > SMALL_STEPS))
    message = f"NUTS had divergences: {count.sum():,}, or up to {share.max():.2%} of its draws"
    if serious.any():
        message += ", so it may have missed part of the posterior, as in a funnel."
        return blocks.finding("divergences", share * serious, message, NON_CENTRED)
    message += ". So few are common in sound fits."
    return blocks.finding("divergences", share, message, NON_CENTRED, problem=False)
