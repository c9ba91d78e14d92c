"""Posteriors by quadrature in plain NumPy, on grids that move to wherever the mass is."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

LEVELS = np.array([0.05, 0.25, 0.75, 0.95])
ROUNDS = 7


class Marginal(NamedTuple):
    """One quantity's mean, sd and quantiles at `LEVELS`."""

    mean: float
    sd: float
    quantiles: np.ndarray

    @classmethod
    def of(cls, values, weights=1.0):
        values, weights = (x.ravel() for x in np.broadcast_arrays(values, weights))
        counts = weights > 1e-14 * weights.max()
        values, group = np.unique(values[counts], return_inverse=True)
        weights = np.bincount(group, weights[counts]) / weights[counts].sum()
        mean = weights @ values
        quantiles = np.interp(LEVELS, weights.cumsum() - weights / 2, values)
        return cls(mean, (weights @ (values - mean) ** 2) ** 0.5, quantiles)

    @property
    def widths(self):
        """Of the central 90% and 50% intervals."""
        return self.quantiles[:1:-1] - self.quantiles[:2]

    def errors(self, draws):
        """The errors of some draws: their mean in sds, a width as a share, and a tail's mass."""
        found, below = Marginal.of(draws), (draws[:, None] < self.quantiles).mean(0)
        widths, masses = abs(found.widths / self.widths - 1), abs(below - LEVELS)
        return abs(found.mean - self.mean) / self.sd, widths.max(), masses.max()


def every_size(largest, cells=120):
    """Edges of cells from -largest to largest that are fine near 0."""
    return np.sinh(np.linspace(-1, 1, cells + 1) * np.arcsinh(largest))


def middles(edges):
    return (edges[1:] + edges[:-1]) / 2


def log_masses(log_density, axes):
    """The log mass of each cell between the edges `axes`, by its middle."""
    with np.errstate(all="ignore"):
        log_mass = log_density(*np.ix_(*map(middles, axes)))
        log_mass = log_mass + sum(np.log(x) for x in np.ix_(*map(np.diff, axes)))
    return np.where(log_mass < np.inf, log_mass, -np.inf)


def refined(first, edges, log_mass, cells):
    """New edges at the quantiles of some cells, and of flatter versions that show lesser modes."""
    found = [first[:: max(1, 120 // cells)]]
    for power, number in ((1, cells), (0.1, cells // 3), (0.003, cells // 3)):
        mass = np.exp(power * (log_mass - log_mass.max()))
        # The peak may lie in a cell beside the best.
        mass = np.convolve(mass, [0.05, 1, 0.05], "same")
        levels = ndtr(np.linspace(-3.5, 3.5, number // 2)), np.linspace(0, 1, number // 2 + 2)[1:-1]
        found.append(np.interp(np.hstack(levels), np.r_[0, mass.cumsum()] / mass.sum(), edges))
    return np.unique(np.hstack([*found, first[-1]]))


def posterior(log_density, first, cells):
    """Return the middles along each axis, ready to broadcast, and the mass of each cell."""
    axes = first
    for round_ in range(ROUNDS):
        log_mass = log_masses(log_density, axes)
        if round_ == ROUNDS - 1:
            break
        number = cells if round_ >= ROUNDS - 3 else cells // 2
        along = [np.moveaxis(log_mass, i, 0).reshape(len(x) - 1, -1) for i, x in enumerate(axes)]
        axes = [
            refined(start, edges, np.logaddexp.reduce(x, 1), number)
            for start, edges, x in zip(first, axes, along, strict=True)
        ]
    return np.ix_(*map(middles, axes)), np.exp(log_mass - log_mass.max())
