"""An analysis as one HTML file that needs nothing else: the answer, then plots and findings."""

import base64
import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from html import escape

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

from bayesbandit.diagnostics.findings import Finding
from bayesbandit.diagnostics.text import printable
from bayesbandit.offline import wording
from bayesbandit.offline.analysis import Analysis
from bayesbandit.offline.report_table import arm_table

ROWS_SHOWN = 10  # of the table; the rest fold away, so that the plots stay near the answer
CAPTIONS = {
    "values": "Where each arm's true value may lie, and its chance of being the best.",
    "history": "How the evidence and the traffic moved, taking the log's order for time.",
    "predictive": "Where the model fits, what was observed lies among what it predicts.",
    "prior": "What was believed before the log and after it. Where they are alike, the log said "
    "little.",
}
# A plot is left out if the diagnosis has a finding of this check.
SKIP_PLOT_ON = {"history": "order", "predictive": "no sampler"}
CONTENT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff; max-width: 56rem;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem; line-height: 1.25; margin: .2rem 0 .8rem }
h2 { font-size: 1.2rem; margin-top: 2.2rem; border-bottom: 1px solid #d5dae0 }
h3 { font-size: 1rem; margin: 0 }
p { margin: .35rem 0 }
.source, figcaption { color: #55606d; font-size: .9rem }
.box { border-left: 4px solid #8792a0; background: #f3f5f7; padding: .5rem .9rem; margin: .9rem 0 }
.problem { border-color: #b3400c; background: #fdf1e9 }
.ok { border-color: #1d7a46; background: #eef8f1 }
.scroll { overflow-x: auto }
table { border-collapse: collapse; width: 100%; min-width: 44rem; table-layout: fixed;
  font-size: .9rem; font-variant-numeric: tabular-nums }
th, td { text-align: right; padding: .25rem .4rem; border-bottom: 1px solid #e4e8ec }
th:first-child, td:first-child { text-align: left; width: 22% }
summary { cursor: pointer; margin: .5rem 0 }
figure { margin: 1.5rem 0; break-inside: avoid }
img { width: 100% }
"""


def page(analysis: Analysis, source: str) -> str:
    """Return the report on an analysis of the log named `source`."""
    headline, *answer = wording.answer(analysis)
    diagnosis = analysis.diagnosis
    parts = [
        '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">',
        _tag("title", f"Analysis of {source}"),
        f"<style>{STYLE}</style>\n</head>\n<body>",
        _tag("p", f"Analysis of {source}", ' class="source"'),
        _tag("h1", headline),
        *(_tag("p", line) for line in answer),
        _verdict(analysis),
        "<h2>The arms</h2>",
        *_html_tables(arm_table(analysis)),
        "<h2>Plots</h2>",
        *_figures(analysis),
        '<h2 id="findings">Can this be trusted?</h2>',
        _tag("p", diagnosis.overview),
        *map(_finding, diagnosis.findings),
        "<h2>Method</h2>",
        *(_tag("p", line) for line in wording.method(analysis)),
        "</body>\n</html>\n",
    ]
    return "\n".join(parts)


def _tag(name: str, text: str, attributes: str = "") -> str:
    """Wrap text, which is escaped here and nowhere else."""
    return f"<{name}{attributes}>{escape(printable(text))}</{name}>"


def _verdict(analysis: Analysis) -> str:
    names = ", ".join(problem.check for problem in analysis.diagnosis.problems)
    if analysis.diagnosis.ok:
        kind, text = "ok", "The checks of the model and the computation found no problem."
    elif analysis.objections:
        kind, text = "problem", " ".join(finding.message for finding in analysis.objections)
    else:
        kind, text = "note", f"The checks found problems that leave the ranking alone: {names}."
    return f'<div class="box {kind}">{_tag("span", text)} <a href="#findings">Details</a></div>'


def _finding(finding: Finding) -> str:
    kind = "Problem" if finding.problem else "Note"
    heading, remedy = f"{kind}: {finding.check}", f"Remedy: {finding.remedy}"
    inner = _tag("h3", heading) + _tag("p", finding.message) + _tag("p", remedy)
    return f'<div class="box {kind.lower()}">{inner}</div>'


def _html_tables(cells: Sequence[Sequence[str]]) -> Iterator[str]:
    header, *rows = cells

    def grid(rows: Iterable[Sequence[str]]) -> str:
        lines = [[_tag("th", cell) for cell in header]]
        lines += [[_tag("td", cell) for cell in row] for row in rows]
        body = "\n".join(f"<tr>{''.join(line)}</tr>" for line in lines)
        return f'<div class="scroll"><table>\n{body}\n</table></div>'

    yield grid(rows[:ROWS_SHOWN])
    if rest := rows[ROWS_SHOWN:]:
        yield f"<details><summary>{len(rest):,} more</summary>{grid(rest)}</details>"
    yield _tag(
        "p",
        "The value lies between the 2.5% and 97.5% columns with a chance of 95%. The expected loss "
        "is what keeping only this arm would cost for each observation, against the true best.",
        ' class="source"',
    )


def _figures(analysis: Analysis) -> Iterator[str]:
    checks = {finding.check for finding in analysis.diagnosis.findings}
    for kind, caption in CAPTIONS.items():
        if SKIP_PLOT_ON.get(kind) in checks:
            continue
        # The browser draws the text, so a label may be in any script. The salt makes the file
        # repeatable.
        svg_settings = plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "bayesbandit"})
        with svg_settings, plt.ioff(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not")
            log = analysis.observations if kind in ("history", "predictive") else None
            figure = analysis.bandit.plot(kind, over=analysis.over, weight=analysis.weight, log=log)
            image = _base64_svg(figure)
        source = f'src="data:image/svg+xml;base64,{image}" alt="{escape(caption)}"'
        yield f"<figure><img {source}>{_tag('figcaption', caption)}</figure>"


def _base64_svg(figure: Figure) -> str:
    buffer = io.BytesIO()
    try:
        figure.savefig(buffer, format="svg", metadata={"Date": None})
    finally:
        plt.close(figure)
    return base64.b64encode(buffer.getvalue()).decode()
