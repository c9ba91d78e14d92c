"""Write docs/api.md from the public docstrings."""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import bayesbandit as bb

PAGE = Path(__file__).with_name("api.md")
ARRAY = "A NumPy array on the live path, and a JAX array in compiled code."
WITH_METHODS = (
    bb.Bandit,
    bb.Agent,
    bb.Result,
    bb.Policy,
    bb.View,
    bb.Values,
    bb.Environment,
    bb.Random,
)
SECTION = re.compile(r"^(\w+)\n-{3,}\n", re.M)


def signature(name: str, thing: Any) -> str:
    """Give a call with its defaults, and without the annotations."""
    if not callable(thing) or inspect.isabstract(thing) or _is_error(thing):
        return name
    parameters = inspect.signature(thing).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def _is_error(thing: Any) -> bool:
    return isinstance(thing, type) and issubclass(thing, Exception)


def markdown(docstring: str) -> Iterator[str]:
    """Turn numpydoc into Markdown paragraphs."""
    text, *sections = SECTION.split(docstring)
    yield text.strip()
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        entries = re.findall(r"^(\S.*)\n((?: +.*\n?)+)", body, re.M)
        if title == "Examples":
            yield f"```pycon\n{body.strip()}\n```"
        elif entries:
            yield "\n".join(f"- `{name}`: {' '.join(about.split())}" for name, about in entries)
        else:
            yield textwrap.dedent(body).strip()


def entry(name: str, thing: Any, depth: int = 2) -> Iterator[str]:
    """Describe a public name, and the methods that users call or write."""
    yield f"{'#' * depth} {name}"
    yield f"`{signature(name, thing)}`"
    yield from markdown(ARRAY if thing is bb.Array else inspect.getdoc(thing) or "")
    if thing in WITH_METHODS:
        owners = [kind for kind in thing.__mro__ if kind.__module__.startswith("bayesbandit.")]
        for member, value in {k: v for kind in owners for k, v in vars(kind).items()}.items():
            if not member.startswith("_") and (
                inspect.isfunction(value) or isinstance(value, property)
            ):
                yield from entry(f"{name}.{member}", value, depth + 1)


def page() -> str:
    """Return the whole reference."""
    names = {name: getattr(bb, name) for name in dir(bb) if name not in ("envs", "models")}
    first = ["Bandit", "load", "simulate", "Result", "evaluate"]
    things = dict.fromkeys(first) | names
    things |= {f"envs.{name}": getattr(bb.envs, name) for name in bb.envs.__all__}
    for name, model in inspect.getmembers(bb.models, inspect.isfunction):
        if not name.startswith("_"):
            things[f"models.{name}"] = model
    parts = ["# API reference", "Built from the docstrings by `python docs/build_api.py`."]
    parts += [part for name, thing in things.items() for part in entry(name, thing)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
