"""Measure the CPU time of reading a log of a million rows, and print it as Markdown.

To compare two versions, run this script with each of them first on PYTHONPATH.
"""

import argparse
import contextlib
import io
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from bayesbandit.cli import main
from bayesbandit.offline.logs import read_log

CLICKS, REVENUE = {"reward": "click"}, {"reward": "revenue"}
CASES = [
    ("CSV, clicks", "log.csv", CLICKS),
    ("CSV, revenue and two context columns", "log.csv", REVENUE | {"context": ["age", "city"]}),
    ("CSV, every cell quoted", "quoted.csv", CLICKS),
    ("CSV, semicolons and decimal commas", "commas.csv", REVENUE),
    ("CSV, gzipped", "log.csv.gz", CLICKS),
    ("JSON Lines", "log.jsonl", REVENUE),
    ("Parquet", "log.parquet", REVENUE),
    ("Parquet, two context columns", "log.parquet", REVENUE | {"context": ["age", "city"]}),
]


def write_logs(folder, rows):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=rows, freq="s"),
            "arm": rng.choice([f"page {i}" for i in range(10)], rows),
            "click": rng.binomial(1, 0.05, rows),
            "revenue": rng.lognormal(3, 1, rows).round(2),
            "age": rng.integers(18, 80, rows),
            "city": rng.choice(["Oslo", "Rome", "Lima", "Pune"], rows),
        }
    )
    db = duckdb.connect()
    db.register("frame", frame)
    for name in ("log.csv", "log.csv.gz", "log.jsonl", "log.parquet"):
        db.execute(f"copy frame to '{folder / name}'")
    db.execute(f"copy frame to '{folder / 'quoted.csv'}' (force_quote *)")
    commas = "select * replace (replace(revenue::varchar, '.', ',') as revenue) from frame"
    db.execute(f"copy ({commas}) to '{folder / 'commas.csv'}' (delimiter ';')")


def cpu_seconds(function, *arguments, **options):
    """Return the best of three runs, summed over all threads."""
    times = []
    for _ in range(3):
        start = time.process_time()
        function(*arguments, **options)
        times.append(time.process_time() - start)
    return min(times)


def analyze(path):
    with contextlib.redirect_stdout(io.StringIO()):
        assert main(["analyze", str(path), "--arm", "arm", "--reward", "click"]) == 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    rows = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_logs(folder, rows)
        print("| Log | CPU seconds |\n|---|---|")
        for name, file, options in CASES:
            seconds = cpu_seconds(read_log, folder / file, "arm", **options)
            print(f"| {name} | {seconds:.2f} |", flush=True)
        seconds = cpu_seconds(analyze, folder / "log.csv")
        print(f"| CSV, clicks: all of `analyze`, after imports | {seconds:.2f} |")
