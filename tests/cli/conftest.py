import json

import pandas as pd
import pytest

from bayesbandit.cli import main


@pytest.fixture
def analyze(capsys, tmp_path, monkeypatch):
    """Run the command on a table; give its JSON, its text, or its one line of error."""
    monkeypatch.chdir(tmp_path)

    def analyze(columns, *options, status=0):
        pd.DataFrame(columns).to_csv("log.csv", index=False)
        trials = ["--trials", "n"] if "n" in columns else []
        trials += ["--sd", "sd"] if "sd" in columns else []
        argv = ["analyze", "log.csv", "--arm", "arm", "--reward", "reward", *trials, *options]
        found, (out, err) = main(argv), capsys.readouterr()
        assert found == status, err
        if status:
            assert (out, err.count("\n")) == ("", 1)
            return err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in options else out

    return analyze
