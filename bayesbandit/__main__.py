"""Run the command line as `python -m bayesbandit`."""

import sys

from bayesbandit.cli import main

if __name__ == "__main__":
    sys.exit(main())
