"""Options and output that the commands share."""

import warnings
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console
from rich.table import Table
from rich.text import Text
from typer.core import TyperCommand

from pfl._io.settings import gather_settings
from pfl.core.model.noise import fresh_seeds
from pfl.core.model.scene import Scene
from pfl.preset import IdleSettingWarning, idle_settings

_LAKE = "Lake settings"
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="NAME=VALUE",
        help="One of the preset's arguments, such as mirror_prob=0.3. Repeat it for more.",
        rich_help_panel=_LAKE,
    ),
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(
        "--config",
        metavar="FILE",
        help="Settings in TOML, YAML or JSON. --set wins over it.",
        rich_help_panel=_LAKE,
    ),
]
MapOption = Annotated[
    Path | None,
    typer.Option(
        "--map",
        metavar="FILE",
        help="A blueprint (JSON, YAML) or a plain text board, as fixed_map.",
        rich_help_panel=_LAKE,
    ),
]
ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite the output file.")]

# Markup is off, so that users' text is printed as it is.
console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)


class NoRepeats(TyperCommand):
    """Refuses what would pass in silence: an option given twice, or a setting with no effect."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, order = self.make_parser(ctx).parse_args(list(args))
        for option, times in Counter(order).items():
            if times > 1 and option.param_type_name == "option" and not option.multiple:
                raise ValueError(f"{option.opts[0]} is given {times} times; keep one")
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            with warnings.catch_warnings(action="error", category=IdleSettingWarning):
                return super().invoke(ctx)
        except IdleSettingWarning as idle:
            raise ValueError(*idle.args) from None


def lake_settings(
    pairs: list[str] | None, config: Path | None, map_file: Path | None = None
) -> dict[str, Any]:
    """The preset's arguments (and `max_episode_steps`) from the three shared options."""
    return gather_settings(config, pairs or (), map_file)


def in_effect(settings: dict[str, Any]) -> dict[str, Any]:
    """Refuses a setting that has none."""
    for message in idle_settings(settings).values():
        raise ValueError(message)
    return settings


def with_short_seed(settings: dict[str, Any]) -> dict[str, Any]:
    """Picks a `map_seed` that is easy to type again, if none is set."""
    if settings.get("map_seed") is None:
        return {**settings, "map_seed": fresh_seeds(1)[0] % 10**6}
    return settings


def given(**options: Any) -> dict[str, Any]:
    """The options that were set."""
    return {name: value for name, value in options.items() if value is not None}


def print_table(rows: Iterable[Iterable[str]], *header: str, justify: Any = "left") -> None:
    """`justify` is for the columns after the first."""
    table = Table(*header, box=None, show_header=any(header), pad_edge=False)
    for row in rows:
        table.add_row(*row)
    for column in table.columns[1:]:
        column.justify = justify
    # No figure may be cut short to fit a terminal.
    table.width = console.measure(table, options=console.options.update_width(10_000)).maximum
    console.print(table, crop=False)


def print_board(ansi: str) -> None:
    console.print(Text.from_ansi(ansi.strip("\n")))


def complain(kind: str, message: str) -> None:
    typer.echo(f"{kind}: {message}", err=True)


def outcome(scene: Scene, agent: int, terminated: bool) -> str:
    """How an agent's episode went, from its last scene."""
    if not terminated:
        return "ran out of time"
    letter = chr(scene.tiles[scene.agents[agent][0]])
    return {"G": "reached a goal", "H": "fell in"}.get(letter, f"ended on {letter}")
