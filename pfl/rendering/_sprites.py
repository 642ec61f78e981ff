"""Square (row, col, RGB) cells, drawn from looks. Every result is cached: copy before changing."""

from functools import lru_cache

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.scene import Color, Look
from pfl.rendering._art import ICE, agent_look

_INK, _PAPER = (30, 34, 50), (255, 255, 255)
_LOW, _HIGH = np.array((252, 220, 64)), np.array((84, 208, 104))
_GLYPHS = {
    "0": "111 101 101 101 111",
    "1": "010 110 010 010 111",
    "2": "111 001 111 100 111",
    "3": "111 001 111 001 111",
    "4": "101 101 111 001 001",
    "5": "111 100 111 001 111",
    "6": "111 100 111 101 111",
    "7": "111 001 001 010 010",
    "8": "111 101 111 101 111",
    "9": "111 101 111 001 111",
    ".": "0 0 0 0 1",
    "-": "00 00 11 00 00",
    "e": "000 111 111 100 111",
}


@lru_cache(maxsize=256)
def tile(letter: str, look: Look | None, size: int) -> Array:
    cell = pixels(ICE, size)[0].copy()
    if look is None or not look.art:
        color = (look or Look()).color
        cell = ((3 * cell.astype(int) + color) // 4).astype(np.uint8)
        _stamp(cell, _resized(_centred(_lettering(letter), 16), size), color)
    else:
        colors, opaque = pixels(look, size)
        cell[opaque] = colors[opaque]
    return cell


@lru_cache(maxsize=1024)
def agent(number: int, facing: int, size: int) -> tuple[Array, Array]:
    """Pixels, and the mask of those to draw."""
    colors, opaque = pixels(agent_look(number, facing), size)
    return colors, np.repeat(opaque[..., None], 3, axis=2)


def draw_label(cell: Array, text: str) -> None:
    _draw_badge(cell, text, _PAPER, at_bottom=False)


def draw_reward(cell: Array, value: float, bounds: tuple[float, float]) -> None:
    low, high = bounds
    share = np.clip((value - low) / (high - low), 0, 1) if high > low else 1.0
    red, green, blue = (_LOW + share * (_HIGH - _LOW)).astype(int).tolist()
    text = f"{value:.2f}" if abs(value) < 10 else f"{value:.3g}".replace("e+0", "e")
    _draw_badge(cell, text.replace("+", ""), (red, green, blue), at_bottom=True)


def _draw_badge(cell: Array, text: str, color: Color, at_bottom: bool) -> None:
    size, ink = len(cell), np.pad(_lettering(text), 1)
    scale = min(max(1, size // 21), size // ink.shape[1], size // ink.shape[0])
    if scale == 0:
        ink, scale = np.zeros((max(1, size // 3), size), bool), 1  # too small to read: colour only
    ink = ink.repeat(scale, axis=0).repeat(scale, axis=1)
    badge = np.where(ink[..., None], _INK, color)
    if max(ink.shape) + 2 <= size and size >= 32:
        outlined = np.empty((ink.shape[0] + 2, ink.shape[1] + 2, 3), int)
        outlined[:], outlined[1:-1, 1:-1] = _INK, badge
        badge = outlined
    height, width = badge.shape[:2]
    top = size - height if at_bottom else 0
    left = (size - width) // 2 if at_bottom else size - width
    cell[top : top + height, left : left + width] = badge


@lru_cache(maxsize=1024)
def _lettering(text: str) -> Array:
    """A (row, col) mask. Numbers use a 3x5 font, to fit a badge; other text uses Pillow's."""
    if text and set(text) <= set(_GLYPHS):
        rows = ["0".join(row) for row in zip(*(_GLYPHS[c].split() for c in text), strict=True)]
        return np.array([[pixel == "1" for pixel in row] for row in rows])
    from PIL import Image, ImageDraw, ImageFont

    image = Image.new("1", (8 * len(text) + 2, 14))
    printable = text.encode("latin-1", "replace").decode("latin-1")
    ImageDraw.Draw(image).text((1, 0), printable, 1, ImageFont.load_default_imagefont())
    return np.array(image.crop(image.getbbox()), bool)


@lru_cache(maxsize=256)
def pixels(look: Look, size: int) -> tuple[Array, Array]:
    rows = look.art.split()
    colors = np.array([[look.palette.get(c, (0, 0, 0)) for c in row] for row in rows], np.uint8)
    opaque = np.array([[c in look.palette for c in row] for row in rows])
    return _resized(colors, size), _resized(opaque, size)


def _resized(image: Array, size: int) -> Array:
    nearest = (2 * np.arange(size) + 1) * len(image) // (2 * size)
    return image[nearest][:, nearest]


def _centred(mask: Array, size: int) -> Array:
    spare = [size - side for side in mask.shape]
    return np.pad(mask, [(gap - gap // 2, gap // 2) for gap in spare])


def _stamp(cell: Array, mask: Array, color: Color) -> None:
    cell[mask] = color
