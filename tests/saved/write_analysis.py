"""Write analysis-format-1.*: a contextual bandit that `analyze --save` of commit 46c3be2 saved.

Run it with that commit on the path. The files are never rewritten by a later release.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import bayesbandit as bb

PATH = Path(__file__).parent / "analysis-format-1.bandit"

if __name__ == "__main__":
    rng, n = np.random.default_rng(0), 120
    log = pd.DataFrame({"page": rng.choice(["a", "b"], n), "age": rng.integers(18, 80, n)})
    log["device"] = rng.choice(["phone", "desktop", ""], n)
    signal = 0.05 * (log["age"] - 50) * (log["page"] == "a") + (log["device"] == "phone")
    log["spend"] = (10 + signal + rng.normal(size=n)).round(2)
    with tempfile.TemporaryDirectory() as folder:
        log.to_csv(f"{folder}/log.csv", index=False)
        options = ["--arm", "page", "--reward", "spend", "--context", "age", "device", "--json"]
        command = [sys.executable, "-m", "bayesbandit", "analyze", f"{folder}/log.csv"]
        printed = subprocess.check_output([*command, *options, "--save", PATH])
    names = [feature["name"] for feature in json.loads(printed)["context"]["features"]]
    context, bandit = dict(zip(names, [1.2, -0.3, -0.3, 0.6], strict=True)), bb.load(PATH)
    columns = ["n", "mean", "sd", "lower", "upper"]
    expected = {"context": context, "saved": bandit.summary(context)[columns].to_dict("list")}
    bandit.update("b", 14.0, context)
    expected["updated"] = bandit.summary(context)[columns].to_dict("list")
    PATH.with_suffix(".json").write_text(json.dumps(expected, indent=1) + "\n")
