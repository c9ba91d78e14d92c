"""Proposals for a population of particles (dimension, n), which need no gradient and no tuning.

Each takes the particles, standard normal noise of their shape and `UNIFORMS` rows of uniform noise.
It returns the proposed particles and the log of Hastings's ratio.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

# Of the Student-t proposals: tails heavier than most posteriors', at little cost in acceptance.
DEGREES = 6
UNIFORMS = DEGREES // 2 + 1
# The best random-walk step for a Gaussian is 2.38 / sqrt(dimension) sd (Roberts and others, 1997).
BEST_STEP = 2.38
# Steps are shrunk by up to exp(-SHRINKAGE), so that some suit the neck of a funnel.
SHRINKAGE = 4.0
JUMPS = 0.1  # the share of steps of a whole difference, which carry a particle between modes
JITTER = 64  # roundings, by which copies of a single particle begin to spread
SLICES, SLICE_WIDTH = 7, 0.8  # the slices' middles are this many sds apart
SURVEYED = 512  # particles, from which the coordinate to slice along is chosen


class Student(NamedTuple):
    """A Student-t distribution, by its mean (dimension, 1), a root of its scale and its inverse."""

    mean: jax.Array
    root: jax.Array
    whiten: jax.Array

    @classmethod
    def fitted(cls, x: jax.Array, weights: jax.Array, ridge: jax.Array | float = 0.0) -> Self:
        mean = (x @ weights)[:, None]
        root = jnp.linalg.cholesky((x - mean) * weights @ (x - mean).T + ridge)
        identity = jnp.eye(len(x), dtype=x.dtype)
        return cls(mean, root, jax.scipy.linalg.solve_triangular(root, identity, lower=True))

    def draw(self, noise: jax.Array, uniform: jax.Array) -> jax.Array:
        chi_square = -2 * jnp.log(uniform[: DEGREES // 2].prod(0))
        return self.mean + self.root @ (noise * jnp.sqrt(DEGREES / chi_square)).astype(
            self.root.dtype
        )

    def log_density(self, x: jax.Array) -> jax.Array:
        squares = ((self.whiten @ (x - self.mean)) ** 2).sum(0)
        return jnp.log(jnp.diag(self.whiten)).sum() - (DEGREES + len(x)) / 2 * jnp.log(
            DEGREES + squares
        )


def independent(
    whole: Student, x: jax.Array, noise: jax.Array, uniform: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Propose from a Student-t with the particles' mean and covariance."""
    proposal = whole.draw(noise, uniform)
    return proposal, whole.log_density(x) - whole.log_density(proposal)


def differential(
    whole: Student, x: jax.Array, noise: jax.Array, uniform: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Step along the difference of two other particles (ter Braak, 2006)."""
    (dimension, n), dtype = x.shape, x.dtype
    one, other = (x[:, (u * n).astype(jnp.int32) % n] for u in uniform[:2])
    size = BEST_STEP / (2 * dimension) ** 0.5 * jnp.exp(-SHRINKAGE * uniform[2] ** 3)
    size = jnp.where(uniform[2] < JUMPS, 1, size).astype(dtype)
    jitter = JITTER * jnp.finfo(dtype).eps * abs(whole.mean) * noise
    return x + size * (one - other) + jitter.astype(dtype), jnp.zeros(n, dtype)


def sliced(
    whole: Student, x: jax.Array, noise: jax.Array, uniform: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Propose from a mixture with a Student-t for each slice along one coordinate.

    It follows a funnel or a bent ridge out to its ends, where other moves seldom arrive. Each half
    of the particles is moved by a fit to the other, since a fit to itself would draw it together.
    """
    n, covariance = x.shape[1], whole.root @ whole.root.T
    standard = (x - whole.mean) / jnp.sqrt(jnp.diag(covariance))[:, None]
    # The best coordinate is the one with which the others' covariance changes most.
    some = slice(None, None, max(n // SURVEYED, 1))
    white = whole.whiten @ (x[:, some] - whole.mean)
    change = jnp.einsum("in,jn,kn->ijk", jnp.tanh(standard[:, some]), white, white)
    position = standard[(change**2).sum((1, 2)).argmax()] / SLICE_WIDTH + SLICES // 2
    member = (jnp.clip(jnp.round(position), 0, SLICES - 1) == jnp.arange(SLICES)[:, None]).astype(
        x.dtype
    )

    def propose(
        others: jax.Array, member: jax.Array, x: jax.Array, noise: jax.Array, uniform: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        count = jnp.maximum(member.sum(1), 1)
        ridge = covariance / count[:, None, None] ** 2
        parts = jax.vmap(Student.fitted, (None, 0, 0))(others, member / count[:, None], ridge)
        # The outer slices get more than their share, so that particles flow in and out of them.
        share = jnp.sqrt(member.sum(1)) / jnp.sqrt(member.sum(1)).sum()
        chosen = (share.cumsum()[:-1, None] < uniform[-1]).sum(0)
        each = jax.vmap(Student.draw, (0, None, None))(parts, noise, uniform)
        proposal = jnp.take_along_axis(each, chosen[None, None], 0)[0]
        densities = jax.vmap(Student.log_density, (0, None))(parts, jnp.hstack([x, proposal]))
        here, there = jax.nn.logsumexp(densities + jnp.log(share)[:, None], 0).reshape(2, -1)
        return proposal, here - there

    halves = jnp.arange(n + n % 2).reshape(2, -1) % n
    inputs = (
        x[:, halves[::-1]],
        member[:, halves[::-1]],
        *(a[:, halves] for a in (x, noise, uniform)),
    )
    proposal, ratio = jax.vmap(propose, 1, (1, 0))(*inputs)
    return proposal.reshape(len(x), -1)[:, :n], ratio.ravel()[:n]
