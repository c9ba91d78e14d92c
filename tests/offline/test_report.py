"""The HTML report, as a file and in a browser."""

import base64
import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from bayesbandit.cli import main

LABELS = ["<script>alert(1)</script>", "$x$ &amp; 日本", "_a", "[red]"]
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
]
# The report allows no script, so a page around it does the measuring.
FRAME = """<iframe src="report.html" width="1000" height="700"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = name => [...page.querySelectorAll(name)];
  document.querySelector("pre").textContent = btoa(encodeURIComponent(JSON.stringify({
    headline: all("h1")[0].innerText,
    verdictBottom: all(".box")[0].getBoundingClientRect().bottom,
    labels: all("td:first-child").map(cell => cell.innerText),
    widths: all("img").map(image => image.naturalWidth),
    scripts: all("script").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
  })));
};
</script>"""


def analyze(log, *options, report=None):
    options += () if report is None else ("--report", str(report))
    return main(["analyze", str(log), "--arm", "a", "--reward", "r", *options])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A log in which the first arm's rate rises, and its report."""
    folder, rng = tmp_path_factory.mktemp("report"), np.random.default_rng(0)
    arm = rng.integers(4, size=6000)
    reward = rng.random(6000) < np.where((arm == 0) & (np.arange(6000) > 2000), 0.4, 0.1)
    log = folder / "<b>log.csv"
    pd.DataFrame({"a": np.array(LABELS)[arm], "r": reward}).to_csv(log, index=False)
    analyze(log, report=folder / "report.html")
    return folder


def test_the_file_stands_alone_with_the_answer_first(folder):
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.index("<h1>") < page.index("<table") < page.index("<img") < page.index("Remedy")
    assert "Problem: drift" in page
    assert not re.search("<script|<b>|https?:|url\\(|@import", page)
    assert all(x.startswith(("data:", "#")) for x in re.findall('(?:src|href)="([^"]*)', page))
    images = re.findall('base64,([^"]*)', page)
    assert len(images) == 4
    for image in images:
        assert set(LABELS) <= set(ElementTree.fromstring(base64.b64decode(image)).itertext())


def test_in_a_browser(folder):
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on PATH")
    (folder / "frame.html").write_text(FRAME)
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    command = [chromium, *FLAGS, *["--no-sandbox"] * as_root, f"--user-data-dir={folder / 'user'}"]
    command += ["--allow-file-access-from-files", "--dump-dom", (folder / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=300, check=True).stdout
    seen = json.loads(unquote(base64.b64decode(re.search("<pre>(.+)</pre>", dom)[1])))
    assert seen["headline"].startswith(("No winner", f'Arm "{LABELS[0]}" wins'))
    assert seen["verdictBottom"] < 700
    assert sorted(seen["labels"]) == sorted(LABELS)
    assert [width > 500 for width in seen["widths"]] == [True] * 4
    assert (seen["scripts"], seen["overflow"]) == (0, 0)


def test_findings_in_text_and_json(folder, capsys):
    analyze(folder / "<b>log.csv")
    assert "Problem (drift)" in capsys.readouterr().out
    analyze(folder / "<b>log.csv", "--json")
    result = json.loads(capsys.readouterr().out)
    assert result["ok"] is False
    assert [(x["check"], x["arms"]) for x in result["findings"]] == [("drift", [LABELS[0]])]


def test_counts_have_no_history_and_the_log_is_never_overwritten(tmp_path, capsys):
    log, counts = tmp_path / "log.csv", "a,r,n\nx,30,1000\ny,45,1000\n"
    log.write_text(counts)
    assert analyze(log, "--trials", "n", report=log) == 1
    assert "--report would overwrite the log" in capsys.readouterr().err
    assert log.read_text() == counts
    analyze(log, "--trials", "n", report=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 3
    assert "found no problem" in page
