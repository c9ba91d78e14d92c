"""The `bayesbandit` command."""

import importlib
import io
import os
import sys
from collections.abc import Sequence

from bayesbandit.cli.arguments import parser
from bayesbandit.cli.terminal import escape_controls
from bayesbandit.errors import MissingSettingsError

# The shell's conventions: 128 plus the signal.
INTERRUPTED, PIPE_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Bad input gets one line on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # any label, on any terminal
    options = parser().parse_args(argv)
    try:
        # Imported only now, so that --help and a mistyped option answer at once.
        importlib.import_module(f"bayesbandit.cli.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more as it exits, and would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return PIPE_CLOSED
    except (ValueError, OSError, FloatingPointError) as error:
        print(f"bayesbandit: error: {_one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return INTERRUPTED
    return 0


def _one_line(error: Exception) -> str:
    """Flatten a message, with this command's advice for a missing setting."""
    text = str(error)
    if isinstance(error, MissingSettingsError):
        text = f"{error.needs} Pass each as --prior NAME=VALUE."
    return escape_controls(" ".join(text.splitlines()))
