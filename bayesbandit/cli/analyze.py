"""`bayesbandit analyze`: read a log, and print the answer as text or JSON."""

import json
import math
from argparse import Namespace
from dataclasses import asdict
from typing import Any

from bayesbandit.cli import terminal
from bayesbandit.cli.lookup import find_model
from bayesbandit.offline import wording
from bayesbandit.offline.analysis import Analysis, analyze
from bayesbandit.offline.logs import read_log

_MARKS = {"point": ".", "comma": ",", None: None}


def run(options: Namespace) -> None:
    """Carry out the command."""
    if options.save and options.save.exists() and options.save.samefile(options.log):
        raise ValueError("--save would overwrite the log. Give another file.")
    log = read_log(
        options.log,
        options.arm,
        options.reward,
        trials=options.trials,
        context=options.context,
        categorical=options.categorical,
        decimal=_MARKS[options.decimal],
        encoding=options.encoding,
    )
    model = find_model(options.model) if options.model else None
    analysis = analyze(log, model, dict(options.prior), dict(options.at), options.seed)
    if options.save:
        analysis.bandit.save(options.save)
    if options.json:
        print(json.dumps(_strict(_record(analysis)), indent=2, allow_nan=False))
    else:
        saved = [f"Saved the bandit to {options.save}."] if options.save else []
        if options.save and analysis.features:
            saved += [f"Its context is: {', '.join(f.name for f in analysis.features)}."]
        terminal.show(wording.answer(analysis), _table(analysis), wording.method(analysis) + saved)


def _table(analysis: Analysis) -> list[str]:
    spec = wording.value_format(analysis.summary)
    rows = [["arm", "n", "mean", "2.5%", "97.5%", "chance best", "expected loss", "next split"]]
    for label, row in analysis.summary.iterrows():
        rows.append(
            [
                label,
                f"{row['n']:,.12g}",
                *(format(row[column], spec) for column in ("mean", "lower", "upper")),
                wording.percent(row["p_best"]),
                format(row["expected_loss"], spec),
                f"{analysis.split[label]:.1%}",
            ]
        )
    return terminal.table(rows)


def _record(analysis: Analysis) -> dict[str, Any]:
    context = None
    if analysis.context is not None:
        features = [{"name": feature.name} | asdict(feature) for feature in analysis.features]
        context = {"features": features, "at": analysis.context.tolist()}
    return {
        "route": analysis.bandit.route,
        "best": analysis.best,
        "leader": analysis.leader,
        "arms": analysis.summary.to_dict("index"),
        "split": analysis.split.to_dict(),
        "model": analysis.model,
        "prior": analysis.prior,
        "context": context,
        "rows": len(analysis.log.reward),
        "notes": list(analysis.log.notes),
    }


def _strict(value: Any) -> Any:
    """Replace infinity and NaN, which JSON lacks, by null."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
