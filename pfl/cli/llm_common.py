"""Options and output that the `pfl llm` commands share."""

import re
import typing
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pfl._io import values
from pfl._io.text import read_text
from pfl.cli.common import console, given, print_table
from pfl.core import checks

if TYPE_CHECKING:
    from pfl.llm import Task

_PROMPT = "Prompt"
TasksOption = Annotated[
    list[Path],
    typer.Option(
        metavar="PATH",
        help="The suite's folder, or JSONL, JSON, CSV or Parquet. Repeat it for more.",
    ),
]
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


def check_set_once(option: str, pairs: list[str] | None, **flags: Any) -> None:
    """`flags` are the options of their own that can set the same names as `option`."""
    names = Counter([*(name for name, _ in values.split_pairs(option, pairs)), *given(**flags)])
    for name, times in names.items():
        if times > 1:
            raise ValueError(f"{name} is given {times} times, with {option}; keep one")


def tasks_in(paths: list[Path], limit: int | None = None) -> "list[Task]":
    """The tasks of each path, one after the other."""
    from pfl.llm import read_tasks

    for path, times in Counter(path.resolve() for path in paths).items():
        if times > 1:
            raise ValueError(f"--tasks names {path} {times} times; keep one")
    return [task for path in paths for task in read_tasks(path, limit)][:limit]


def text_options(
    pairs: list[str] | None,
    system_prompt: Path | None,
    examples: int | None,
    beneath: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """`TextLake`'s options. The flags win over `beneath`, which comes from a config file."""
    from pfl.llm import TextLake

    check_set_once("--text", pairs, examples=examples, system_prompt=system_prompt)
    flags = dict(values.split_pairs("--text", pairs)) | given(examples=examples)
    options, hints = {**(beneath or {}), **flags}, typing.get_type_hints(TextLake.__init__)
    for name, value in options.items():
        hint = hints.get(name, str)
        if str not in (hint, *typing.get_args(hint)):
            empty = values.is_none(value)
            options[name] = None if empty else values.convert(name, value, hint, value)
    if system_prompt is not None:
        options["system_prompt"] = read_text(system_prompt).strip()
    return options


def size_range(size: Any) -> tuple[int, int] | None:
    if size is None:
        return None
    text = "-".join(map(str, size)) if isinstance(size, list) else str(size)
    if not (match := re.fullmatch(r"\s*(\d{1,9})\s*(?:(?:-|\.\.)\s*(\d{1,9})\s*)?", text)):
        checks.refuse("size", size, "a side such as 4, or a range such as 3-8")
    return int(match[1]), int(match[2] or match[1])


def print_tables(*tables: list[list[str]]) -> None:
    """The first row of each is its header."""
    for header, *rows in tables:
        if rows:
            print_table(rows, *header)
            console.print()
