"""Finding the models and policies that the command line names."""

import importlib.util
import inspect
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import bayesbandit as bb
from bayesbandit.cli.arguments import literal
from bayesbandit.saving.encoding import built_in_models

T = TypeVar("T")


def find_model(name: str) -> Callable[..., object]:
    """Return a built-in model by its name, or run FILE.py and return FUNC for FILE.py:FUNC."""
    file, _, function = name.rpartition(":")
    if file.lower().endswith(".py"):
        return _from_file(Path(file), function)
    return _find("model", name, built_in_models(), ", or FILE.py:FUNC")


def make_policy(text: str, steps: int) -> "bb.Policy":
    """Build a policy from NAME or NAME:SETTINGS, such as ucb:2 or bayes-ucb:c=2."""
    name, _, settings = text.partition(":")
    exported = {key: getattr(bb, key) for key in dir(bb) if key[0].isupper()}
    policies = {
        key: value
        for key, value in exported.items()
        if inspect.isclass(value) and issubclass(value, bb.Policy) and not inspect.isabstract(value)
    }
    policy = _find("policy", name, policies)
    pairs = [part.strip().rpartition("=") for part in settings.split(",") if part]
    signature = inspect.signature(policy)
    try:
        given = signature.bind_partial(
            *(literal(value) for key, _, value in pairs if not key),
            **{key: literal(value) for key, _, value in pairs if key},
        ).arguments
        horizon = signature.parameters.get("horizon")
        if horizon is not None and horizon.default is horizon.empty:
            given.setdefault("horizon", steps)
        return policy(**given)
    except TypeError as error:
        known = ", ".join(signature.parameters) or "none"
        raise ValueError(f"Policy {text!r}: {error}. Its settings: {known}.") from None


def _find(kind: str, name: str, known: Mapping[str, T], others: str = "") -> T:
    """Look a name up without regard to case, hyphens and underscores."""
    for key, value in known.items():
        if re.sub("[-_]", "", key).lower() == re.sub("[-_]", "", name).lower():
            return value
    raise ValueError(f"There is no {kind} {name!r}. Use one of {', '.join(known)}{others}.")


def _from_file(path: Path, function: str) -> Callable[..., object]:
    spec = importlib.util.spec_from_file_location(f"bayesbandit_model_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise ValueError(f"There is no model file {str(path)!r}.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # the user's code can raise anything
        raise ValueError(f"Running {str(path)!r} raised {type(error).__name__}: {error}") from None
    model = getattr(module, function, None)
    if not callable(model):
        raise ValueError(f"{str(path)!r} defines no function {function!r}.")
    return model
