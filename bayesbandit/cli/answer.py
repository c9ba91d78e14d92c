"""What `bayesbandit analyze` prints: its answer as text or as JSON."""

import json
import math
from dataclasses import asdict
from pathlib import Path

from bayesbandit.cli import terminal
from bayesbandit.offline import wording
from bayesbandit.offline.analysis import Analysis
from bayesbandit.offline.report_table import arm_table


def print_text(analysis: Analysis, save: Path | None, report: Path | None) -> None:
    """Print the answer, the arms, the findings, the method and the files that were written."""
    saved = [f"Saved the bandit to {save}."] if save else []
    if save and analysis.over is not None:
        saved += [f"Its context is the log's own columns: {', '.join(analysis.over)}."]
    saved += [f"Wrote the report to {report}."] if report else []
    terminal.show(
        wording.answer(analysis),
        terminal.align_columns(arm_table(analysis)),
        *(part.split("\n") for part in repr(analysis.diagnosis).split("\n\n")),
        wording.method(analysis) + saved,
    )


def print_json(analysis: Analysis) -> None:
    """Print the same for a program."""
    print(json.dumps(_json_safe(_json_result(analysis)), indent=2, allow_nan=False))


def _json_result(analysis: Analysis) -> dict[str, object]:
    context = None
    if (features := analysis.bandit.features) is not None:
        columns = [
            {key: x for key, x in asdict(column).items() if key != "reach"}
            for column in features.columns
        ]
        context = {"features": features.names, "columns": columns, "at": analysis.at}
    return {
        "verdict": wording.answer(analysis)[0],
        "rejected_by": [finding.check for finding in analysis.objections],
        "route": analysis.bandit.route,
        "best": analysis.best,
        "leader": analysis.leader,
        "arms": analysis.summary.to_dict("index"),
        "split": analysis.split.to_dict(),
        "model": analysis.model.name,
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
