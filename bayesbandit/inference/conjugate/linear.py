"""Proving that a model is a Bayesian linear regression, and that it stays one as arms come."""

from typing import NamedTuple, Self

import numpy as np
import numpyro.distributions as dist

from bayesbandit.errors import ModelError
from bayesbandit.inference.conjugate.design import (
    MEAN,
    ComputedDesign,
    Design,
    TabulatedDesign,
    Terms,
)
from bayesbandit.inference.conjugate.reading import GammaPrior, Parameter, Reading
from bayesbandit.inference.conjugate.regression import Regression
from bayesbandit.inference.conjugate.transforms import Evaluated
from bayesbandit.inference.conjugate.weights import Weights
from bayesbandit.model.model import Model
from bayesbandit.model.source import ModelKey, model_keys
from bayesbandit.model.structure import VALUE, Layout, latents_of
from bayesbandit.numerics.arrays import Array, appended
from bayesbandit.numerics.random import Random

MAX_WEIGHTS = 4096  # in one block, whose square root then takes 128 MB
MAX_ELEMENTS = 2**28  # of all arms' square roots: 2 GB, and an update makes a copy
# The power of the standard deviation in each way to give a Normal its spread.
SPREADS = {"scale": 1, "scale_tril": 1, "covariance_matrix": 2, "precision_matrix": -2}
ROUNDING = 1e-9  # of a feature that is computed in another way


class LinearRegression(Regression):
    """A `Regression`, with what it needs of the model."""

    @classmethod
    def match(cls, reading: Reading) -> Self | None:
        model, normals = reading.model, (dist.Normal, dist.MultivariateNormal)
        names = tuple(name for name, kind in reading.priors.items() if kind in normals)
        others = [name for name in reading.priors if name not in names]
        size = sum(map(reading.size, names)) // model.n_blocks
        if reading.likelihood is not dist.Normal or len(others) > 1 or not 0 < size <= MAX_WEIGHTS:
            return None
        gamma = reading.gamma_prior(others[0]) if others else None
        if others and (gamma is None or len(gamma.a) != model.n_blocks):
            return None
        noise = gamma.site if gamma else None
        if not _is_linear(reading, MEAN, names):
            return None
        if any(latents_of(reading.forms["prior", name, "loc"]) for name in names):
            return None
        scaled = [("likelihood",), *(("prior", name) for name in names)]
        if not all(_follows_noise(reading, normal, noise) for normal in scaled):
            return None
        _check_size(model.n_blocks, size)
        if (prior := _prior(reading, names, gamma)) is None:
            return None
        zeros = np.zeros((model.n_blocks, 1))
        design, value_design, transform = _designs(reading, names)
        return cls(
            weights=prior,
            observations=np.zeros((model.n_arms, 1)),
            rows=zeros,
            prior_weights=prior,
            a=gamma.a if gamma else zeros,
            shared=not model.independent,
            n_features=model.n_features,
            sites=tuple(map(reading.site, names)),
            noise=noise,
            design=design,
            value_design=value_design,
            transform=transform,
        )

    @property
    def _names(self) -> tuple[str, ...]:
        return tuple(site.name for site in self.sites)

    def with_arm(self, model: Model | None, rng: Random) -> Self | None:
        if model is None or model.structure.layout is Layout.HIERARCHICAL:
            return None
        none = np.zeros((1, 1))
        grown = self.replace(observations=appended(np.asarray(self.observations), none))
        designs = self.design, self.value_design
        tables = self.transform is None and all(isinstance(x, TabulatedDesign) for x in designs)
        if not tables or model.arm_settings or model.structure.sees_index:
            grown = grown.replace(**_designs(Reading(model), self._names)._asdict())
        if self.shared:
            return grown
        _check_size(model.n_arms, self.weights.mean.shape[1])
        prior: Weights | None = self.prior_weights.take(slice(1))
        a = self.a[:1]
        if model.arm_settings:
            new = Reading(model.select(slice(-1, None)))
            gamma = new.gamma_prior(self.noise.name) if self.noise else None
            prior, a = _prior(new, self._names, gamma), gamma.a if gamma else none
        if prior is None:
            return None
        return grown.replace(
            weights=self.weights.followed_by(prior),
            prior_weights=self.prior_weights.followed_by(prior),
            rows=appended(np.asarray(self.rows), none),
            a=appended(np.asarray(self.a), np.asarray(a)),
        )

    def inherit(self, old: Self, model: Model, old_model: Model, rng: Random) -> Self:
        if not old.count.any():
            return self

        def extend(fresh: Array, learned: Array) -> np.ndarray:
            return np.concatenate([learned, fresh[len(learned) :]])

        columns = self._columns_of(old)
        if columns is None or not self._keeps_features(old, model, old_model, columns):
            raise ModelError(
                "With these settings the arm has new features, so what it has taught no longer "
                "holds. Add it under a new label."
                if model.n_arms == old_model.n_arms
                else "With this arm, the model may give the other arms new features, so what they "
                "have taught no longer holds. Make each arm's features independent of the other "
                "arms, and index per-arm weights by `arm` alone."
            )
        blocks = len(old.rows)
        first, rest = self.weights.take(slice(blocks)), self.weights.take(slice(blocks, None))
        first = first.plus_difference(old.weights, old.prior_weights, columns)
        return self.replace(
            weights=first.followed_by(rest),
            observations=extend(self.count, old.count),
            rows=extend(self.rows, old.rows),
        )

    def _columns_of(self, old: Self) -> np.ndarray | None:
        """Return where the terms of a model with fewer arms are now, if its sites only grew."""
        if (self._names, self.shared) != (old._names, old.shared):
            return None
        found = []
        for now, then in zip(self._columns_by_site(), old._columns_by_site(), strict=True):
            if now.ndim != then.ndim or np.less(now.shape, then.shape).any():
                return None
            found.append(now[tuple(map(slice, then.shape))].ravel())
        return np.append(np.concatenate(found), -1)

    def _columns_by_site(self) -> list[np.ndarray]:
        """Return `columns`, each in the shape of its site."""
        pairs = zip(self.columns(), self.sites, strict=True)
        return [columns.reshape((-1,) * site.own + site.shape) for columns, site in pairs]

    def _keeps_features(
        self, old: Self, model: Model, old_model: Model, columns: np.ndarray
    ) -> bool:
        """Prove that every row so far has the features that it had."""
        terms, tried = Terms(self._names, MEAN), np.flatnonzero(old.count)
        if all(terms.is_affine_in_context(x.structure) for x in (model, old_model)):
            # A table holds the features at every context.
            table, sigma = _table_at(model, terms, tried)
            old_table, old_sigma = _table_at(old_model, terms, tried)
            placed = np.zeros_like(table)
            placed[:, columns] = old_table
            same_features = np.allclose(table, placed, ROUNDING, 0)
            return same_features and np.allclose(sigma, old_sigma, ROUNDING, 0)
        uses = model_keys(terms.uses(model.structure))
        used = [key[1] for key in uses if key[0] == "setting"]
        same = all(model.gives_the_same(old_model, arm, used) for arm in tried.tolist())
        apart = all(x.structure.rows_keep_apart for x in (model, old_model))
        return same and apart and model.source.stacked == old_model.source.stacked


def _table_at(model: Model, terms: Terms, arms: np.ndarray) -> tuple[Array, Array]:
    """Return some arms' rows of the tabulated design, and their σ."""
    design = ComputedDesign(model, terms).tabulated()
    return design.table[arms % len(design.table)], design.sigma[arms % len(design.sigma)]


class _Designs(NamedTuple):
    """The fields of a regression that follow the table of arms."""

    design: Design
    value_design: Design
    transform: Evaluated | None = None


def _designs(reading: Reading, names: tuple[str, ...]) -> _Designs:
    design = ComputedDesign(reading.model, Terms(names, MEAN)).cheapest()
    if not _is_linear(reading, VALUE, names):
        return _Designs(design, design, Evaluated(reading.model))
    if not reading.structure.value_site:
        return _Designs(design, design)
    return _Designs(design, ComputedDesign(reading.model, Terms(names, VALUE)).cheapest())


def _check_size(blocks: int, size: int) -> None:
    if blocks * size**2 > MAX_ELEMENTS:
        raise ValueError(
            f"{blocks:,} arms with {size:,} weights each are past the limit: arms × weights² "
            f"may be {MAX_ELEMENTS:,}. Share the weights in a joint model, or use fewer features."
        )


def _is_linear(reading: Reading, output: ModelKey, names: tuple[str, ...]) -> bool:
    return reading.forms[output].affine and latents_of(reading.forms[output]) <= set(names)


def _follows_noise(reading: Reading, normal: tuple[str, ...], noise: Parameter | None) -> bool:
    """Say whether a Normal's variance is fixed, or else divided by the unknown precision."""
    return any(
        reading.forms[*normal, name].powers
        == ({("latent", noise.name): -noise.power * power / 2} if noise else {})
        for name, power in SPREADS.items()
        if (*normal, name) in reading.forms
    )


def _prior(reading: Reading, names: tuple[str, ...], gamma: GammaPrior | None) -> Weights | None:
    blocks = reading.model.n_blocks
    mean = np.hstack([reading.prior(name, "loc").reshape(blocks, -1) for name in names])
    root = _block_diagonal([part for name in names for part in _roots(reading, name)])
    if not (np.diagonal(root, axis1=1, axis2=2) > 0).all():
        return None
    squares = 2 * gamma.rate if gamma else np.zeros((blocks, 1))
    return Weights(mean[..., None], root[..., None], squares)


def _roots(reading: Reading, name: str) -> list[np.ndarray]:
    """Return square roots (blocks, size, size) of the covariances of a site's independent parts."""
    blocks = reading.model.n_blocks
    if reading.priors[name] is dist.Normal:
        scale = reading.prior(name, "scale").reshape(blocks, -1)
        return [scale[..., None] * np.eye(scale.shape[1])]
    lower = reading.at(("prior", name, "scale_tril"))
    return list(lower.reshape(blocks, -1, *lower.shape[-2:]).swapaxes(0, 1))


def _block_diagonal(parts: list[np.ndarray]) -> np.ndarray:
    ends = np.cumsum([part.shape[1] for part in parts])
    whole = np.zeros((len(parts[0]), ends[-1], ends[-1]))
    for part, end in zip(parts, ends, strict=True):
        whole[:, end - part.shape[1] : end, end - part.shape[1] : end] = part
    return whole
