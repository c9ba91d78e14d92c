"""The picture of a simulation."""

from itertools import cycle, product
from typing import TypedDict

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from matplotlib.typing import ColorType

LABELS = {"reward": "Mean reward", "optimal": "Optimal choices", "regret": "Cumulative regret"}

MAX_POINTS = 1000
"""A panel is narrower than this many pixels, so longer curves are averaged in bins."""

MAX_ARMS = 20
"""More bars than this cannot be labelled, so only the costliest arms are shown."""

BAND = 2
"""Standard errors on each side of a curve, for about 95%."""

LEGEND_COLUMNS = 3
"""So many names of about 40 letters fit across the figure."""

AS_TEXT = {"parse_math": False, "usetex": False}
"""Names and labels are never read as formulas."""


class Style(TypedDict):
    """How one bandit is drawn."""

    linestyle: str
    color: ColorType


def plot(data: xr.Dataset) -> Figure:
    """Draw `Result.data` in four panels."""
    figure, panels = plt.subplots(2, 2, figsize=(11, 7.5), layout="constrained")
    names = [str(name) for name in data.bandit.values]
    colours = plt.rcParams["axes.prop_cycle"].by_key().get("color", ["black"])
    looks = zip(names, cycle(product(["-", "--", "-."], colours)))
    styles = [Style(linestyle=line, color=colour) for _, (line, colour) in looks]
    for axes, name in zip(panels.flat, LABELS, strict=False):
        lines = _curves(axes, data, name, styles)
    panels[0, 1].yaxis.set_major_formatter(PercentFormatter(1))
    _arms(panels[1, 1], data, styles)
    if data.attrs.get("lai_robbins"):
        lines.append(_bound(panels[1, 0], data))
        names.append("Lai-Robbins bound (asymptotic)")
    # Matplotlib leaves out labels that start with an underscore, so they are set afterwards.
    legend = figure.legend(
        lines,
        ["name"] * len(lines),
        loc="outside lower center",
        ncols=LEGEND_COLUMNS,
        frameon=False,
    )
    for text, name in zip(legend.get_texts(), names, strict=True):
        text.set(text=name, **AS_TEXT)
    figure.suptitle(f"Means of {data.sizes['run']:,} runs, ± {BAND} standard errors")
    return figure


def _binned(x: xr.DataArray) -> np.ndarray:
    return x.coarsen(step=-(-x.sizes["step"] // MAX_POINTS), boundary="pad").mean().values


def _curves(axes: Axes, data: xr.Dataset, name: str, styles: list[Style]) -> list[Line2D]:
    steps, lines = _binned(data.step), []
    errors = _binned(data[f"{name}_se"].fillna(0))
    for mean, error, style in zip(_binned(data[name]), BAND * errors, styles, strict=True):
        lines += axes.plot(steps, mean, linewidth=1.2, **style)
        axes.fill_between(steps, mean - error, mean + error, color=style["color"], alpha=0.2, lw=0)
    axes.set(xlabel="Step", ylabel=LABELS[name])
    return lines


def _bound(axes: Axes, data: xr.Dataset) -> Line2D:
    # In a short run the bound can lie far above every curve, and must not flatten them.
    low, high = axes.get_ylim()
    steps = _binned(data.step)
    bound = data.attrs["lai_robbins"] * np.log(steps)
    axes.set_ylim(low, max(high, min(2 * high, 1.05 * bound[-1])))
    return axes.plot(steps, bound, ":", color="gray")[0]


def _arms(axes: Axes, data: xr.Dataset, styles: list[Style]) -> None:
    regret = data.arm_regret.values
    shown = np.sort(np.argsort(-regret.max(0), kind="stable")[:MAX_ARMS])
    places, width = np.arange(len(shown)), 1 / (len(styles) + 1)
    for i, (heights, style) in enumerate(zip(regret[:, shown], styles, strict=True)):
        axes.bar(places + (i + 1) * width - 0.5, heights, width, color=style["color"])
    labels = [str(arm) for arm in data.arm.values[shown]]
    crowded = sum(map(len, labels)) > 2 * MAX_ARMS
    axes.set_xticks(places, labels, rotation=90 * crowded, **AS_TEXT)
    label = "Arm" if len(shown) == data.sizes["arm"] else f"The {MAX_ARMS} costliest arms"
    axes.set(xlabel=label, ylabel="Regret by arm (pulls × gap)")
