"""The errors of a route on random models and data, against a grid or a long run of NUTS.

python benchmarks/generated_models.py 0 320
"""

import argparse
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import bayesbandit as bb

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from generated_models import MAX_ERRORS, Case


def described(errors):
    return f"mean {errors[0]:.2f} sd, width {errors[1]:.0%}, mass {errors[2]:.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--inference", default="auto")
    options, outcomes, worst = parser.parse_args(), Counter(), np.zeros(3)
    for case in map(Case, range(options.start, options.stop)):
        start = time.process_time()
        try:
            bandit = case.bandit(options.inference)
        except (bb.FitError, bb.ModelError) as error:
            outcome, detail = "refused", str(error)
        else:
            seconds, errors = time.process_time() - start, case.errors(bandit)
            own = np.max(list(errors.values()), 0)
            outcome = "right" if (own < MAX_ERRORS).all() else "OUTSIDE"
            worst = np.maximum(worst, own)
            detail = f"{bandit.route}, {seconds:.0f} s, {described(own)}"
        outcomes[outcome] += 1
        print(f"{outcome:8}{case}: {detail}", flush=True)
    print(f"{dict(outcomes)}; at worst {described(worst)}")


if __name__ == "__main__":
    main()
