"""Imports flow one way."""

import ast
from pathlib import Path

import bayesbandit

LAYERS = [
    *("errors", "numerics", "model", "models", "inference", "policies", "state", "agent"),
    *("diagnostics", "live", "simulation", "envs", "offline", "cli", "__main__", "__init__"),
]


def test_each_layer_imports_only_from_earlier_ones():
    root, upward = Path(bayesbandit.__file__).parent, []
    for path in root.rglob("*.py"):
        layer = LAYERS.index(path.relative_to(root).parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            source = node.module or "" if isinstance(node, ast.ImportFrom) else ""
            if source.startswith("bayesbandit.") and LAYERS.index(source.split(".")[1]) > layer:
                upward.append(f"{path.relative_to(root)} imports {source}")
    assert upward == []
