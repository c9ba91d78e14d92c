"""Run every comparison with a peer, on one core.

python benchmarks/targets.py
"""

import os
import subprocess
import sys
from pathlib import Path

if __name__ == "__main__":
    if sys.platform == "linux":
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for name in ("simulation", "live", "arms", "inference"):
        subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
        print(flush=True)
