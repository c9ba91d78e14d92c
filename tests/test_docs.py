"""The Python in the README and the manual runs, and their links lead somewhere."""

import inspect
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesbandit as bb

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("[a-z]*/*.md")])
CODE = {
    page: re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
    for page in PAGES
}


def name(page):
    return str(page.relative_to(ROOT))


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # from pandas, inside ArviZ
@pytest.mark.parametrize("page", [page for page in PAGES if CODE[page]], ids=name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(CODE[page]), name(page), "exec"), {"__name__": "__main__"})
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#\s]+)[^)]*\)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_api_reference_is_current():
    page = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["page"]()
    assert (ROOT / "docs" / "api.md").read_text("utf-8") == page, "run python docs/build_api.py"


def public_functions():
    for name in bb.__all__:
        thing = getattr(bb, name)
        if inspect.isfunction(thing):
            yield name, thing
        elif inspect.isclass(thing) and name in TAKEN_BY_USERS:
            for method, function in vars(thing).items():
                if inspect.isfunction(function) and not method.startswith("_"):
                    yield f"{name}.{method}", function


TAKEN_BY_USERS = ("Agent", "Bandit", "Environment", "Policy", "Random", "Result", "Values", "View")


@pytest.mark.parametrize(("name", "function"), list(public_functions()))
def test_a_docstring_gives_every_argument(name, function):
    section = (inspect.getdoc(function) or "").partition("Parameters\n----------\n")[2]
    given = {
        word
        for line in section.splitlines()
        if line[:1].strip()
        for word in re.findall(r"\w+", line)
    }
    assert set(inspect.signature(function).parameters) - {"self"} <= given
