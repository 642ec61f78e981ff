"""Layers named on the command line, such as `Sleighs(pairs=1)` or `wind.py:Wind(prob=0.3)`."""

import ast
import importlib
import inspect
import re
import runpy
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from pfl import wrappers
from pfl.core import checks
from pfl.core.stack.layer import Layer

LayerOption = Annotated[
    list[str] | None,
    typer.Option(
        "--layer",
        metavar="LAYER",
        help="One more layer, such as 'wind.py:Wind(prob=0.3)'. The file is run, as by import.",
        rich_help_panel="Lake settings",
    ),
]
_FORM = "like Sleighs(pairs=1), wind.py:Wind(prob=0.3) or package.module:Wind"


def named_layers(texts: list[str] | None) -> list[Any]:
    return [_named_layer(text) for text in texts or ()]


def under(layers: list[Any], env: Any) -> Any:
    for layer in layers:
        env = layer(env)
    return env


def _named_layer(text: str) -> Any:
    if not (parts := re.fullmatch(r"(?:([^(]+):)?(\w+)(\(.*\))?", text.strip())):
        checks.refuse("a layer", text, _FORM)
    source, name, call = parts.groups()
    names = vars(wrappers) if source is None else names_in(source)
    found = {k: v for k, v in names.items() if isinstance(v, type) and issubclass(v, Layer)}
    if name not in found:
        raise ValueError(checks.unknown_name("layer", name, found))
    try:
        node: Any = ast.parse(f"layer{call or '()'}", mode="eval").body
        arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
        if node.args:
            raise ValueError("name each argument")
        inspect.signature(found[name]).bind(None, **arguments)
    except (SyntaxError, ValueError, TypeError, AttributeError) as error:
        checks.refuse("a layer", text, f"{_FORM} ({error})")
    return partial(found[name], **arguments)


def names_in(source: str) -> dict[str, Any]:
    try:
        if source.endswith(".py"):
            # Under a name that cannot be imported, so that workers get the class itself.
            return runpy.run_path(source, run_name=f"pfl_layer_file_{Path(source).stem}")
        return vars(importlib.import_module(source))
    except (SyntaxError, TypeError) as error:
        raise ValueError(f"cannot load {source}: {error}") from error
