"""A posterior as ArviZ data."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from arviz_base import from_dict

from bayesbandit.diagnostics import axes, predictive, text
from bayesbandit.diagnostics.observations import typical_context, unweighted
from bayesbandit.diagnostics.predictive import Latents
from bayesbandit.diagnostics.subject import Subject
from bayesbandit.inference.fit import Fit
from bayesbandit.model.model import Model
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.host import over_lanes
from bayesbandit.numerics.random import NumpyRandom

# Draws are cut until a group holds no more numbers than the budget, 80 MB.
MAX_DRAWS, MIN_DRAWS, BUDGET = 4000, 100, 10_000_000
PRIOR_DRAWS = 1000
MAX_ROWS = 20_000  # leaves 500 draws, about the fewest that PSIS can work with
# How independent chains add up to one of all copies. Other statistics are averaged.
JOINED: dict[str, Any] = {"diverging": np.any, "energy": np.sum, "lp": np.sum, "n_steps": np.max}
TAKEN = {"chain", "draw", "arm", "feature", "row", "value"}  # a site of such a name gains a "_"


def to_arviz(
    subject: Subject, rows: Rows | None, context: Array | None, generator: np.random.Generator
) -> xr.DataTree:
    """Return the tree of `Bandit.to_arviz`."""
    model, posterior = subject.require_model(), subject.state.posterior
    attrs: dict[str, Any] = {"inference_library": "bayesbandit", "route": posterior.route}
    context = typical_context(subject, rows) if context is None else context
    rows = None if rows is None else unweighted(rows, MAX_ROWS)[0]
    n_rows = 0 if rows is None else len(rows.arm)
    attrs |= {"observations": float(subject.state.seen[0]), "rows": n_rows}
    if context is not None:
        attrs["context"] = context[:, 0].tolist()

    most = max(MIN_DRAWS, BUDGET // max(predictive.size(model), n_rows))
    fit, chains, kept = posterior.fit(NumpyRandom(generator)), 1, slice(None)
    if fit is None:
        latents = predictive.draw(posterior, min(most, MAX_DRAWS), generator)
    else:
        chains, length = next(iter(fit.latents.values())).shape[:2]
        kept = slice(None, None, -(-chains * length // most))
        latents = {
            name: np.moveaxis(x[:, kept].reshape(-1, *x.shape[2:]), 0, -1)
            for name, x in fit.latents.items()
        }
    prior = predictive.draw(subject.prior, min(most, PRIOR_DRAWS), generator)

    layout = Layout(subject, axes.meanings(model, latents))
    groups = {
        "posterior": layout.sites(latents, context, chains),
        "prior": layout.sites(prior, context, 1),
    }
    sizes = groups["posterior"].sizes
    groups["sample_stats"] = layout.sample_stats(fit, kept, chains, sizes["draw"])
    if rows is not None:
        groups |= layout.rows(rows, latents, prior, chains, generator)
    for group in groups.values():
        group.attrs |= attrs
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


class Layout:
    """Names the axes of a subject's arrays, and leaves out the arms that were removed."""

    def __init__(self, subject: Subject, meanings: dict[str, list[str | None]]) -> None:
        self.subject, self.model, self.meanings = subject, subject.require_model(), meanings
        self.labels = np.array(text.coordinates(subject.labels))
        features = subject.feature_names or range(self.model.program.n_features or 0)
        self.coords = {"arm": self.labels[subject.offered], "feature": np.array(features)}

    def sites(self, latents: Latents, context: Array | None, chains: int) -> xr.Dataset:
        """Return the latents, the deterministic sites that ignore the rows, and the value."""
        n, names = next(iter(latents.values())).shape[-1], set(self.meanings) - set(latents)
        sites = dict(latents)
        if names:
            derived = over_lanes(_deterministics, self.model, latents)
            sites |= {name: derived[name] for name in sorted(names)}
        copies = [] if self.model.joint else ["arm"]
        arrays = {
            name + "_" * (name in TAKEN): (x, [*copies, *self.meanings[name]])
            for name, x in sites.items()
        }
        context = None if context is None else np.broadcast_to(context, (len(context), n))
        arrays["value"] = self.model.values(latents, context), ["arm"]

        dims: dict[str, list[str]] = {}
        data, coords = {}, {}
        for name, (x, meanings) in arrays.items():
            dims[name] = []
            for axis, meaning in enumerate(meanings):
                dim = f"{name}_dim_{axis}"
                if meaning is not None:
                    repeats = meanings[:axis].count(meaning)
                    dim = f"{meaning}_{repeats + 1}" if repeats else meaning
                    coords[dim] = self.coords[meaning]
                if meaning == "arm":
                    x = x.take(self.subject.offered, axis)
                dims[name].append(dim)
            data[name] = np.moveaxis(x, -1, 0).reshape(chains, -1, *x.shape[:-1])
        return _dataset(data, dims, coords)

    def sample_stats(self, fit: Fit | None, kept: slice, chains: int, draws: int) -> xr.Dataset:
        """Return NUTS's statistics for all copies together, and each copy's figures."""
        copies = [0] if self.model.joint else self.subject.offered
        by_draw = {"weight": np.full((chains, draws), 1 / (chains * draws))}
        if fit is None:
            return _dataset(by_draw, {}, {})
        for name, x in fit.sample_stats.items():
            by_draw[name] = JOINED.get(name, np.mean)(x[:, kept][..., copies], axis=-1)
        stats = _dataset(by_draw, {}, {})
        for name in ("weight_ess", "diversity", "pareto_k", "steps"):
            if (x := getattr(fit, name)) is not None:
                by_arm = {"arm": self.coords["arm"]}
                stats[name] = x[0] if self.model.joint else xr.DataArray(x[copies], by_arm)
        return stats

    def rows(
        self,
        rows: Rows,
        latents: Latents,
        prior: Latents,
        chains: int,
        generator: np.random.Generator,
    ) -> dict[str, xr.Dataset]:
        """Return the groups that have one entry for each row."""
        model, support, n = self.model, self.subject.support, len(rows.arm)
        assert support is not None and self.subject.observed is not None
        name = self.subject.observed + "_" * (self.subject.observed in TAKEN)
        coords = {"row": np.arange(n)}

        def rewards(x: Array) -> Array:  # ArviZ tells counts from amounts by their type
            return x.astype(np.int64) if support.integer and (abs(x) < 2**63).all() else x

        def by_draw(x: Array, chains: int) -> xr.Dataset:
            return _dataset({name: x.reshape(chains, -1, n)}, {name: ["row"]}, coords)

        constant = xr.Dataset({"chosen": ("row", self.labels[rows.arm])}, coords)
        if "trials" in model.program.takes:
            constant["trials"] = "row", rows.trials
        if rows.context is not None:
            by_feature = coords | {"feature": self.coords["feature"]}
            constant["context"] = xr.DataArray(rows.context.T, by_feature)
        groups = {
            "observed_data": xr.Dataset({name: ("row", rewards(rows.reward))}, coords),
            "constant_data": constant,
            "log_likelihood": by_draw(predictive.log_likelihood(model, latents, rows), chains),
        }
        for group, draws, count in (("posterior", latents, chains), ("prior", prior, 1)):
            if (x := predictive.replicate(model, draws, rows, generator)) is not None:
                groups[f"{group}_predictive"] = by_draw(rewards(x), count)
        return groups


def _dataset(data: dict[str, Array], dims: dict[str, Any], coords: dict[str, Any]) -> xr.Dataset:
    tree = from_dict({"posterior": data}, sample_dims=["chain", "draw"], dims=dims, coords=coords)
    return tree["posterior"].to_dataset()


@jax.jit
def _deterministics(model: Model, latents: Latents) -> dict[str, Array]:
    def sites(arm: Array, latents: Latents) -> dict[str, Array]:
        return jax.tree.map(jnp.asarray, model.trace(latents, arm).deterministics)

    def at_draw(latents: Latents) -> dict[str, Array]:
        arms = jnp.arange(model.n_arms)
        return sites(arms[0], latents) if model.joint else jax.vmap(sites)(arms, latents)

    return jax.vmap(at_draw, -1, -1)(latents)
