"""`bayesbandit analyze`: read a log, and print the answer as text or JSON."""

from argparse import Namespace

from bayesbandit.cli import answer
from bayesbandit.cli.lookup import find_model
from bayesbandit.offline.analysis import analyze
from bayesbandit.offline.logs import read_log

_DECIMAL_MARKS = {"point": ".", "comma": ",", None: None}


def run(options: Namespace) -> None:
    """Carry out the command."""
    report = options.report
    for name, path in (("--save", options.save), ("--report", report)):
        if path and path.exists() and any(map(path.samefile, options.logs)):
            raise ValueError(f"{name} would overwrite the log. Give another file.")
    if report and options.save and report.resolve() == options.save.resolve():
        raise ValueError("--save and --report name the same file. Give each its own.")
    log = read_log(
        options.logs,
        options.arm,
        options.reward,
        trials=options.trials,
        sd=options.sd,
        context=options.context,
        categorical=options.categorical,
        decimal=_DECIMAL_MARKS[options.decimal],
        encoding=options.encoding,
        sheet=options.sheet,
    )
    model = find_model(options.model) if options.model else None
    analysis = analyze(log, model, dict(options.prior), dict(options.at), options.seed)
    if report:
        from bayesbandit.offline.report import page  # Matplotlib and ArviZ are slow to import

        report.write_text(
            page(analysis, ", ".join(path.name for path in options.logs)), encoding="utf-8"
        )
    if options.save:
        analysis.bandit.save(options.save)
    if options.json:
        answer.print_json(analysis)
    else:
        answer.print_text(analysis, options.save, report)
