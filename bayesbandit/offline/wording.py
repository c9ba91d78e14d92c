"""An analysis in plain sentences, for any place that shows it. Labels are not escaped here."""

import math
from collections.abc import Mapping

import pandas as pd

from bayesbandit.offline.analysis import Analysis
from bayesbandit.offline.priors import CREDIBLE_LEVEL

# The digits that float64 holds.
MAX_DIGITS = 15
# A longer list of arms is not read.
MAX_ARMS_NAMED = 5


def answer(analysis: Analysis) -> list[str]:
    """Say which arm is best, how sure that is, and what stopping now would cost."""
    table, leader, credible_set = analysis.summary, analysis.leader, analysis.credible_set
    if len(table) == 1:
        return [f'The log has only the arm "{table.index[0]}", so there is nothing to compare.']
    if leader is None:
        checks = ", ".join(dict.fromkeys(finding.check for finding in analysis.objections))
        advice = "Without --model and --prior, a model is chosen from the rewards."
        return [
            f"No winner can be named: the checks reject the model ({checks}).",
            "Do not act on the figures below, which are that model's. Follow the remedy, and "
            "until then split the traffic evenly.",
            *([advice] if analysis.model.asked and not analysis.model.doubt else []),
        ]
    row, spec = table.loc[leader], value_format(table)
    chance = f"Its chance of being best is {percent(row['p_best'])}."
    if analysis.best is None:
        names = ", ".join(f'"{label}"' for label in credible_set[:MAX_ARMS_NAMED])
        names += ", ..." * (len(credible_set) > MAX_ARMS_NAMED)
        lines = [
            f'No arm is clearly best. "{leader}" leads. {chance}',
            f"To be {CREDIBLE_LEVEL:.0%} sure of keeping the best, keep {len(credible_set)} of the "
            f"{len(table)} arms: {names}.".replace("....", "..."),
        ]
    else:
        lines = [f'Arm "{leader}" wins. {chance}']
    loss = row["expected_loss"]
    cost = f"lose {loss:.2g} per observation" if math.isfinite(loss) else "risk an unbounded loss"
    lines.append(
        f'The value of "{leader}" is between {row["lower"]:{spec}} and {row["upper"]:{spec}}, '
        "with a chance of 95%."
    )
    lines.append(f"Choosing it now is expected to {cost} against the true best.")
    if analysis.over is not None:
        where = [f"at {format_settings(analysis.at)}"] if analysis.at else []
        if len(analysis.at) < len(analysis.over.columns):
            where.append("on average over the log's rows")
        lines.append(f"This holds {', '.join(where)}. Another context may favour another arm.")
    return lines


def method(analysis: Analysis) -> list[str]:
    """Say what was read, and which model, prior and context gave the answer."""
    log, centred = analysis.log, {key: analysis.prior[key] for key in analysis.centred}
    given = {key: value for key, value in analysis.prior.items() if key not in centred}
    priors = [f"{format_settings(given)} (as asked)"] if given else []
    priors += [f"{format_settings(centred)} (weak, centred on the pooled data)"] if centred else []
    model = analysis.model
    lines = [
        f"Log: {len(log.reward):,} rows, {len(log.arm.categories):,} arms.",
        f"Model: {model.name} ({model.reason}), by the {analysis.bandit.route} route.",
        f"Prior: {'; '.join(priors) or 'as the model has it'}.",
    ]
    if log.context is not None:
        kinds = [
            f"{name} ({len(cells.cat.categories)} categories)"
            if isinstance(cells.dtype, pd.CategoricalDtype)
            else f"{name} (numeric)"
            for name, cells in log.context.items()
        ]
        lines.append(f"Context: {', '.join(kinds)}.")
    return lines + [f"Note: {note}" for note in log.notes]


def format_settings(values: Mapping[str, object]) -> str:
    """Write settings as the command line takes them."""
    return ", ".join(
        f"{key}={value:.{MAX_DIGITS}g}" if isinstance(value, float) else f"{key}={value}"
        for key, value in values.items()
    )


def percent(chance: float) -> str:
    """Write a chance, never as a certainty."""
    return ">99.9%" if chance > 0.999 else "<0.1%" if chance < 0.001 else f"{chance:.1%}"


def value_format(summary: pd.DataFrame) -> str:
    """Return one format for all values, which shows three digits of the narrowest interval."""
    width = (summary["upper"] - summary["lower"]).min()
    places = 2 - math.floor(math.log10(width)) if 0 < width < math.inf else math.inf
    fits = places <= MAX_DIGITS and summary["upper"].abs().max() < 10**MAX_DIGITS
    return f".{max(places, 0)}f" if fits else "g"
