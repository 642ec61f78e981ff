"""`pfl demo`."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import typer

from pfl._io.atomic import check_free, unused_path
from pfl.cli import common
from pfl.cli.common import console
from pfl.core.limits import MAX_DEMO_EPISODES
from pfl.core.scene import Scene
from pfl.core.solve.horizon import best_chances
from pfl.preset import TIME_LIMIT, ProceduralFrozenLakeEnv
from pfl.rendering import to_ansi, to_rgb
from pfl.wrappers import FogOfWar

EVERY_FEATURE = {
    "width": 14,
    "height": 9,
    "max_border": 1,
    "hole_prob": 0.15,
    "tree_prob": 0.04,
    "start_pos_prob": 0.03,
    "goal_pos_prob": 0.02,
    "min_hops": 7,
    "mirror_prob": 0.25,
    "slippery_success_rate": 0.7,
    "sleigh_pair_count": 2,
    "goal_reward_low": 0.3,
    "step_reward": -0.002,
    "hole_reward": -0.2,
    "permute_obs": True,
    "permute_actions": True,
    "emit_map": True,
    "emit_q_star": True,
}
# What a map file, or a lake of another size or shape, decides for itself.
_LAYOUT = ("max_border", "start_pos_prob", "goal_pos_prob", "min_hops", "sleigh_pair_count")
_OWN_LAYOUT = ("fixed_map", "width", "height", "min_border")
_STEP_MS, _PAUSE_MS = 220, 900
_MAX_GIF_PIXELS = 2**29


def demo(
    out: Annotated[
        Path | None, typer.Option(help="The GIF to write. Default: a free name like demo.gif.")
    ] = None,
    episodes: Annotated[
        int, typer.Option(min=1, max=MAX_DEMO_EPISODES, help="Episodes to play.")
    ] = 4,
    agents: Annotated[int, typer.Option(min=1, help="Agents that share the lake.")] = 1,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the starts and the slips.")] = 0,
    force: common.ForceOption = False,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
) -> None:
    """Generate a lake with every feature, let the Q* agent play it, and write a GIF."""
    from pfl._io.pictures import write_gif
    from pfl.multi_agent.parallel import SharedLake

    out = out or (Path("demo.gif") if force else unused_path(Path("demo.gif")))
    check_free(out, force)
    if out.suffix.lower() != ".gif":
        raise ValueError(f"--out must end in .gif, got {out}")
    settings = _settings(common.lake_settings(pairs, config, map_file))
    max_cycles = settings.pop("max_episode_steps", TIME_LIMIT)
    lake = SharedLake(agents, max_cycles, stack=_stack(settings))
    moments = _play(lake, episodes, seed)
    frames = [next(moments)]
    frames += islice(moments, max(0, _MAX_GIF_PIXELS // (to_rgb(frames[0][0]).size // 3) - 1))
    if sum(1 for _ in moments):  # the rest is played for its printed results
        common.complain("warning", f"the GIF holds only the first {len(frames)} frames")
    write_gif(out, ((to_rgb(scene), duration) for scene, duration in frames))
    console.print(f"Wrote {out}")


def _settings(given: dict[str, Any]) -> dict[str, Any]:
    """The demo's features, less those that would clash with what the user asked for."""
    dropped = set(_LAYOUT) if any(given.get(name) is not None for name in _OWN_LAYOUT) else set()
    if given.get("observation", "index") != "index":
        dropped.add("permute_obs")
    if "goal_reward_high" in given:
        dropped.add("goal_reward_low")
    kept = {name: value for name, value in EVERY_FEATURE.items() if name not in dropped}
    return common.with_short_seed(kept | given)


def _stack(settings: dict[str, Any]) -> Any:
    """The preset's fog would leave most of the picture grey, so the agents get a lantern."""
    if "fog_of_war" in settings or "observe_fog" in settings:
        return ProceduralFrozenLakeEnv(**settings)
    return FogOfWar(ProceduralFrozenLakeEnv(**settings, fog_of_war=False), radius=2)


def _play(env: Any, episodes: int, seed: int) -> Iterator[tuple[Scene, int]]:
    """Yields each moment with its time on screen. One agent alone plays like the single env."""
    lake = None
    for episode in range(episodes):
        env.reset(seed=None if episode else seed)
        if env.lake is not lake:
            lake = env.lake
            console.print(f"Lake {env.map_index} of map_seed={env.map_seed}")
            common.print_board(to_ansi(lake.scene()))
            best = best_chances(env.lake.tables, env.max_cycles)[0]
            console.print(f"Best possible chance of reaching a goal, alone: {best:.1%}")
            yield lake.scene(), 2 * _PAUSE_MS
        returns, steps = dict.fromkeys(env.agents, 0.0), dict.fromkeys(env.agents, 0)
        while env.agents:
            yield env.scene(), _STEP_MS
            for agent, reward in env.step(env.expert_actions())[1].items():
                returns[agent] += reward
                steps[agent] += 1
        yield env.scene(), _PAUSE_MS
        for agent, state in env.positions.items():
            who = f", {agent}" if len(returns) > 1 else ""
            console.print(
                f"Episode {episode + 1}{who}: {common.outcome(lake, state)} after "
                f"{steps[agent]} steps, return {returns[agent]:.3f}"
            )
