"""`pfl show`."""

from pathlib import Path
from typing import Annotated

import typer

from pfl._io.atomic import check_free
from pfl._io.maps import save_map
from pfl.cli import common
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers, under
from pfl.core.model.lake import Lake
from pfl.core.wrapped import core_of
from pfl.oracle import draw_policy
from pfl.preset import make_preset
from pfl.rendering import to_ansi, to_rgb

_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp")
_MAPS = (".json", ".yaml", ".yml", ".txt")
_SHEET_SIDE = 2048


def show(
    count: Annotated[int, typer.Option(min=1, max=256, help="How many lakes.")] = 1,
    index: Annotated[int, typer.Option(min=0, help="The number of the first lake.")] = 0,
    out: Annotated[
        Path | None,
        typer.Option(help="Save a picture or contact sheet (.png), or a map (.json, .yaml, .txt)."),
    ] = None,
    values: Annotated[
        bool, typer.Option("--values", help="Draw optimal values and arrows on the picture.")
    ] = False,
    force: common.ForceOption = False,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
) -> None:
    """Print lakes, or save one or a contact sheet of several. Fog is lifted."""
    from pfl._io.pictures import contact_sheet, write_image

    suffix = out.suffix.lower() if out else None
    if out is not None:
        check_free(out, force)
        if suffix not in _PICTURES + _MAPS:
            raise ValueError(f"--out must end in one of {', '.join(_PICTURES + _MAPS)}, got {out}")
    if suffix in _MAPS and count > 1:
        raise ValueError(f"a map file holds one lake, but --count is {count}")
    if values and suffix not in _PICTURES:
        raise ValueError("--values draws on a picture; add --out values.png")
    layers = named_layers(layer)  # first, so that a map may use their letters
    settings = common.in_effect(common.lake_settings(pairs, config, map_file))
    settings = common.with_short_seed(settings)
    fixed = settings.get("fixed_map") is not None
    if fixed and (count > 1 or index):
        raise ValueError("a fixed map is a single lake; leave out --count and --index")

    env = under(layers, make_preset(**settings))
    core, frames, captions = core_of(env), [], []
    for number in range(index, index + count):
        env.reset(options=None if fixed else {"map_index": number})
        captions.append("Fixed map" if fixed else f"Lake {number} of map_seed={core.map_seed}")
        if suffix in _PICTURES:
            size = _cell_size(core.lake, count)
            frames.append(draw_policy(env) if values else to_rgb(core.lake.scene(), size))
        else:
            console.print(captions[-1])
            common.print_board(to_ansi(core.lake.scene()))
    if out is None:
        return
    if suffix in _MAPS:
        save_map(core.lake, out, overwrite=force)
    else:
        write_image(out, frames[0] if count == 1 else contact_sheet(frames, captions))
    console.print(f"Wrote {out}" + ("" if fixed else f" (map_seed={core.map_seed})"))


def _cell_size(lake: Lake, count: int) -> int | None:
    fitting = int(_SHEET_SIDE / count**0.5 / max(lake.shape))
    return None if count == 1 else max(1, min(32, fitting if fitting < 16 else fitting // 16 * 16))
