"""`pfl play`."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Annotated, Any

import typer

from pfl.cli import common
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers, under
from pfl.core.model.grid import DOWN, LEFT, RIGHT, UP
from pfl.core.model.scene import Scene
from pfl.core.wrapped import core_of
from pfl.preset import make_preset
from pfl.rendering import to_ansi
from pfl.rendering.window import WindowViewer, has_screen, load_pygame

_HELP = "Arrow keys or WASD move, R restarts, N brings a new lake, Q quits."
_MOVES = {"left": LEFT, "down": DOWN, "right": RIGHT, "up": UP}
_MOVES |= {"a": LEFT, "s": DOWN, "d": RIGHT, "w": UP}
# Typer reads the keys. `readchar` would name them too, but blocks on Escape and cannot read a pipe.
_KEY = re.compile(r"\x1b[\[O].|[\x00\xe0].|.")
_KEY_NAMES = {"\x1b": "escape"} | {
    start + code: name
    for start, codes in (("\x1b[", "DBCA"), ("\x1bO", "DBCA"), ("\x00", "KPMH"), ("\xe0", "KPMH"))
    for code, name in zip(codes, ("left", "down", "right", "up"), strict=True)
}


def play(
    terminal: Annotated[
        bool, typer.Option("--terminal", help="Play in the terminal, as without a screen.")
    ] = False,
    seed: Annotated[int | None, typer.Option(min=0, help="Seeds the starts and slips.")] = None,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
) -> None:
    """Play with the arrow keys, in a window if there is a screen."""
    layers = named_layers(layer)  # first, so that a map may use their letters
    settings = common.in_effect(common.lake_settings(pairs, config, map_file))
    settings = common.with_short_seed(settings)
    env = under(layers, make_preset(**settings))
    env.reset(seed=seed)
    if not terminal and has_screen(pygame := load_pygame()):
        window = WindowViewer(fps=0)

        def draw(scene: Scene, status: str) -> None:
            window.show(scene)
            pygame.display.set_caption(status)

        console.print(_HELP)
        _run(env, _window_keys(pygame), draw)
        window.close()
    else:
        _run(env, _terminal_keys(), _draw_in_terminal)


def _run(env: Any, keys: Iterator[str], draw: Callable[[Scene, str], None]) -> None:
    core, total, over, terminated = core_of(env), 0.0, False, False
    while True:
        status = f"Lake {core.map_index} of map_seed={core.map_seed}, return {total:.3f}"
        if over:
            ending = common.outcome(core.scene(), 0, terminated)
            status = f"You {ending}. {status}. Any move restarts."
        draw(core.scene(), status)
        key = next(keys, "q")
        if key in ("q", "escape"):
            return
        if key in ("r", "n") or (over and key in _MOVES):
            env.reset(options={"regenerate_map": key == "n" and not core.world.fixed})
            total, over = 0.0, False
        elif key in _MOVES:
            _, reward, terminated, truncated, _ = env.step(_MOVES[key])
            total, over = total + reward, terminated or truncated


def _window_keys(pygame: Any) -> Iterator[str]:
    while (event := pygame.event.wait(200)).type != pygame.QUIT:  # a time-out lets Ctrl-C through
        if event.type == pygame.KEYDOWN:
            yield pygame.key.name(event.key)
        elif event.type == pygame.WINDOWEXPOSED:
            pygame.display.flip()


def _terminal_keys() -> Iterator[str]:
    """Key names, from a terminal or from piped text."""
    read = typer.getchar if sys.stdin.isatty() else sys.stdin.readline
    with suppress(EOFError):
        for text in iter(read, ""):
            yield from (_KEY_NAMES.get(key, key.lower()) for key in _KEY.findall(text))


def _draw_in_terminal(scene: Scene, status: str) -> None:
    console.clear()
    console.print(_HELP)
    common.print_board(to_ansi(scene))
    console.print(status)
