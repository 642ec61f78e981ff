"""Values and policy arrows over a lake."""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core.model.grid import Array
from pfl.core.solve.horizon import policy_values
from pfl.core.wrapped import core_of
from pfl.oracle._copies import foreign_wrappers, names_of
from pfl.oracle._exact import NotMemoryless, memoryless_chances, policy_table
from pfl.oracle._expert import Expert
from pfl.oracle._horizon import horizon_of
from pfl.rendering import to_rgb

_HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])  # (x, y) per direction
_LOW, _HIGH, _INK = np.array((236, 96, 76)), np.array((70, 200, 120)), (24, 28, 44)
_READABLE_CELL = 40


def draw_policy(env: gym.Env[Any, Any], policy: Any = None, horizon: int | None = None) -> Array:
    """An RGB frame of the current lake, with a policy's arrows and values on every walkable tile.

    `policy` is anything that `evaluate` scores exactly. A tile's value is the expected return from
    it within the time limit, and an arrow's size is that move's chance. With no policy, it draws
    the expert and the discounted optimal values. The tint runs from red (low) to green (high).
    With modes, it draws the env's current one.
    """
    from PIL import Image, ImageDraw, ImageFont

    core = core_of(env)
    lake, player = core.lake, Expert(env) if policy is None else policy
    try:
        if not isinstance(player, Expert):
            if names := names_of(foreign_wrappers(env)):
                raise NotMemoryless(f"its observation comes through {', '.join(names)}")
            player = memoryless_chances(player, core.world)
        table = policy_table(player, core.world, lake.tables)
    except NotMemoryless as reason:
        raise ValueError(f"there is no single picture of this policy, as {reason}") from None
    if policy is None:
        values = core.compute_q_table().max(axis=1)
    else:
        values = policy_values(lake.tables, table, horizon_of(env, horizon))[0]

    size = max(1, min(64, 4096 // max(lake.shape)))
    here = slice(core.mode * lake.tables.area, (core.mode + 1) * lake.tables.area)
    table, values = table[:, here], values[here]
    scene = replace(lake.scene(((core.s, None),)), agents=())
    image = Image.fromarray(to_rgb(scene, size))
    pen, font = ImageDraw.Draw(image, "RGBA"), ImageFont.load_default(max(8, size // 4))
    live = np.flatnonzero(~lake.tables.terminal[0, here] & np.isfinite(values))
    low, high = min(values[live].min(), 0), max(values[live].max(), 1e-12)
    for state in live.tolist():
        corner = np.array(divmod(state, lake.shape[1])[::-1]) * size
        tint = _LOW + (values[state] - low) / (high - low) * (_HIGH - _LOW)
        pen.rectangle([*corner, *(corner + size - 1)], (*tint.astype(int).tolist(), 110))
        centre = corner + size * np.array((0.5, 0.38))
        for heading, chance in zip(_HEADINGS, table[0, state], strict=True):
            if chance > 0.02:
                pen.polygon(_arrow(centre, heading, 0.34 * size * chance**0.5), _INK, "white")
        if size >= _READABLE_CELL:
            text, foot = f"{values[state]:.3f}", tuple(corner + size * np.array((0.5, 0.96)))
            pen.text(foot, text, _INK, font, anchor="ms", stroke_width=2, stroke_fill="white")
    return np.array(image)


def _arrow(centre: Array, heading: Array, length: float) -> list[tuple[float, ...]]:
    outline = ((0, 0.16), (0.45, 0.16), (0.45, 0.48), (1, 0))  # (along, across), one half
    points = (*outline, *((along, -across) for along, across in outline[2::-1]))
    return [tuple(centre + length * (a * heading + b * heading[::-1])) for a, b in points]
