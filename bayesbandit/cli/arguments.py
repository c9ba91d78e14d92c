"""The commands' options. This module imports nothing heavy."""

import argparse
import ast
from functools import partial
from pathlib import Path

_MODEL = "NAME|FILE.py:FUNC"


def parser() -> argparse.ArgumentParser:
    """Build the parser of both commands."""
    top = argparse.ArgumentParser(
        prog="bayesbandit", description="Bayesian multi-armed bandits with NumPyro reward models."
    )
    commands = top.add_subparsers(dest="command", required=True)
    about = "say which arm of a log is best, how sure that is, and how to split traffic next"
    _analyze(commands.add_parser("analyze", help=about, description=about.capitalize() + "."))
    about = "compare policies on simulated problems; by default, on the 10-armed testbed"
    _simulate(commands.add_parser("simulate", help=about, description=about.capitalize() + "."))
    return top


def literal(text: str) -> object:
    """Read a number, a list, True, False or None; anything else stays text."""
    try:
        return ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
    except (ValueError, SyntaxError, TypeError):
        return text


def _pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return key.strip(), value.strip()


def _setting(text: str) -> tuple[str, object]:
    key, value = _pair(text)
    return key, literal(value)


def _numbers(text: str) -> list[float]:
    try:
        return [float(part) for part in text.split(",") if part]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number") from None


def _output(text: str) -> Path:
    """Refuse a path that cannot be written before the work is done, not after."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return path


def _model_options(command: argparse.ArgumentParser, default: str) -> None:
    add = command.add_argument
    add("--model", metavar=_MODEL, help=f"a built-in model or your own (default: {default})")
    add(
        "--prior",
        metavar="K=V",
        type=_setting,
        action="append",
        default=[],
        help="a model's setting; repeatable",
    )
    add("--seed", type=int, default=0, help="fixes the random draws (default: %(default)s)")


def _analyze(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add_columns = partial(add, metavar="COL", nargs="+", action="extend", default=[])
    add(
        "logs",
        metavar="LOG",
        type=Path,
        nargs="+",
        help="a CSV, TSV, Excel, Parquet or JSON Lines file; several are read in turn",
    )
    add("--arm", metavar="COL", required=True, help="the column of arm labels")
    add("--reward", metavar="COL", required=True, help="the column of rewards")
    add(
        "--trials", metavar="COL", help="the column of trials or exposure, where rewards are counts"
    )
    add(
        "--sd", metavar="COL", help="the column of sds, where rewards are means of --trials rewards"
    )
    add_columns("--context", help="context columns, numeric or categorical")
    add_columns("--categorical", help="context columns whose numbers are categories")
    add(
        "--at",
        metavar="COL=VALUE",
        type=_pair,
        action="append",
        default=[],
        help="compare the arms here (default: on average over the rows); repeatable",
    )
    _model_options(command, "chosen from the rewards")
    add(
        "--decimal", choices=["point", "comma"], help="the decimal mark, if the file leaves it open"
    )
    add(
        "--encoding",
        default="utf-8",
        help="of text: any Python codec, such as cp1252 or utf-16 (default: %(default)s)",
    )
    add("--sheet", metavar="NAME", help="of a workbook (default: the one that has the columns)")
    add("--json", action="store_true", help="print JSON instead of text")
    add("--save", metavar="FILE", type=_output, help="save the bandit, for bb.load to continue")
    add(
        "--report",
        metavar="FILE.html",
        type=_output,
        help="write the answer, plots and findings as one page",
    )


def _simulate(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add(
        "--env",
        choices=["testbed", "bernoulli", "gaussian", "linear", "model"],
        default="testbed",
        help="the problems; 'model' draws them from --model's prior (default: %(default)s)",
    )
    add("--means", type=_numbers, nargs="+", help="the arms' means, for bernoulli and gaussian")
    add("--sigma", type=float, help="the rewards' sd, for gaussian and linear (default: 1)")
    add("--arms", type=int, help="how many arms, unless --means says (default: 10)")
    add("--features", type=int, help="the context's width, for linear (default: 10) and model")
    add("--drift", type=float, help="the sd of the means' random walk, for testbed (default: 0)")
    add(
        "--policy",
        metavar="NAME[:SETTINGS]",
        nargs="+",
        action="extend",
        help="such as thompson, epsilon-greedy:0.1 or bayes-ucb:c=2",
    )
    _model_options(command, "suits the environment")
    add("--steps", type=int, default=1000, help="decisions in each run (default: %(default)s)")
    add("--runs", type=int, default=2000, help="runs to average (default: %(default)s)")
    add("--batch", type=int, default=1, help="decisions between updates (default: %(default)s)")
    add("--delay", type=int, default=0, help="steps until a reward arrives (default: %(default)s)")
    add(
        "--output",
        metavar="FILE",
        type=_output,
        default="simulation.png",
        help="the plot, as PNG, SVG or PDF (default: %(default)s)",
    )
