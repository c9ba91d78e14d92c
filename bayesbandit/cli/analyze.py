"""`bayesbandit analyze`: read a log, and print the answer as text or JSON."""

import json
import math
from argparse import Namespace
from dataclasses import asdict

from bayesbandit.cli import terminal
from bayesbandit.cli.lookup import find_model
from bayesbandit.offline import wording
from bayesbandit.offline.analysis import Analysis, analyze
from bayesbandit.offline.logs import read_log
from bayesbandit.offline.report_table import arm_table

_DECIMAL_MARKS = {"point": ".", "comma": ",", None: None}


def run(options: Namespace) -> None:
    """Carry out the command."""
    report = options.report
    for name, path in (("--save", options.save), ("--report", report)):
        if path and path.exists() and path.samefile(options.log):
            raise ValueError(f"{name} would overwrite the log. Give another file.")
    if report and options.save and report.resolve() == options.save.resolve():
        raise ValueError("--save and --report name the same file. Give each its own.")
    log = read_log(
        options.log,
        options.arm,
        options.reward,
        trials=options.trials,
        context=options.context,
        categorical=options.categorical,
        decimal=_DECIMAL_MARKS[options.decimal],
        encoding=options.encoding,
    )
    model = find_model(options.model) if options.model else None
    analysis = analyze(log, model, dict(options.prior), dict(options.at), options.seed)
    if report:
        from bayesbandit.offline.report import page  # Matplotlib and ArviZ are slow to import

        report.write_text(page(analysis, options.log.name), encoding="utf-8")
    if options.save:
        analysis.bandit.save(options.save)
    if options.json:
        print(json.dumps(_json_safe(_json_result(analysis)), indent=2, allow_nan=False))
    else:
        saved = [f"Saved the bandit to {options.save}."] if options.save else []
        if options.save and analysis.features:
            saved += [f"Its context is: {', '.join(f.name for f in analysis.features)}."]
        saved += [f"Wrote the report to {report}."] if report else []
        terminal.show(
            wording.answer(analysis),
            terminal.align_columns(arm_table(analysis)),
            *(part.split("\n") for part in repr(analysis.diagnosis).split("\n\n")),
            wording.method(analysis) + saved,
        )


def _json_result(analysis: Analysis) -> dict[str, object]:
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
        "ok": analysis.diagnosis.ok,
        "findings": [asdict(finding) for finding in analysis.diagnosis.findings],
    }


def _json_safe(value: object) -> object:
    """Replace infinity and NaN, which JSON lacks, by null."""
    if isinstance(value, dict):
        return {key: _json_safe(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_safe(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
