"""One moment on a lake, as a model gets to see it."""

import base64
import io
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from pfl.core.model.scene import Scene
from pfl.rendering import to_rgb

Cells = list[list[str]]

PLAYER, ICE = "P", "_"
_PLAYER_ON = {"H": "X", "G": "*"}
_CORE_SYMBOLS = {"S": ICE, "F": ICE, "H": "O"}
RESERVED = (PLAYER, *_PLAYER_ON.values(), *_CORE_SYMBOLS.values())
_SYMBOLS = {letter: f"[{letter}]" for letter in RESERVED} | _CORE_SYMBOLS


def symbol(letter: str) -> str:
    """How a tile is written. A layer's letter goes in brackets if it already means something."""
    return _SYMBOLS.get(letter, letter)


def cells_of(scene: Scene) -> tuple[Cells, str]:
    """Rows of symbols with the player on top, and the symbol that the player covers."""
    letters = "".join(scene.board)
    symbols = [_SYMBOLS.get(letter, letter) for letter in letters]
    for tile, label in scene.labels.items():
        if letters[tile] != "?":
            symbols[tile] += "".join(label.split())
    ((tile, _),) = scene.agents
    covered, symbols[tile] = symbols[tile], _PLAYER_ON.get(letters[tile], PLAYER)
    width = scene.shape[1]
    return [symbols[first : first + width] for first in range(0, len(symbols), width)], covered


def as_grid(cells: Cells, gap: str = "  ") -> str:
    return "\n".join(gap.join(row) for row in cells)


def as_coordinates(cells: Cells) -> str:
    places = defaultdict(list)
    for row, symbols in enumerate(cells):
        for column, shown in enumerate(symbols):
            if shown != ICE:
                places[shown].append(f"({row}, {column})")
    order = sorted(places, key=lambda shown: (shown != PLAYER, shown != "G", shown))
    size = f"Rows: {len(cells)}. Columns: {len(cells[0])}."
    return "\n".join([size, *(f"{shown}: {', '.join(places[shown])}" for shown in order)])


def as_data_url(scene: Scene) -> str:
    from PIL import Image

    png = io.BytesIO()
    Image.fromarray(to_rgb(scene)).save(png, format="PNG")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


VIEWS: dict[str, tuple[Callable[[Cells], str], ...]] = {
    "grid": (as_grid,),
    "tight": (partial(as_grid, gap=" "),),  # Tokenizers spend a token on each second space.
    "coordinates": (as_coordinates,),
    "both": (as_grid, as_coordinates),
    "none": (),
}
