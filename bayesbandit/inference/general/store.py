"""Where a general route keeps its evidence, and the sufficient statistics that often suffice."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from bayesbandit.inference.evidence import by_lane, in_one_lane
from bayesbandit.inference.general import families, leaves
from bayesbandit.inference.general.cloud import Cloud
from bayesbandit.inference.general.families import Family, Statistics
from bayesbandit.inference.general.target import Data, dimension
from bayesbandit.model.contract import Checked
from bayesbandit.model.model import Model
from bayesbandit.model.outline import latents_of
from bayesbandit.model.rows import Rows
from bayesbandit.model.trace import Trace
from bayesbandit.numerics.arrays import Array, Record, namespace, static, widen
from bayesbandit.numerics.host import float64_on_cpu


class Store(Record, ABC):
    """All evidence.

    Attributes
    ----------
    count
        Each arm's observations, (arms, lanes).
    resolution
        The one deviation assumed among an arm's rewards while they are all the same, (arms, 1).
    """

    count: Array
    resolution: Array

    def moved(self, model: Model) -> int:
        """Count the latents of a copy that cannot be integrated out."""
        return dimension(model)

    @property
    @abstractmethod
    def size(self) -> Array:
        """How many rows are held one by one: a number, or (lanes,)."""

    @abstractmethod
    def learn(self, rows: Rows, model: Model, cloud: Cloud) -> tuple[Self, Array, Array]:
        """Add live rows. Also return the copies that they reach, and their log likelihoods."""

    @abstractmethod
    def observe(self, rows: Rows, model: Model, cloud: Cloud) -> tuple[Self, Array]:
        """Add a row in each lane. Also return its log likelihood at its copy's draws."""

    @abstractmethod
    def scaled(self, factor: Array) -> Self:
        """Multiply all evidence by `factor`."""

    @abstractmethod
    def merged(self, other: Self, base: Self) -> Self:
        """Add what `other` has and its ancestor `base` has not."""

    @abstractmethod
    def inherit(self, old: Any) -> Self:
        """Fill this empty store with the evidence of one that has fewer arms."""

    @abstractmethod
    def widen(self, lanes: int, steps: int) -> Self:
        """Copy the one lane to `lanes` runs, each with room for `steps` more rows."""

    @abstractmethod
    def select(self, model: Model, lane: Array, copy: Array) -> Data:
        """Return the evidence of one copy in one lane."""

    def overflowed(self) -> Array:
        """Say for each lane whether it was given more rows than it has room for."""
        return False


class Summary(Data):
    """The statistics of a copy's arms, each (arms,)."""

    statistics: Statistics
    family: Family = static()
    conjugate: leaves.Leaf | None = static()

    @property
    def leaf(self) -> leaves.Leaf | None:
        return self.conjugate

    def features(self, trace: Trace) -> Array:
        columns = self.family.features(trace.likelihood)
        return jnp.stack([jnp.broadcast_to(x, trace.reward.shape) * 1.0 for x in columns], -1)

    def log_likelihoods(self, model: Model, trace: Trace, split: Array, stop: Array) -> Array:
        # A list is not stacked, so that the compiler can fuse each feature into its use.
        features = self.family.features(trace.likelihood)
        total = self.family.log_likelihood([jnp.asarray(x) for x in features], self.statistics)
        return jnp.zeros_like(total.sum()), total.sum()


class Summed(Store):
    """Sufficient statistics for each arm, which take constant time and memory."""

    statistics: Statistics
    family: Family = static()
    leaf: leaves.Leaf | None = static()

    @classmethod
    def find(cls, checked: Checked) -> Self | None:
        """Return an empty store, if the model's rows are proved to need no more than this."""
        if (family := _family(checked)) is None:
            return None
        n_arms = checked.model.n_arms
        nothing = Rows(np.zeros(2, int), np.ones(2), weight=np.zeros(2))
        statistics = family.statistics(nothing, in_one_lane(nothing.arm, n_arms))
        zeros = np.zeros((n_arms, 1))
        return cls(zeros, zeros, statistics, family, leaves.find(checked.outline))

    def moved(self, model: Model) -> int:
        return dimension(model) - (0 if self.leaf is None else model.n_arms)

    @property
    def size(self) -> Array:
        return 0

    def _plus(self, count: Array, statistics: Sequence[Any]) -> Self:
        total = tuple(x + y for x, y in zip(self.statistics, statistics, strict=True))
        return self.replace(count=self.count + count, statistics=total)

    def _gain(self, cloud: Cloud, news: Statistics, lane: Array, arm: Array) -> Array:
        """Return the log likelihood of the news of some arms at their draws: (arms, n)."""
        features = cloud.features.reshape(len(cloud.features), -1, *cloud.features.shape[-2:])
        own = jax.tree.map(lambda x: x[arm, lane, None] if np.ndim(x) else x, news)
        return self.family.log_likelihood(features[lane, arm].swapaxes(0, 1), own)

    def learn(self, rows: Rows, model: Model, cloud: Cloud) -> tuple[Self, Array, Array]:
        if len(rows.arm) == 1:  # as plain numbers, a row takes a fraction of the time
            row = rows.each(np.ndarray.item)
            news, chosen = self.family.statistics(row, float), np.zeros_like(self.count)
            chosen[row.arm] = 1
            copy, within = (0, row.arm) if model.joint else (row.arm, 0)
            gain = self.family.log_likelihood(cloud.features[0, copy, within], news)
            return self._plus(chosen * row.count, [x * chosen for x in news]), copy, gain
        by_arm = in_one_lane(rows.arm, len(self.count))
        count, news = by_arm(rows.count), self.family.statistics(rows, by_arm)
        arms = np.flatnonzero(count)
        gain = self._gain(cloud, news, 0, arms)
        if model.joint:
            return self._plus(count, news), np.zeros(1, int), gain.sum(0, keepdims=True)
        return self._plus(count, news), arms, gain

    def observe(self, rows: Rows, model: Model, cloud: Cloud) -> tuple[Self, Array]:
        by_arm = by_lane(rows.arm, len(self.count))
        news = self.family.statistics(rows, by_arm)
        gain = self._gain(cloud, news, jnp.arange(len(rows.arm)), rows.arm)
        return self._plus(by_arm(rows.count), news), gain

    def scaled(self, factor: Array) -> Self:
        statistics = tuple(x * factor for x in self.statistics)
        return self.replace(count=self.count * factor, statistics=statistics)

    def merged(self, other: Self, base: Self) -> Self:
        undone = base.scaled(-1.0)
        return self._plus(other.count, other.statistics)._plus(undone.count, undone.statistics)

    def inherit(self, old: Any) -> Self:
        extra = len(self.count) - len(old.count)
        held = old.count, old.statistics
        count, statistics = jax.tree.map(lambda x: np.pad(x, [(0, extra), (0, 0)]), held)
        return self.replace(count=count, statistics=statistics)

    def widen(self, lanes: int, steps: int) -> Self:
        return widen(self, lanes).replace(resolution=self.resolution)

    def select(self, model: Model, lane: Array, copy: Array) -> Summary:
        arms = slice(None) if model.joint else namespace(copy).reshape(copy, 1)
        own = jax.tree.map(lambda x: x[arms, lane], self.statistics)
        return Summary(0, self.family.untied(own, self.resolution[arms, 0]), self.family, self.leaf)


def _family(checked: Checked) -> Family | None:
    outline, model = checked.outline, checked.model
    uses = outline.log_likelihood.uses
    if "context" in uses or checked.observed in outline.altered:
        return None
    binomial, sized = outline.likelihood in families.BINOMIAL, "trials" in uses
    if binomial and latents_of(outline.forms.likelihood["total_count"]):
        return None
    if sized:
        forms = dict(outline.forms_in({"trials"}).likelihood)
        if not (binomial or outline.likelihood is dist.Poisson):
            return None
        size = forms.pop("total_count" if binomial else "rate")
        if size.powers != {"trials": 1} or any("trials" in form.uses for form in forms.values()):
            return None
    found = []

    def read(settings: Any) -> None:
        likelihood = model.replace(settings=settings).trace(None, 0).likelihood
        found.append(families.family_of(likelihood, sized))

    with float64_on_cpu():
        jax.eval_shape(read, model.settings)
    return found[0]
