"""Imports flow one way."""

import ast
from pathlib import Path, PurePath

import pytest

import bayesbandit

# The package itself offers every public name, so only the commands come after it.
LAYERS = [
    *(
        "errors",
        "numerics",
        "tracing",
        "model",
        "models",
        "overdispersed",
        "inference",
        "policies",
        "state",
        "agent",
    ),
    *(
        "live",
        "diagnostics",
        "saving",
        "bandit",
        "simulation",
        "envs",
        "offline",
        "__init__",
        "cli",
        "__main__",
    ),
]


def imported(path, source):
    """Give the dotted name of all that the module at `path` in the package imports, anywhere."""
    package = ["bayesbandit", *path.parts[:-1]]
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            module = [*base, node.module] if node.module else base
            yield from (".".join([*module, alias.name]) for alias in node.names)


def upward_imports(path, source):
    own, found = LAYERS.index(path.parts[0].removesuffix(".py")), []
    for name in imported(path, source):
        top, *below = name.split(".")
        layer = below[0] if below and below[0] in LAYERS else "__init__"
        if top == "bayesbandit" and LAYERS.index(layer) > own:
            found.append(f"{path.as_posix()} imports {name}")
    return found


def upward_imports_of_the_package():
    root = Path(bayesbandit.__file__).parent
    return [
        found
        for path in sorted(root.rglob("*.py"))
        for found in upward_imports(path.relative_to(root), path.read_text("utf-8"))
    ]


def test_each_layer_imports_only_from_earlier_ones():
    assert upward_imports_of_the_package() == []


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("import bayesbandit", "bayesbandit"),
        ("import os, bayesbandit as bb", "bayesbandit"),
        ("import bayesbandit.live.arms", "bayesbandit.live.arms"),
        ("from bayesbandit import errors, live", "bayesbandit.live"),
        ("from bayesbandit import Bandit", "bayesbandit.Bandit"),
        ("from bayesbandit import *", "bayesbandit.*"),
        ("from bayesbandit.state import State as S", "bayesbandit.state.State"),
        ("from ... import policies", "bayesbandit.policies"),
        ("from ... import Bandit", "bayesbandit.Bandit"),
        ("from ...live.arms import Arms", "bayesbandit.live.arms.Arms"),
        ("def f():\n    from bayesbandit.live import arms", "bayesbandit.live.arms"),
        ("class C:\n    def f(self):\n        import bayesbandit", "bayesbandit"),
        ("if TYPE_CHECKING:\n    from bayesbandit.agent import Agent", "bayesbandit.agent.Agent"),
        ("try:\n    import bayesbandit.cli\nexcept ImportError:\n    pass", "bayesbandit.cli"),
    ],
)
def test_each_form_of_an_upward_import_is_caught(source, name):
    path = PurePath("inference/general/smc.py")
    assert upward_imports(path, source) == [f"inference/general/smc.py imports {name}"]


@pytest.mark.parametrize(
    ("path", "source", "upward"),
    [
        ("state.py", "from . import agent", True),
        ("state.py", "from .policies import policy", False),
        ("model/__init__.py", "from .. import inference", True),
        ("model/__init__.py", "from . import inference", False),
        ("inference/general/smc.py", "from ..live import x", False),
        ("live/arms.py", "from bayesbandit import models", False),
        ("live/arms.py", "import bayesbandit.live.window", False),
        ("live/arms.py", "import bayesbandit_extras, cli\nfrom offline import logs", False),
        ("live/arms.py", '"""\n>>> import bayesbandit as bb\n"""', False),
        ("offline/logs.py", "import bayesbandit as bb", True),
        ("cli/lookup.py", "import bayesbandit as bb", False),
    ],
)
def test_an_import_is_judged_from_where_it_stands(path, source, upward):
    assert bool(upward_imports(PurePath(path), source)) == upward
