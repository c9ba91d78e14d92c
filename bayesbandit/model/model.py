"""A model that has been read: its structure, its numbers and its table of arms."""

import math
from collections.abc import Iterable, Mapping
from typing import Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from bayesbandit.errors import ModelError
from bayesbandit.model import reading
from bayesbandit.model.contract import blaming_the_model
from bayesbandit.model.rows import Rows
from bayesbandit.model.settings import MISSING, same_setting
from bayesbandit.model.source import ARM, CONTEXT, KEY, OUTCOME, TRIALS, ModelKey, Source
from bayesbandit.model.structure import (
    LOG_FACTORS,
    VALUE,
    Derivation,
    Layout,
    ModelStructure,
    index_fault,
    known,
)
from bayesbandit.model.support import Support
from bayesbandit.numerics.arrays import Array, Numeric, appended, namespace, put
from bayesbandit.numerics.compiling import on_host
from bayesbandit.numerics.records import Record, cached, static
from bayesbandit.tracing.graph import Key, Links

Latents: TypeAlias = Mapping[str, Array]
"""By site: (arms, *shape, lanes) if each arm has its own, and otherwise (*shape, lanes)."""

_Data: TypeAlias = Mapping[ModelKey, Numeric | None]

CHANGED = (
    "The model no longer computes what it did when the bandit was built: something that it reads, "
    "such as a global or an object in its closure, has changed. Restore that, or pass it as a "
    "setting."
)


class Model(Record):
    """A reward model for some arms. It is a pytree, and all its numbers are leaves.

    The arms fall into *blocks* that share no latent: one for each independent arm, or else one for
    them all. Whoever asks by block and by arm needs to know nothing more of the layout.

    Attributes
    ----------
    constants
        The numbers that the function holds itself, as one vector.
    settings
        The settings that all arms get whole.
    arm_settings, index
        The table of arms: each one's own settings (arms, ...), and the index that the model sees.
    """

    structure: ModelStructure = static()
    source: Source = static()
    constants: Array
    settings: dict[str, Array]
    arm_settings: dict[str, Array]
    index: Array

    @property
    def n_arms(self) -> int:
        return len(self.index)

    @property
    def n_features(self) -> int | None:
        return self.structure.graph.inputs[CONTEXT].shape[0] or None

    @property
    def independent(self) -> bool:
        """Whether each arm is a block of its own."""
        return self.structure.layout is Layout.INDEPENDENT

    @property
    def n_blocks(self) -> int:
        return self.n_arms if self.independent else 1

    def block_of(self, arm: Array | int) -> Array | int:
        return arm if self.independent else 0 * arm

    def blocks_of(self, arms: Array) -> Array:
        """Return the block of each of some arms, or a single one if that has them all."""
        return arms if self.independent else np.zeros(1, int)

    def arms_of(self, block: Array | int) -> Array:
        """Return the arms of one block."""
        return namespace(block).reshape(block, 1) if self.independent else np.arange(self.n_arms)

    def by_block(self, by_arm: Array) -> Array:
        """Sum (arms, ...) over each block's arms."""
        return by_arm if self.independent else by_arm.sum(0, keepdims=True)

    def shape_of(self, site: str) -> tuple[int, ...]:
        """Return the shape of a site for all arms, without the lanes."""
        found = self.structure.sites[site]
        return (self.n_arms, *found.shape) if found.own else found.shape

    @property
    def size(self) -> int:
        """How many numbers one draw of all latents and values holds."""
        return self.n_arms + sum(math.prod(self.shape_of(name)) for name in self.structure.priors)

    def select(self, arms: Array | slice) -> Self:
        """Return the model of some rows of the table, which may repeat."""

        def rows(x: Array) -> Array:
            return jnp.asarray(x)[arms] if isinstance(arms, jax.Array) else x[arms]

        own = {name: rows(x) for name, x in self.arm_settings.items()}
        index = rows(self.index)
        return type(self)(self.structure, self.source, self.constants, self.settings, own, index)

    def take(self, latents: Latents, arms: Array | slice) -> Latents:
        """Return the latents that go with `select(arms)`."""
        sites = self.structure.sites
        return {name: x[arms] if sites[name].own else x for name, x in latents.items()}

    def settings_of(self, arm: int) -> dict[str, object]:
        """Return what one arm is given: its own settings and the shared ones."""
        whole = {k: x[arm] if k in self.source.stacked else x for k, x in self.settings.items()}
        return {**self.source.shared, **whole, **{k: x[arm] for k, x in self.arm_settings.items()}}

    def key_of(self, arm: int) -> bytes:
        """Return bytes that two arms share only if they are exchangeable."""
        return b"".join(x[arm].tobytes() for x in self._columns)

    def gives_the_same(self, other: Self, arm: int, names: Iterable[str] | None = None) -> bool:
        """Say whether two models give an arm the same settings: all, or those that are named."""
        mine, theirs = self.settings_of(arm), other.settings_of(arm)
        names = mine | theirs if names is None else names
        return all(same_setting(mine.get(name), theirs.get(name)) for name in names)

    def first_like(self, arm: int) -> int:
        """Return the first arm that is exchangeable with this one."""
        same = [(x == x[arm]).reshape(self.n_arms, -1).all(1) for x in self._columns]
        return int(np.logical_and.reduce(same).argmax()) if same else 0

    @cached
    def exchangeable_arms(self) -> np.ndarray:
        """For each arm, the first that is proved exchangeable with it, which may be itself."""
        if not self._columns:
            return np.zeros(self.n_arms, int)
        table = np.column_stack([x.reshape(self.n_arms, -1) for x in self._columns])
        _, first, inverse = np.unique(table, return_index=True, return_inverse=True, axis=0)
        return first[inverse.ravel()]

    @property
    def _columns(self) -> list[Array]:
        return [*self.arm_settings.values(), *[self.index] * self.structure.sees_index]

    @cached
    def support(self) -> Support:
        return Support.of(self.structure, self.evaluate)

    def evaluate(
        self,
        outputs: tuple[Key, ...] | Derivation,
        latents: Latents | None = None,
        *,
        unconstrained: Latents | None = None,
        context: Array | None = None,
        trials: Numeric = 1.0,
        reward: Numeric = 0.0,
        key: Array | None = None,
    ) -> list[Array]:
        """Compute some outputs of the graph for each arm and lane: (..., arms or 1, lanes or 1).

        The data has those last two axes too, and a latent or a context that is not given is all
        ones. It runs on NumPy unless it is given a JAX array.
        """
        latents, free = latents or {}, unconstrained or {}
        links: Links = ()
        if free:
            links = tuple((("latent", k), ("constrain", k)) for k in free if k not in latents)
        runner = self.structure.runner(outputs, links)
        data: _Data = {CONTEXT: context, TRIALS: trials, OUTCOME: reward, KEY: key}
        arrays = self._inputs(runner.inputs, latents, free, data)  # type: ignore[arg-type]
        given = (*latents.values(), *free.values(), *data.values(), self.constants, self.index)
        traced = [x for x in given if type(x) is not np.ndarray and isinstance(x, jax.Array)]
        if not traced:
            return runner.on_numpy(arrays)  # type: ignore[arg-type, return-value]
        narrow = jnp.result_type(float) == np.float32 or any(x.dtype == np.float32 for x in traced)
        return [*runner.on_jax(arrays, narrow)]

    def _inputs(
        self, names: Iterable[ModelKey], latents: Latents, free: Latents, data: _Data
    ) -> list[Array]:
        """Return some inputs of the graph, each with the arms and the lanes as its last axes."""
        structure, arrays = self.structure, []
        x: Numeric | None
        for name in names:
            kind = name[0]
            if kind == "constant":
                where, shape = structure.constants[name]
                x = self.constants[where].reshape(*shape, 1, 1)
            elif kind == "setting":
                if (own := self.arm_settings.get(name[1])) is None:
                    x = self.settings[name[1]][..., None, None]
                else:
                    x = _arms_last(own[..., None])
            elif kind == "row":
                x = self.index[:, None] if name == ARM else data[name]
            elif (x := (latents if kind == "latent" else free).get(name[1])) is not None:
                x = _arms_last(x) if structure.sites[name[1]].own else x[..., None, :]
            if x is None or isinstance(x, float):
                x = np.full((*structure.graph.inputs[name].shape, 1, 1), 1.0 if x is None else x)
            arrays.append(x)
        return arrays

    def of_sites(
        self,
        kind: str,
        names: Iterable[str],
        latents: Latents,
        *,
        unconstrained: Latents | None = None,
    ) -> dict[str, Array]:
        """Compute the outputs (`kind`, site) for some sites, laid out as latents are."""
        names, sites = tuple(names), self.structure.sites
        outputs = tuple((kind, name) for name in names)
        results = self.evaluate(outputs, latents, unconstrained=unconstrained)
        lanes = max(x.shape[-1] for given in (latents, unconstrained or {}) for x in given.values())
        found = {}
        for name, x in zip(names, results, strict=True):
            xp, arms = namespace(x), self.n_arms if sites[name].own else x.shape[-2]
            x = xp.broadcast_to(x, (*x.shape[:-2], arms, lanes))
            found[name] = xp.moveaxis(x, -2, 0) if sites[name].own else x[..., 0, :]
        return found

    def constrained(self, unconstrained: Latents) -> dict[str, Array]:
        """Map latents from unconstrained space to their supports."""
        return self.of_sites("constrain", unconstrained, {}, unconstrained=unconstrained)

    def log_priors(self, latents: Latents) -> list[np.ndarray]:
        """Return each latent's log density and then the factors', over all arms: (draws,)."""
        structure, draws = self.structure, next(iter(latents.values())).shape[-1]
        terms = [self.n_arms if structure.sites[name].own else 1 for name in structure.priors]
        found = self.evaluate((*structure.outputs("log_prior"), LOG_FACTORS), latents)
        with np.errstate(all="ignore"):
            pairs = zip(found, (*terms, self.n_blocks), strict=True)
            return [np.broadcast_to(x, (n, draws)).sum(0) for x, n in pairs]

    def at_rows(
        self, outputs: tuple[Key, ...] | Derivation, latents: Latents, rows: Rows
    ) -> list[Array]:
        """Compute some outputs for each row, at the same draws of latents: (..., rows, draws)."""
        context = None if rows.context is None else rows.context[..., None]
        trials, reward = _as_column(rows.trials), _as_column(rows.reward)
        model, latents = self.select(rows.arm), self.take(latents, rows.arm)
        return model.evaluate(outputs, latents, context=context, trials=trials, reward=reward)

    def values(self, latents: Latents, context: Array | None) -> Array:
        """Return the arms' values (arms, lanes), at `context` (features, lanes or 1)."""
        context = None if context is None else context[:, None]
        (values,) = self.evaluate((VALUE,), latents, context=context)
        lanes = max(x.shape[-1] for x in (values, *latents.values()))
        shape = self.n_arms, lanes
        return values if values.shape == shape else namespace(values).broadcast_to(values, shape)

    def values_of_draws(self, latents: Latents, context: Array | None, draws: int) -> Array:
        """Return values (arms, draws, lanes) at latents whose last axis is draws × lanes."""
        if context is not None and context.shape[1] > 1:
            context = namespace(context).tile(context, draws)
        return self.values(latents, context).reshape(self.n_arms, draws, -1)

    def values_of_pairs(self, latents: Latents, context: Array | None) -> Array:
        """Return values (arms, lanes, draws) for every lane of `context` at every draw."""
        if context is None or context.shape[1] == 1:
            return self.values(latents, context)[:, None]
        if self.n_arms > 1:
            arms = [slice(arm, arm + 1) for arm in range(self.n_arms)]
            parts = (self.select(a).values_of_pairs(self.take(latents, a), context) for a in arms)
            return np.concatenate(list(parts))
        # The rows of context take the place of the arms.
        (values,) = self.evaluate((VALUE,), latents, context=context[..., None])
        draws = next(iter(latents.values())).shape[-1]
        return np.broadcast_to(values, (context.shape[1], draws))[None]

    def index_faults(self, context: Array | None) -> Array:
        """Say for each arm and lane of `context` whether the model takes an index out of range."""
        return self.evaluate(index_fault, context=None if context is None else context[:, None])[0]

    def spelled(self, latents: Latents) -> dict[str, Array]:
        """Put the axis of the arms where the function has it. If it has none, that is first."""
        sites = self.structure.sites
        return {k: namespace(x).moveaxis(x, 0, sites[k].arm_axis or 0) for k, x in latents.items()}

    def unspelled(self, latents: Latents) -> dict[str, Array]:
        """Undo `spelled`."""
        sites = self.structure.sites
        return {k: namespace(x).moveaxis(x, sites[k].arm_axis or 0, 0) for k, x in latents.items()}

    def as_observed(self, rows: Rows) -> Rows:
        """Return live rows as the function takes them."""
        return rows.as_bernoulli() if self.structure.counts_successes else rows

    def with_arm(self, arm: int, given: Mapping[str, object]) -> Self | None:
        """Give an arm its own settings, where the arm after the last is a new one.

        Return None if the function must be read again for that.
        """
        source, n_arms, shared = self.source, self.n_arms, self.source.shared
        if not self.structure.resizable:
            return None
        settings, own, index = self.settings, dict(self.arm_settings), self.index
        for name in {**source.defaults, **own, **given}:
            value = given.get(name, source.defaults.get(name, shared.get(name, MISSING)))
            if name not in own:
                if source.takes_arm or name not in shared:
                    return None
                if same_setting(value, shared[name]):
                    continue
            if (numbers := source.as_input(name, value)) is None:
                return None
            if name not in own:  # the first arm to differ gives the table a column
                own[name] = np.broadcast_to(settings[name], (n_arms, *numbers.shape))
                settings = {k: x for k, x in settings.items() if k != name}
            if arm == n_arms:
                own[name] = appended(own[name], numbers[None])  # type: ignore[arg-type]
            else:
                own[name] = put(own[name], arm, numbers)
        if arm == n_arms:
            index = appended(index, np.array([arm]))  # type: ignore[arg-type]
        return type(self)(self.structure, source, self.constants, settings, own, index)

    def check_unchanged(self) -> None:
        """Trace the function again, and raise unless it gives what it gave at first."""
        structure, constants = _read_again(self.source)
        same_numbers = np.array_equal(constants, self.constants, equal_nan=True)
        if structure.identity != self.structure.identity or not same_numbers:
            raise ModelError(CHANGED)

    def same_as(self, other: Self) -> bool:
        """Say whether two models are proved to be one."""
        if self.structure.identity != other.structure.identity or self.n_arms != other.n_arms:
            return False
        mine, theirs = (model.settings | model.arm_settings for model in (self, other))
        same_numbers = np.array_equal(self.constants, other.constants, equal_nan=True)
        return same_numbers and all((mine[k] == theirs[k]).all() for k in mine)

    def __reduce__(self) -> tuple[object, ...]:
        # A graph cannot be pickled. Its numbers can, so later changes to those do not matter.
        numbers = self.constants, self.settings, self.arm_settings, self.index
        return _unpickled, (self.structure.identity, self.source, *numbers)


def _arms_last(x: Array) -> Array:
    """Move the first axis to before the last."""
    return x if x.ndim == 2 else x.transpose(*range(1, x.ndim - 1), 0, x.ndim - 1)


def _as_column(x: Numeric) -> Numeric:
    return x if isinstance(x, float | int) or not x.ndim else x[..., None]


def _read_again(source: Source) -> tuple[ModelStructure, np.ndarray]:
    with on_host(), blaming_the_model():
        return reading.read(source)


def _unpickled(
    identity: str,
    source: Source,
    constants: Array,
    settings: dict[str, Array],
    arm_settings: dict[str, Array],
    index: Array,
) -> Model:
    structure = known(identity) or _read_again(source)[0]
    if structure.identity != identity:
        raise ModelError(f"{CHANGED} Between versions of JAX or NumPyro, use save and load.")
    return Model(structure, source, constants, settings, arm_settings, index)
