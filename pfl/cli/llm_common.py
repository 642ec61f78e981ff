"""Options and output that the `pfl llm` commands share."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.table import Table

from pfl._io import values
from pfl._io.documents import parse_document
from pfl._io.text import read_text
from pfl.cli.common import console
from pfl.core import checks

_PROMPT = "Prompt"
TextOption = Annotated[
    list[str] | None,
    typer.Option(
        "--text",
        metavar="NAME=VALUE",
        help="One of TextLake's options: view, image, reply_format, examples, moves_per_turn, "
        "format_penalty, history, status or max_turns. Repeat it for more.",
        rich_help_panel=_PROMPT,
    ),
]
SystemPromptOption = Annotated[
    Path | None,
    typer.Option(
        "--system-prompt",
        metavar="FILE",
        help="Use this text instead of the built prompt.",
        rich_help_panel=_PROMPT,
    ),
]
ExamplesOption = Annotated[
    int | None,
    typer.Option(
        "--few-shot",
        min=0,
        max=4,
        help="Worked examples to show first. Small models need 2 to keep the format.",
        rich_help_panel=_PROMPT,
    ),
]
SizeOption = Annotated[
    str | None, typer.Option(metavar="N|LOW-HIGH", help="The lakes' side, or a range of sides.")
]

_TEXT_TYPES = {
    "max_turns": values.to_int,
    "examples": values.to_int,
    "moves_per_turn": values.to_int,
    "history": values.to_int,
    "format_penalty": values.to_float,
    "image": values.to_bool,
    "status": values.to_bool,
}


def text_options(
    pairs: list[str] | None,
    system_prompt: Path | None,
    examples: int | None,
    beneath: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`TextLake`'s options. The flags win over `beneath`, which comes from a config file."""
    options = {**(beneath or {}), **split_pairs("--text", pairs), **given(examples=examples)}
    for name, value in options.items():
        if name in _TEXT_TYPES:
            options[name] = None if values.is_none(value) else _TEXT_TYPES[name](name, value)
    if system_prompt is not None:
        options["system_prompt"] = read_text(system_prompt).strip()
    return options


def split_pairs(option: str, pairs: Iterable[str] | None) -> dict[str, str]:
    split = {}
    for pair in pairs or ():
        name, equals, text = pair.partition("=")
        if not equals:
            checks.refuse(option, pair, "name=value")
        split[name.strip()] = text.strip()
    return split


def typed_pairs(option: str, pairs: Iterable[str] | None) -> dict[str, Any]:
    """Pairs whose types we do not know: each value is read as YAML would read it."""
    return {
        name: parse_document(text, ".yaml", f"{option} {name}")
        for name, text in split_pairs(option, pairs).items()
    }


def size_range(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    text = "-".join(map(str, size)) if isinstance(size, list) else str(size)
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:(?:-|\.\.)\s*(\d{1,9})\s*)?", text)):
        checks.refuse("size", size, "a side such as 4, or a range such as 3-8")
    return int(match[1]), int(match[2] or match[1])


def given(**options: Any) -> dict[str, Any]:
    """The options that were set."""
    return {name: value for name, value in options.items() if value is not None}


def print_table(rows: Iterable[Iterable[str]], *header: str) -> None:
    table = Table(*header, box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        table.add_row(*row)
    console.print(table)
