"""A posterior as ArviZ data."""

from collections.abc import Callable, Mapping

import numpy as np
import xarray as xr
from arviz_base import from_dict

from bayesbandit.diagnostics import axes, predictive, text
from bayesbandit.diagnostics.averaging import mean_suffices, values_at
from bayesbandit.diagnostics.observations import unweighted
from bayesbandit.diagnostics.population import Population
from bayesbandit.inference.fit import Fit
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.model import Latents
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array
from bayesbandit.numerics.random import NumpyRandom

# Draws are cut until a group holds no more numbers than the budget, 80 MB.
MAX_DRAWS, MIN_DRAWS, BUDGET = 4000, 100, 10_000_000
PRIOR_DRAWS = 1000
MAX_ROWS = 20_000  # leaves 500 draws, about the fewest that PSIS can work with
# How the statistics of independent blocks combine. Other statistics are averaged.
OVER_BLOCKS: dict[str, Callable[..., Array]] = {
    "diverging": np.any,
    "energy": np.sum,
    "lp": np.sum,
    "n_steps": np.max,
}
RESERVED_NAMES = {
    "chain",
    "draw",
    "arm",
    "feature",
    "row",
    "value",
}  # a site of such a name gains a "_"


def to_arviz(
    snapshot: Snapshot,
    rows: Rows | None,
    population: Population | None,
    generator: np.random.Generator,
) -> xr.DataTree:
    """Return the tree of `Bandit.to_arviz`."""
    model, posterior = snapshot.require_model(), snapshot.posterior
    attrs: dict[str, object] = {
        "inference_library": "bayesbandit",
        "route": posterior.inference.route,
    }
    rows = None if rows is None else unweighted(model.as_observed(rows), MAX_ROWS)[0]
    n_rows = 0 if rows is None else len(rows.arm)
    attrs |= {"observations": float(snapshot.state.seen[0]), "rows": n_rows}
    if population is not None and mean_suffices(model, population):
        attrs["context"] = population.mean[:, 0].tolist()
    elif population is not None:
        attrs["contexts_averaged"] = population.size

    max_draws = max(MIN_DRAWS, BUDGET // max(model.size, n_rows))
    fit, chains, thinning = posterior.fit(NumpyRandom(generator)), 1, slice(None)
    if fit is None:
        latents = predictive.draw(posterior, min(max_draws, MAX_DRAWS), generator)
    else:
        chains = fit.chains or 1
        thinning = slice(None, None, -(-next(iter(fit.latents.values())).shape[-1] // max_draws))
        by_chain = {name: x.reshape(*x.shape[:-1], chains, -1) for name, x in fit.latents.items()}
        latents = {
            name: x[..., thinning].reshape(*x.shape[:-2], -1) for name, x in by_chain.items()
        }
    prior = predictive.draw(snapshot.posterior.prior(), min(max_draws, PRIOR_DRAWS), generator)

    labeller = Labeller(snapshot, axes.roles(model, latents))
    groups = {
        "posterior": labeller.sites(latents, population, chains),
        "prior": labeller.sites(prior, population, 1),
    }
    sizes = groups["posterior"].sizes
    groups["sample_stats"] = labeller.sample_stats(fit, thinning, chains, sizes["draw"])
    if rows is not None:
        groups |= labeller.rows(rows, latents, prior, chains, generator)
    for group in groups.values():
        group.attrs |= attrs
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), **groups})


class Labeller:
    """Names the axes of a bandit's arrays, and leaves out the arms that were removed."""

    def __init__(self, snapshot: Snapshot, roles: dict[str, list[str | None]]) -> None:
        self.snapshot, self.model, self.roles = snapshot, snapshot.require_model(), roles
        self.labels = np.array(text.coordinates(snapshot.arms.labels))
        features = snapshot.features.names or range(self.model.n_features or 0)
        self.coords = {"arm": self.labels[snapshot.arms.offered], "feature": np.array(features)}

    def sites(self, latents: Latents, population: Population | None, chains: int) -> xr.Dataset:
        """Return the latents, the deterministic sites that ignore the rows, and the value."""
        model = self.model
        sites = model.spelled(
            {
                **latents,
                **model.of_sites(
                    "deterministic", sorted(self.roles.keys() - latents.keys()), latents
                ),
            }
        )
        arrays = {
            name + "_" * (name in RESERVED_NAMES): (x, self.roles[name])
            for name, x in sites.items()
        }
        arrays["value"] = values_at(model, latents, population), ["arm"]

        dims: dict[str, list[str]] = {}
        data, coords = {}, {}
        for name, (x, roles) in arrays.items():
            dims[name] = []
            for axis, role in enumerate(roles):
                dim = f"{name}_dim_{axis}"
                if role is not None:
                    repeats = roles[:axis].count(role)
                    dim = f"{role}_{repeats + 1}" if repeats else role
                    coords[dim] = self.coords[role]
                if role == "arm":
                    x = x.take(self.snapshot.arms.offered, axis)
                dims[name].append(dim)
            data[name] = np.moveaxis(np.asarray(x), -1, 0).reshape(chains, -1, *x.shape[:-1])
        return _dataset(data, dims, coords)

    def sample_stats(self, fit: Fit | None, thinning: slice, chains: int, draws: int) -> xr.Dataset:
        """Return NUTS's statistics for all blocks together, and each block's figures."""
        blocks = np.unique(self.model.block_of(self.snapshot.arms.offered))
        by_draw = {"weight": np.full((chains, draws), 1 / (chains * draws))}
        if fit is None:
            return _dataset(by_draw, {}, {})
        for name, x in fit.sample_stats.items():
            by_draw[name] = OVER_BLOCKS.get(name, np.mean)(x[:, thinning][..., blocks], axis=-1)
        stats = _dataset(by_draw, {}, {})
        for name in ("weight_ess", "diversity", "pareto_k", "steps"):
            if (x := getattr(fit, name)) is not None:
                by_arm = {"arm": self.coords["arm"]}
                stats[name] = xr.DataArray(x[blocks], by_arm) if self.model.independent else x[0]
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
        model, support, n = self.model, self.model.support, len(rows.arm)
        name = model.structure.likelihood.site
        name += "_" * (name in RESERVED_NAMES)
        coords = {"row": np.arange(n)}

        def rewards(x: Array) -> Array:  # ArviZ tells counts from amounts by their type
            return x.astype(np.int64) if support.integer and (np.abs(x) < 2**63).all() else x

        def by_draw(x: Array, chains: int) -> xr.Dataset:
            return _dataset({name: x.reshape(chains, -1, n)}, {name: ["row"]}, coords)

        constant = xr.Dataset({"chosen": ("row", self.labels[rows.arm])}, coords)
        if "trials" in model.structure.takes:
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


def _dataset(
    data: Mapping[str, Array], dims: Mapping[str, list[str]], coords: Mapping[str, np.ndarray]
) -> xr.Dataset:
    tree = from_dict({"posterior": data}, sample_dims=["chain", "draw"], dims=dims, coords=coords)
    return tree["posterior"].to_dataset()
