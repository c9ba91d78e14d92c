"""How often `diagnose` finds a problem in a bandit whose model is right.

python benchmarks/false_alarms.py --runs 500 --processes 16
"""

import argparse
import multiprocessing
import sys
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from sound import CASES, alarms

import bayesbandit as bb

CHUNK = 50  # runs of one case that a process does in a row, so that it seldom compiles


def outcome(job):
    try:
        return alarms(*job)
    except bb.FitError:
        return ["refused by update"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100, help="bandits of each case")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--only", nargs="*", default=[""], help="parts of the cases' names")
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    names = [name for name in CASES if any(part in name for part in options.only)]
    seeds = range(options.first_seed, options.first_seed + options.runs)
    print("| Case | Not ok | Checks | First seeds |\n|---|---|---|---|")
    total = 0
    with multiprocessing.get_context("spawn").Pool(options.processes) as pool:
        jobs = {name: pool.imap(outcome, [(name, s) for s in seeds], CHUNK) for name in names}
        for name, results in jobs.items():
            found = {seed: checks for seed, checks in zip(seeds, results, strict=True) if checks}
            counts = Counter(check for checks in found.values() for check in checks)
            listed = ", ".join(f"{check} {count}" for check, count in counts.most_common())
            print(
                f"| {name} | {len(found)} of {len(seeds)} | {listed} | {[*found][:4]} |", flush=True
            )
            total += len(found)
    print(f"| All | {total} of {len(names) * len(seeds)} | | |")


if __name__ == "__main__":
    main()
