"""What there is to see, as a plain value, and the slot where viewers plug in."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from pfl.core.model.grid import Array, Shape

Color = tuple[int, int, int]
RENDER_MODES = ("human", "ansi", "rgb_array")
RENDER_FPS = 4


@dataclass(frozen=True)
class Look:
    """How a tile is drawn.

    Attributes:
        color: The colour of its letter, in the terminal and on the ice when there is no art.
        art: Square pixel art, one row per line (16 x 16 suits the other tiles). A character
            that is not in `palette` lets the ice show through.
        palette: The colour of each character of `art`.
    """

    color: Color = (200, 60, 160)
    art: str = ""
    palette: Mapping[str, Color] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        rows = self.art.split()
        if any(len(row) != len(rows) for row in rows):
            widths = sorted(set(map(len, rows)))
            raise ValueError(f"art must be square, got {len(rows)} rows of widths {widths}")


@dataclass(frozen=True, eq=False)
class Scene:
    """One moment on a lake, in canonical ids.

    Attributes:
        shape: The canvas, as (height, width).
        tiles: (tile,) uint8 letters, with `?` where a layer hides the tile.
        agents: Each agent's tile, and its last action or None.
        labels: Short text on some tiles, such as a sleigh's number. Hidden tiles are included.
        goal_values: What each goal pays, by tile. Hidden goals are included.
        goal_range: The least and the most that a goal of this stack can pay.
        looks: The looks that layers supply, by letter.
    """

    shape: Shape
    tiles: Array
    agents: tuple[tuple[int, int | None], ...]
    labels: Mapping[int, str]
    goal_values: Mapping[int, float]
    goal_range: tuple[float, float]
    looks: Mapping[str, Look]

    @property
    def board(self) -> tuple[str, ...]:
        """`tiles` as rows of letters."""
        return as_rows(self.tiles, self.shape[1])


def as_rows(tiles: Array, width: int) -> tuple[str, ...]:
    letters = tiles.tobytes().decode()
    return tuple(letters[first : first + width] for first in range(0, len(letters), width))


class Viewer(Protocol):
    def show(self, scene: Scene) -> Any: ...

    def close(self) -> None: ...


# By render mode. `pfl.rendering` fills this in, so that the core need not import it.
VIEWERS: dict[str, Callable[[], Viewer]] = {}


class Screen:
    """An env's viewer, opened on first use and left behind when the env is copied."""

    def __init__(self, render_mode: str | None) -> None:
        self.render_mode = render_mode
        self._viewer: Viewer | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Screen, (self.render_mode,)

    def show(self, scene: Callable[[], Scene]) -> Any:
        if self.render_mode is None:
            warnings.warn("render() needs a render_mode, given at construction", stacklevel=3)
            return None
        if self._viewer is None:
            self._viewer = VIEWERS[self.render_mode]()
        return self._viewer.show(scene())

    def close(self) -> None:
        if self._viewer is not None:
            self._viewer.close()
            self._viewer = None
