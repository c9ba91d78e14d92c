"""Fit the polynomials of `bayesbandit/numerics/transforms.py`, and print their coefficients.

Each fit minimises the largest error in the normal score, as a share of what is allowed there.
"""

import numpy as np
from scipy import optimize, special, stats

from bayesbandit.numerics.transforms import NORMAL_SHIFT, SQUASH_CENTRE, SQUASH_WIDTH

CDF_ERROR = 1e-4
TAIL_ERROR = 0.02
# Beyond this tail the demand eases off, but still keeps the polynomials from straying.
SMALLEST_TAIL = 1e-5
# 32 random bits reach 6.34 standard deviations.
SCORES = np.linspace(-6.4, 6.4, 128)
NORMAL_DEGREE = 7
# The degree in t of the polynomial that multiplies each power of 1/a.
GAMMA_DEGREES = (6, 6, 4, 2)


def allowed(z):
    """The error in a normal score that uses up the error allowed in the CDF or in the tail."""
    tail = stats.norm.sf(abs(z))
    relative = TAIL_ERROR * np.sqrt(np.maximum(1, SMALLEST_TAIL / tail))
    return np.minimum(CDF_ERROR, relative * tail) / stats.norm.pdf(z)


def minimax(basis, target, tolerance):
    """Return the coefficients that minimise max |basis c - target| / tolerance, and that value."""
    orthogonal, triangle = np.linalg.qr(basis / tolerance[:, None])
    start = orthogonal.T @ (target / tolerance)
    rest = target / tolerance - orthogonal @ start
    ones = np.ones((len(target), 1))
    fit = optimize.linprog(
        np.r_[np.zeros(len(start)), 1],
        A_ub=np.block([[orthogonal, -ones], [-orthogonal, -ones]]),
        b_ub=np.r_[rest, -rest],
        bounds=(None, None),
    )
    return np.linalg.solve(triangle, start + fit.x[:-1]), fit.x[-1]


def fit_normal(degree=NORMAL_DEGREE, shift=NORMAL_SHIFT):
    """z = x P(sqrt(shift - ln(1 - x²)) - sqrt(shift)), where x = 2 Φ(z) - 1."""
    z = SCORES[SCORES > 0]
    y = 2 * stats.norm.sf(z)
    t = np.sqrt(shift - np.log(y * (2 - y))) - np.sqrt(shift)
    return minimax((1 - y)[:, None] * t[:, None] ** np.arange(degree + 1), z, allowed(z))


def fit_gamma(degrees=GAMMA_DEGREES):
    """ln(G / a) = w + w² P0(t) + Σ Pj(t) / a^j, where w = z / sqrt(a) and t is w, squashed."""
    z, s = (grid.ravel() for grid in np.meshgrid(SCORES, np.linspace(0.02, 1, 25)))
    a, w, tail = s**-2, z * s, stats.norm.sf(abs(z))
    gamma = np.where(z < 0, special.gammaincinv(a, tail), special.gammainccinv(a, tail))
    slope = stats.norm.pdf(z) / (gamma * stats.gamma.pdf(gamma, a))
    t = (w - SQUASH_CENTRE) / np.hypot(w - SQUASH_CENTRE, SQUASH_WIDTH)
    basis = [(a**-j if j else w**2) * t**i for j, n in enumerate(degrees) for i in range(n + 1)]
    flat, worst = minimax(np.stack(basis, 1), np.log(gamma / a) - w, allowed(z) * slope)
    return np.split(flat, np.cumsum(np.add(degrees, 1))[:-1]), worst


def show(row):
    return "(" + ", ".join(f"{c:.9g}" for c in row) + ")"


if __name__ == "__main__":
    row, worst = fit_normal()
    print(f"NORMAL = {show(row)}  # {worst:.1%} of the allowed error")
    rows, worst = fit_gamma()
    print(f"LOG_GAMMA = ({', '.join(map(show, rows))})  # {worst:.1%} of the allowed error")
