"""Running a function in a forked process."""

import os
import pickle
import signal

import pytest

forks = pytest.mark.filterwarnings("ignore:.*fork")
PATIENCE = 60  # seconds after which a call counts as hanging


def in_a_fork(function):
    """Return what a function returns or raises in a forked child."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            signal.alarm(PATIENCE)
            try:
                result = function()
            except Exception as error:
                result = error
            os.write(writing, pickle.dumps(result))
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    assert os.waitpid(pid, 0)[1] == 0
    return pickle.loads(answer)
