"""Pictures of a posterior. ArviZ gets positions, and labels are set afterwards as plain text."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import arviz_plots as azp
import matplotlib.pyplot as plt
import numpy as np
from arviz_base import from_dict
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayesbandit.diagnostics import predictive, summary, text
from bayesbandit.diagnostics.averaging import values_over
from bayesbandit.diagnostics.history import replay
from bayesbandit.diagnostics.observations import Observations, by_arm
from bayesbandit.diagnostics.population import Population
from bayesbandit.diagnostics.residuals import MAX_REWARD
from bayesbandit.inference.values import Values
from bayesbandit.live.snapshot import Snapshot
from bayesbandit.model.rows import Rows
from bayesbandit.numerics.arrays import Array

AS_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
WIDTH = 9.0  # inches
MAX_LINES, MAX_PANELS, MAX_COLOURS = 20, 6, 7  # arms that can be told apart in each way
DRAWS, REPLICATES, CURVES = 4000, 200, 30
MAX_BARS = 40  # whole numbers in a rootogram
CUT = 0.005  # the share of each tail that is left out of a density, which one draw could flatten


def plot(
    kind: str,
    snapshot: Snapshot,
    rows: Rows | None,
    population: Population | None,
    generator: np.random.Generator,
) -> Figure:
    """Return the figure of `Bandit.plot`."""
    if not (isinstance(kind, str) and kind in KINDS):
        raise ValueError(f"kind must be one of {', '.join(map(repr, KINDS))}, not {kind!r}.")
    snapshot.require_model()
    with warnings.catch_warnings():
        # ArviZ's own use of xarray, which a user can do nothing about.
        warnings.filterwarnings("ignore", category=FutureWarning, module="arviz")
        # Rewards of 0 and 1 under a model of other numbers are a misfit that should be drawn.
        warnings.filterwarnings("ignore", ".* look binary")
        return KINDS[kind](Plots(snapshot, rows, population, generator))


@dataclass
class Plots:
    """What the figures share. Arms are numbered by their place among those on offer."""

    snapshot: Snapshot
    rows: Rows | None
    population: Population | None
    generator: np.random.Generator

    @cached_property
    def posterior(self) -> Values:
        return summary.values_of(self.snapshot, self.population, self.generator)

    @cached_property
    def ranking(self) -> tuple[Array, Array]:
        """The arms by their chance of being best, then by expected loss, and each arm's chance."""
        p_best, loss = summary.compare(self.snapshot, self.posterior)
        return np.lexsort([loss, -p_best]), p_best

    def values(self) -> Figure:
        """Draw the leading arms' intervals and chances, and with many arms, all in a strip."""
        order, p_best = self.ranking
        top, many = order[:MAX_LINES], len(order) > MAX_LINES
        forest, bars, heights = _forest(self._draws(self.posterior, top), self._names(top), many)
        rows = self.population.size if self.population else 1
        averaged = f" averaged over {rows:,} rows" * (rows > 1)
        forest.set_xlabel(f"Value{averaged}: median, 50% and 95% intervals")
        shown = bars.barh(heights, p_best[top], 0.6 * _pitch(heights), color="C0")
        bars.bar_label(shown, [_percent(p) for p in p_best[top]], padding=3)
        bars.set(xlabel="Chance of being best", xlim=(0, 1.3 * p_best.max()), xticks=[])
        title = "Posterior value of each arm"
        if many:
            title = f"Posterior values of the {len(top)} arms likeliest to be best"
            self._strip(forest.figure.axes[-1], top)
        return _titled(forest.figure, title)

    def prior(self) -> Figure:
        """Draw the prior and posterior densities of the leading arms' values."""
        top = self.ranking[0][:MAX_PANELS]
        before = values_over(
            self.snapshot, self.snapshot.posterior.prior(), self.population, self.posterior.rng
        )
        draws = {
            name: _trimmed(self._draws(values, top))
            for name, values in (("prior", before), ("posterior", self.posterior))
        }
        tree = from_dict({name: {"value": x[None]} for name, x in draws.items()})
        columns = min(len(top), MAX_PANELS // 2) - (len(top) == 4)
        smooth = all(np.ptp(x, axis=0).all() for x in draws.values())
        figure = azp.plot_prior_posterior(
            tree,
            kind="kde" if smooth else "ecdf",
            col_wrap=columns,
            color=["C7", "C0"],
            **_sized(0.8 + 2.2 * -(-len(top) // columns)),
        ).viz["figure"].item()  # fmt: skip
        for axes, name in zip(figure.axes, self._names(top), strict=False):
            axes.set_title(name, **AS_TEXT)
            axes.xaxis.set_major_locator(MaxNLocator(4))
        keys = [plt.Line2D([], [], color=colour) for colour in ("C7", "C0")]
        figure.legends.clear()  # ArviZ's own covers a panel
        figure.legend(keys, list(draws), loc="outside lower center", ncols=2, frameon=False)
        some = f" for the {len(top)} leading arms" * (len(top) < len(self.snapshot.arms.offered))
        return _titled(figure, f"Prior and posterior value{some}")

    def history(self) -> Figure:
        """Draw the chance of being best and the share of the observations, over time."""
        rows, offered = self._require_rows(), self.snapshot.arms.offered
        seen, p_best, counts, complete = replay(
            self.snapshot, rows, self.population, self.generator
        )
        shares = counts / counts.sum(1, keepdims=True)
        weight = p_best[-1] + p_best.mean(0) + shares[:, offered].mean(0)
        top = np.argsort(-weight, kind="stable")[:MAX_COLOURS]
        chances, bands, names = p_best[:, top].T, shares[:, offered[top]].T, self._names(top)
        if len(top) < len(self.snapshot.arms.labels):
            chances, bands = (np.vstack([x, 1 - x.sum(0)]) for x in (chances, bands))
            names.append("all other arms")
        colours = [f"C{i}" for i in range(len(top))] + ["0.8"]

        figure, (upper, lower) = plt.subplots(
            2, sharex=True, figsize=(WIDTH, 5.5), layout="constrained"
        )
        lines = [upper.plot(seen, x, color=c)[0] for x, c in zip(chances, colours, strict=False)]
        lower.stackplot(seen, np.column_stack([bands, bands[:, -1]]), colors=colours, step="post")
        upper.set(ylabel="Chance of being best", ylim=(-0.02, 1.02))
        lower.set(ylabel="Allocation", xlabel="Observations", ylim=(0, 1), xlim=seen[[0, -1]])
        lower.xaxis.set_major_formatter("{x:,.12g}")
        for axes in (upper, lower):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        # Matplotlib leaves out labels that start with an underscore.
        legend = figure.legend(lines, ["arm"] * len(lines), loc="outside right", frameon=False)
        for entry, name in zip(legend.get_texts(), names, strict=True):
            entry.set(text=name, **AS_TEXT)
        if complete:
            return _titled(figure, "Chance of being best and allocation over time")
        return _titled(figure, f"Learning anew from the last {seen[-1]:,.0f} observations alone")

    def predictive(self) -> Figure:
        """Draw the rewards against those that the posterior predicts for the same rows."""
        snapshot, model = self.snapshot, self.snapshot.require_model()
        rows = Observations.of(snapshot, self._require_rows()).sample
        if not len(rows.arm):
            raise ValueError("The rows are sorted, or all of removed arms. Pass the whole log=.")
        latents = predictive.draw(snapshot.posterior, REPLICATES, self.generator)
        replicates = predictive.replicate(model, latents, rows, self.generator)
        if replicates is None or snapshot.support is None:
            raise ValueError("The likelihood has no sampler. Give it a sample method.")
        rewards, title = np.vstack([rows.reward, replicates]), "Observed and predicted rewards"
        ones = rewards.min() >= 0 and rewards.max() <= 1 and snapshot.support.integer
        if snapshot.support.name == "Bernoulli" or ones:
            return self._rates(rows, replicates)
        if few := snapshot.support.integer and np.ptp(rewards) <= MAX_BARS:
            rewards = rewards.astype(int)
        predicted, observed = {"reward": rewards[None, 1:]}, {"reward": rewards[0]}
        tree = from_dict({"posterior_predictive": predicted, "observed_data": observed})
        if few:
            drawn = azp.plot_ppc_rootogram(tree, ci_prob=0.95, **_sized(4))
        else:
            drawn = azp.plot_ppc_dist(tree, kind="ecdf", num_samples=CURVES, **_sized(4))
        axes = drawn.viz["figure"].item().axes[0]
        axes.set(title="", xlabel="Reward", ylabel="Rows" if few else "Share of rows up to it")
        if few:
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        else:
            ends = np.nanquantile(rewards, [CUT, 1 - CUT], axis=1, method="nearest")
            low, high = min(ends[0, 0], np.median(ends[0])), max(ends[1, 0], np.median(ends[1]))
            axes.set_xlim((low, high) if low < high else None)
            axes.yaxis.set_visible(True)
            axes.yaxis.set(major_locator=MaxNLocator(5), major_formatter=PercentFormatter(1))
        return _titled(axes.figure, f"{title}: black is observed")

    def _rates(self, rows: Rows, replicates: Array) -> Figure:
        """Rewards of 0 or 1 have no shape, so draw the busiest arms' rates."""
        n_arms = len(self.snapshot.arms.labels)
        counts = np.bincount(rows.arm, rows.trials, n_arms)
        top = np.argsort(-counts, kind="stable")[: min(MAX_LINES, np.count_nonzero(counts))]
        rates = by_arm(rows.arm, np.vstack([rows.reward, replicates]), n_arms)[:, top] / counts[top]
        names = self._names(self.snapshot.arms.offered.searchsorted(top))
        forest, bars, heights = _forest(rates[1:], names, False)
        forest.scatter(rates[0], heights, marker="x", color="black", zorder=5)
        forest.set_xlabel("Mean reward: predicted 50% and 95% intervals, and × observed")
        shown = bars.barh(heights, counts[top], 0.6 * _pitch(heights), color="C7")
        bars.bar_label(shown, fmt="{:,.0f}", padding=3)
        bars.set(xlabel="Observations checked", xlim=(0, 1.5 * counts.max()), xticks=[])
        some = f" of the {len(top)} busiest arms" * (len(top) < int(np.count_nonzero(counts)))
        return _titled(forest.figure, f"Observed and predicted rates{some}")

    def _strip(self, axes: Axes, top: Array) -> None:
        low, median, high = (self.posterior.quantile(q)[:, 0] for q in summary.LEVELS.values())
        order = np.argsort(-median, kind="stable")
        ranks = np.arange(1, len(order) + 1)
        axes.fill_between(ranks, low[order], high[order], step="mid", color="0.85", linewidth=0)
        axes.plot(ranks, median[order], color="0.3", linewidth=1)
        shown = np.isin(order, top)
        axes.scatter(ranks[shown], median[order][shown], s=12, color="C0", zorder=3)
        axes.set(
            xlabel=f"All {len(order):,} arms by rank, with 95% intervals; those above are blue",
            ylabel="Value",
        )

    def _draws(self, values: Values, arms: Array) -> Array:
        n = min(DRAWS, values.rng.sample_size)
        return np.vstack([x[:, arms] for x in summary.batches(self.snapshot, values, n)])

    def _names(self, arms: Array) -> list[str]:
        labels = text.coordinates(self.snapshot.arms.on_offer)
        return [text.short(labels[arm]) for arm in arms]

    def _require_rows(self) -> Rows:
        if self.rows is None:
            raise ValueError("This plot needs rewards. Before any, use check_prior().plot().")
        return self.rows


KINDS: dict[str, Callable[[Plots], Figure]] = {
    draw.__name__: draw for draw in (Plots.values, Plots.prior, Plots.history, Plots.predictive)
}


def implied(draws: Mapping[str, Array]) -> Figure:
    """Draw a histogram of each quantity that a prior implies."""
    levels = np.linspace(CUT, 1 - CUT, DRAWS)
    even = {k: np.quantile(x[np.isfinite(x)], levels, method="nearest") for k, x in draws.items()}
    tree = from_dict({"posterior": {name: x[None] for name, x in even.items()}})
    hidden: Any = dict.fromkeys(
        ("credible_interval", "point_estimate", "point_estimate_text"), False
    )
    bins: Any = {"dist": {"bins": MAX_BARS}}
    size = _sized(0.6 + 2.3 * -(-len(draws) // 2))
    drawn = azp.plot_dist(tree, kind="hist", col_wrap=2, visuals=hidden, stats=bins, **size)
    return _titled(drawn.viz["figure"].item(), "What the prior implies")


def _forest(draws: Array, names: Sequence[str], strip: bool) -> tuple[Axes, Axes, Array]:
    """Draw intervals of (draws, arms). Return their axes, empty ones beside, and each arm's height.

    With `strip`, the figure's last axes are empty ones below both.
    """
    heights = [1.2 + 0.24 * max(len(names), 3), *[2.0] * strip]
    figure = azp.plot_forest(
        from_dict({"posterior": {"value": draws[None]}}, dims={"value": ["arm"]}),
        combined=True,
        labels=["arm"],
        point_estimate="median",
        ci_kind="eti",
        ci_probs=(0.5, 0.95),
        **_sized(sum(heights)),
    ).viz["figure"].item()  # fmt: skip
    labels, forest = figure.axes
    places = np.array([entry.get_position()[1] for entry in labels.texts])
    labels.remove()
    grid = figure.add_gridspec(len(heights), 2, width_ratios=[3, 1], height_ratios=heights)
    forest.set_subplotspec(grid[0, 0])
    beside = figure.add_subplot(grid[0, 1])
    for axes in (forest, beside):
        axes.set_ylim(places.min() - 0.7 * _pitch(places), places.max() + 0.7 * _pitch(places))
        axes.spines[["top", "right"]].set_visible(False)
    beside.set_yticks([])
    beside.spines["bottom"].set_visible(False)
    forest.yaxis.set_visible(True)
    forest.set_yticks(places, names, **AS_TEXT)
    forest.tick_params(left=True, labelleft=True)
    forest.grid(axis="x", color="0.9")
    if strip:
        figure.add_subplot(grid[1, :])
    return forest, beside, places


def _pitch(places: Array) -> float:
    return float(np.ptp(places) / (len(places) - 1)) if len(places) > 1 else 1.0


def _trimmed(draws: Array) -> Array:
    cut = int(CUT * len(draws))
    return np.sort(draws, axis=0)[cut : len(draws) - cut].clip(-MAX_REWARD, MAX_REWARD)


def _percent(chance: float) -> str:
    return ">99%" if chance > 0.99 else "<1%" if chance < 0.01 else f"{chance:.0%}"


def _sized(height: float) -> dict[str, Any]:
    options = {"figsize": (WIDTH, height), "figsize_units": "inches", "layout": "constrained"}
    return {"backend": "matplotlib", "figure_kwargs": options}


def _titled(figure: Any, title: str) -> Figure:
    figure.suptitle(title)
    return figure
