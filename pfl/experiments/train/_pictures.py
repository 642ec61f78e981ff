"""The pictures of one run."""

import itertools
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.figures import BLUE, GREEN, GREY, ORANGE, new_figure, plain, save_figure
from pfl._io.tables import Rows
from pfl.core.model.grid import Array
from pfl.core.wrapped import core_of
from pfl.experiments.train._players import new_players
from pfl.oracle import draw_policy
from pfl.rendering import to_rgb

_WORST_LAKES, _LAKE_PIXELS = 6, 512


def plot_curve(path: Path, curve: Rows, tests: Rows, title: str, score: Mapping[str, Any]) -> None:
    figure = new_figure(6.4, 3.8)
    axes = figure.subplots()
    lakes = "held-out lakes" if score["held_out"] else "test lakes, not held out"
    lines: list[tuple[Rows, str, Any]] = [(curve, "training episodes", {"color": BLUE})]
    if tests:
        lines += [(tests, f"{tests[0]['lakes']:.0f} {lakes}", {"color": ORANGE, "marker": "."})]
    lines += [([score], "final test score", {"color": ORANGE, "marker": "D", "ls": ""})]
    for rows, label, style in lines:
        success = [100 * row["success"] for row in rows]
        axes.plot([row["steps"] for row in rows], success, label=label, **style)
    if "best_success" in score:
        axes.axhline(100 * score["best_success"], color=GREY, ls="--", label=score["best_name"])
    axes.set(xlabel="steps", ylabel="success (%)", ylim=(0, 104), title=plain(title))
    axes.locator_params("x", nbins=5)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:,.0f}")
    axes.legend(frameon=False)
    save_figure(figure, path)


def plot_by_episode(path: Path, curves: Mapping[str, Any]) -> None:
    """`curves` hold the success in each episode of a trial, by a label."""
    figure = new_figure(6.4, 3.8)
    axes = figure.subplots()
    for label, success in curves.items():
        axes.plot(np.arange(len(success)) + 1, 100 * np.array(success), "o-", label=plain(label))
    axes.set(xlabel="episode of the trial", ylabel="success (%)", ylim=(0, 104))
    axes.locator_params("x", integer=True, min_n_ticks=1)
    axes.legend(frameon=False)
    save_figure(figure, path)


def draw_worst(path: Path, policy: Any, env: Any, lakes: Rows, exact: bool) -> None:
    """The lakes of highest regret, with the policy's arrows if they tell all, or an episode."""
    from PIL import Image

    from pfl._io.pictures import contact_sheet, write_image

    core, frames, captions = core_of(env), [], []
    for row in sorted(lakes, key=lambda row: row["return"] - row["best_return"])[:_WORST_LAKES]:
        options = None if core.world.fixed else {"map_index": row["lake"]}
        seen, _ = env.reset(seed=0, options=options)
        has_arrows = exact and core.world.modes == 1
        frame = draw_policy(env, policy) if has_arrows else _play(policy, env, seen)
        image = Image.fromarray(frame)
        scale = _LAKE_PIXELS / max(image.size)
        frames.append(np.array(image.resize([max(1, round(n * scale)) for n in image.size])))
        regret = row["best_return"] - row["return"]
        captions.append(f"Lake {row['lake']}: regret {regret:z.3f}, success {row['success']:.0%}")
    write_image(path, contact_sheet(frames, captions))


def _play(policy: Any, env: Any, seen: Any) -> Array:
    """The current lake, with the way that the policy takes in an episode, or in each of a trial."""
    core, over = core_of(env), False
    scene, ways = core.lake.scene(((core.s, None),)), {0: [core.tile]}
    player = new_players(policy, env.observation_space, np.random.default_rng(0))()
    while not over:
        seen, _, terminated, truncated, info = env.step(player(seen))
        ways.setdefault(info.get("episode_in_trial", 0), []).append(core.tile)
        over = terminated or truncated
    return _with_ways(to_rgb(scene), scene.shape[1], ways.values())


def _with_ways(frame: Array, width: int, ways: Iterable[list[int]]) -> Array:
    from PIL import Image, ImageDraw

    image, cell = Image.fromarray(frame), frame.shape[1] / width
    pen, radius = ImageDraw.Draw(image), cell / 7
    for tiles, color in zip(ways, itertools.cycle((ORANGE, GREEN, BLUE))):
        # A way drifts across its tiles, so that a move that is made again shows again.
        drift = np.linspace(0.3, 0.7, len(tiles))[:, None]
        points = (np.stack(np.divmod(tiles, width)[::-1], axis=1) + drift) * cell  # (step, xy)
        pen.line(points.ravel().tolist(), color, max(1, round(cell / 16)), joint="curve")
        pen.ellipse([*(points[-1] - radius), *(points[-1] + radius)], color, "white")
    return np.array(image)
