"""Frames as image files."""

import io
import math
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from pfl._io.atomic import replacing, write_bytes
from pfl.core.model.grid import Array

_GAP, _CAPTION = 12, 24


def write_image(path: Path, frame: Array) -> None:
    content = io.BytesIO()  # given a file, the JPEG encoder overlooks a full disk
    content.name = path.name
    Image.fromarray(frame).save(content)
    write_bytes(path, content.getbuffer())


def write_gif(path: Path, frames: Iterable[tuple[Array, int]]) -> None:
    """Takes (frame, milliseconds) pairs."""
    images = []
    for frame, duration in frames:
        images.append(Image.fromarray(frame).quantize(dither=Image.Dither.NONE))
        images[-1].info["duration"] = duration
    durations = [image.info["duration"] for image in images]
    with replacing(path) as partial:
        images[0].save(partial, save_all=True, append_images=images[1:], duration=durations, loop=0)


def contact_sheet(
    frames: Sequence[Array], captions: Sequence[str], columns: int | None = None
) -> Array:
    columns = columns or math.ceil(math.sqrt(len(frames)))
    height = max(frame.shape[0] for frame in frames) + _CAPTION + _GAP
    width = max(frame.shape[1] for frame in frames) + _GAP
    size = columns * width + _GAP, math.ceil(len(frames) / columns) * height + _GAP
    sheet = Image.new("RGB", size, "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for place, (frame, caption) in enumerate(zip(frames, captions, strict=True)):
        left, top = _GAP + place % columns * width, _GAP + place // columns * height
        pen.text((left, top), caption, (30, 34, 50), font)
        sheet.paste(Image.fromarray(frame), (left, top + _CAPTION))
    return np.array(sheet)
