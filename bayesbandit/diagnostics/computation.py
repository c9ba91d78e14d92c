"""Do a general route's draws stand for the posterior?"""

import math
from collections.abc import Iterator

import numpy as np

from bayesbandit.diagnostics import text
from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.inference.fit import Fit
from bayesbandit.numerics.arrays import Array

# These limits apply to the worst of all latents. Sound chains of a few hundred effective draws pass
# the customary R-hat of 1.01 by chance in one latent of ten.
HIGHEST_R_HAT = 1.05
MIN_EFFECTIVE = 100  # draws: a mean is then known to a tenth of an sd
# Sound fits diverge now and then at the usual step size. A funnel does so more often, or goes on
# doing so at steps small enough for this acceptance rate.
DIVERGENT_SHARE, SMALL_STEPS = 0.01, 0.875
LOWEST_BFMI = 0.3  # Betancourt's rule of thumb
LOWEST_DIVERSITY = 0.5
HIGHEST_K, K_ERROR = 0.7, 0.1  # Vehtari and others' limit, and an estimate's standard error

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


class Copies:
    """The copies that matter: a joint model's one, or those of the arms on offer that have rows."""

    def __init__(self, subject: Subject) -> None:
        assert subject.model is not None
        self.subject, self.joint = subject, subject.model.joint
        tried = subject.offered[subject.state.posterior.count[subject.offered, 0] > 0]
        self.index = np.zeros(int(subject.state.seen[0] > 0), int) if self.joint else tried

    def finding(
        self, check: str, excess: Array, message: str, remedy: str, problem: bool = True
    ) -> Iterator[Finding]:
        """Give a finding if any copy's `excess` over a limit is positive."""
        worst = [self.index[i] for i in np.argsort(-excess) if excess[i] > 0]
        if worst:
            labels = () if self.joint else tuple(self.subject.labels[i] for i in worst)
            where = f" This concerns {text.listed(labels)}." if labels else ""
            yield Finding(check, message + where, remedy, labels, problem)


def check(subject: Subject, fit: Fit) -> tuple[list[str], list[Finding]]:
    """Return the figures that apply to this route, and the findings."""
    copies = Copies(subject)
    if not len(copies.index):
        return [], []
    figures, findings = _chains(copies, fit) if fit.chains else ([], [])
    ess = fit.weight_ess[copies.index]
    figures.append(f"weight ESS {ess.min():.0f}")
    message = f"Decisions rest on only {ess.min():.0f} effective draws, so they are noisy."
    findings += copies.finding("weight ESS", MIN_EFFECTIVE - ess, message, MORE_DRAWS)
    if fit.diversity is not None:
        share = fit.diversity[copies.index]
        figures.append(f"particle diversity {share.min():.0%}")
        message = f"Only {share.min():.0%} of the particles are distinct: their moves are stuck."
        findings += copies.finding("diversity", LOWEST_DIVERSITY - share, message, MORE_DRAWS)
    if fit.pareto_k is not None and not np.isnan(k := fit.pareto_k[copies.index]).all():
        figures.append(f"Pareto k {np.nanmax(k):.2f}")
        # The highest of many estimates exceeds the truth by this much.
        luck = 0 if np.nanmedian(k) > HIGHEST_K else K_ERROR * math.sqrt(2 * math.log(len(k)))
        message = (
            f"The SVI guide may be a poor match for the posterior: Pareto k is {np.nanmax(k):.2f}, "
            f"above {HIGHEST_K}. A mean-field guide is too sure where latents are correlated."
        )
        clear = bool(np.nanmax(k) > HIGHEST_K + luck)
        findings += copies.finding("Pareto k", k - HIGHEST_K, message, RICHER_GUIDE, clear)
    if fit.steps is not None and (steps := fit.steps[copies.index].max()) > 0:
        figures.append(f"SVI converged in {steps:,.0f} steps")
    return figures, findings


def _chains(copies: Copies, fit: Fit) -> tuple[list[str], list[Finding]]:
    from arviz_stats.base import array_stats

    names, columns = [], []
    for name, x in fit.latents.items():
        x = x[:, :, None] if copies.joint else x[:, :, copies.index]
        columns.append(x.reshape(*x.shape[:3], -1))
        names += [name] * columns[-1].shape[-1]
    draws, axes = np.concatenate(columns, -1), {"chain_axis": 0, "draw_axis": 1}
    with np.errstate(all="ignore"):  # a latent that the model fixes has no variance
        fixed = np.ptp(draws, axis=(0, 1)) == 0
        r_hat = np.where(fixed, 1, array_stats.rhat(draws, **axes))
        tails = array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes)
        ess = np.where(fixed, np.inf, np.minimum(array_stats.ess(draws, **axes), tails))
        energy = fit.sample_stats["energy"][..., copies.index]
        bfmi = (np.diff(energy, axis=1) ** 2).mean((0, 1)) / energy.var(1).mean(0)
    count = fit.sample_stats["diverging"][..., copies.index].sum()
    findings = [
        *_divergences(copies, fit),
        *copies.finding(
            "R-hat",
            r_hat.max(1) - HIGHEST_R_HAT,
            f"The chains disagree on {names[r_hat.max(0).argmax()]!r}: R-hat is {r_hat.max():.2f}.",
            LONGER,
        ),
        *copies.finding(
            "ESS",
            MIN_EFFECTIVE - ess.min(1),
            f"The chains hold only {ess.min():.0f} effective draws of "
            f"{names[ess.min(0).argmin()]!r}.",
            LONGER,
        ),
        *copies.finding(
            "energy",
            LOWEST_BFMI - bfmi,
            f"NUTS crosses the posterior slowly, as in a funnel: its BFMI is {bfmi.min():.2f}.",
            NON_CENTRED,
        ),
    ]
    return [f"R-hat {r_hat.max():.3f}", f"ESS {ess.min():.0f}", f"{count:,} divergent"], findings


def _divergences(copies: Copies, fit: Fit) -> Iterator[Finding]:
    diverging, accepted = (
        fit.sample_stats[name][..., copies.index] for name in ("diverging", "acceptance_rate")
    )
    count, share = diverging.sum((0, 1)), diverging.mean((0, 1))
    serious = (share > DIVERGENT_SHARE) | ((count > 1) & (accepted.mean((0, 1)) > SMALL_STEPS))
    message = f"NUTS had divergences: {count.sum():,}, or up to {share.max():.2%} of its draws"
    if serious.any():
        message += ", so it may have missed part of the posterior, as in a funnel."
        return copies.finding("divergences", share * serious, message, NON_CENTRED)
    message += ". So few are common in sound fits."
    return copies.finding("divergences", share, message, NON_CENTRED, problem=False)
