"""The error of each general route on posteriors that are known by other means.

    python benchmarks/inference_accuracy.py --inference auto nuts svi [--data FOLDER] [--only WORD]

Each line has the worst error of a mean, in posterior sds, and of an sd, over seeds and over every
latent and value that is known. FOLDER holds rat_tumors.csv, and eight_schools.json and sblrc.json
in a folder named posteriordb.
"""

import argparse
import sys
import time
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import known_posteriors as known

import bayesbandit as bb


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--inference", nargs="+", default=["auto"])
    parser.add_argument("--data", type=Path)
    parser.add_argument("--only", nargs="+", default=[""])
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()

    cases = {f"near miss: {name}": known.near_miss(name) for name in known.NEAR_MISSES}
    cases |= {f"gallery: {name}": known.from_gallery(name) for name in known.gallery.NAMES}
    if options.data:
        cases |= {f"reference: {k}": make(options.data) for k, make in known.REFERENCES.items()}
    print(f"{'':34}{'route':6}{'in one batch':>24}{'row by row':>24}")
    for name, case in cases.items():
        if any(word in name for word in options.only):
            for inference in options.inference:
                print(f"{name:34}{inference:6}", end="")
                for one_by_one in (False, True):
                    print(f"{measure(case, inference, one_by_one, options.seeds):>24}", end="")
                print(flush=True)


def measure(case, inference, one_by_one, seeds):
    began = time.process_time()
    try:
        bandits = [case.bandit(inference, one_by_one, seed) for seed in range(seeds)]
    except bb.FitError:
        return "no fit"
    seconds = (time.process_time() - began) / seeds
    mean, sd = np.max([case.errors(bandit) for bandit in bandits], 0)
    return f"{mean:.2f} sd {sd:4.0%} {seconds:5.1f} s"


if __name__ == "__main__":
    main()
