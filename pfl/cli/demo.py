"""`pfl demo`."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import gymnasium as gym
import typer

from pfl._io.atomic import check_free, unused_path
from pfl.cli import common
from pfl.cli.common import console
from pfl.cli.layers import LayerOption, named_layers, under
from pfl.cli.score import changes_of
from pfl.core import checks
from pfl.core.limits import MAX_DEMO_EPISODES
from pfl.core.model.scene import Scene
from pfl.core.solve.horizon import best_chances
from pfl.experiments import FinishedRun
from pfl.oracle import Expert
from pfl.preset import TIME_LIMIT, ProceduralFrozenLakeEnv, idle_settings
from pfl.rendering import to_ansi, to_rgb
from pfl.wrappers import FogOfWar

Moments = Iterator[tuple[Scene, int]]  # each with its time on screen
Team = Callable[[dict[str, Any]], dict[str, int]]  # from the agents' observations to their actions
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
    "key_and_door": True,
    "coin_count": 3,
    "thin_ice_count": 2,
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
_MODES = ("key_and_door", "coin_count", "thin_ice_count")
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
    policy: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="A trained run, to play its test lakes instead."),
    ] = None,
    force: common.ForceOption = False,
    pairs: common.SetOption = None,
    config: common.ConfigOption = None,
    map_file: common.MapOption = None,
    layer: LayerOption = None,
) -> None:
    """Generate a lake with every feature, let the Q* agent play it, and write a GIF."""
    from pfl._io.pictures import write_gif

    out = out or (Path("demo.gif") if force else unused_path(Path("demo.gif")))
    check_free(out, force)
    if out.suffix.lower() != ".gif":
        raise ValueError(f"--out must end in .gif, got {out}")
    layers = named_layers(layer)  # first, so that a map may use their letters
    if policy is None:
        given = common.lake_settings(pairs, config, map_file)
        moments = _expert(given, layers, agents, episodes, seed)
    elif agents > 1:
        raise ValueError("--policy plays with the agents that it was trained for; drop --agents")
    else:
        moments = _trained(policy, changes_of(pairs, config, map_file), layers, episodes, seed)
    frames = [next(moments)]
    frames += islice(moments, max(0, _MAX_GIF_PIXELS // (to_rgb(frames[0][0]).size // 3) - 1))
    if sum(1 for _ in moments):  # the rest is played for its printed results
        common.complain("warning", f"the GIF holds only the first {len(frames)} frames")
    write_gif(out, ((to_rgb(scene), duration) for scene, duration in frames))
    console.print(f"Wrote {out}")


def _expert(
    given: dict[str, Any], layers: list[Any], agents: int, count: int, seed: int
) -> Moments:
    from pfl.multi_agent.parallel import SharedLake

    settings = _settings(given, bool(layers) or agents > 1)
    limit = checks.integer("max_episode_steps", settings.pop("max_episode_steps", TIME_LIMIT), 1)
    env = under(layers, _stack(settings))
    if agents > 1:
        game: Any = SharedLake(agents, limit, stack=env)
        return _play(game, lambda _: lambda seen: game.expert_actions(), [None] * count, seed)
    expert, game = Expert(env), _Alone(gym.wrappers.TimeLimit(env, limit), limit)
    return _play(game, lambda _: lambda seen: {"agent": expert()}, [None] * count, seed)


def _trained(folder: Path, changes: Any, layers: list[Any], count: int, seed: int) -> Moments:
    """An episode on each of the first test lakes."""
    run, new_player = FinishedRun.read(folder, layers).for_playing(changes, layers, seed)
    env = run.env("test") if run.shared else _Alone(run.env("test"), run.recipe.time_limit)

    def new_team(agents: list[str]) -> Team:
        players = {agent: new_player() for agent in agents}
        return lambda seen: {agent: players[agent](seen[agent]) for agent in env.agents}

    lakes = [None if run.recipe.is_fixed else n % run.scored_maps for n in range(count)]
    return _play(env, new_team, lakes, seed)


def _settings(given: dict[str, Any], without_modes: bool) -> dict[str, Any]:
    """The demo's features, less those that would clash with what the user asked for."""
    dropped: set[str] = set()
    if any(given.get(name) is not None for name in _OWN_LAYOUT):
        dropped.update(_LAYOUT, _MODES)
    if without_modes or given.keys() & {*_LAYOUT, *_MODES[1:], "start_pos", "goal_pos"}:
        dropped.update(_MODES)  # they could find no room, or make too many modes
    if given.get("terrain", "lake") != "lake":
        dropped.update(("start_pos_prob", "hole_prob"))
        given = {"hole_prob": 0.03, **given}  # a hole can cut a passage
    if given.get("observation", "index") != "index":
        dropped.add("permute_obs")
    if "goal_reward_high" in given:
        dropped.add("goal_reward_low")
    settings = {name: v for name, v in EVERY_FEATURE.items() if name not in dropped} | given
    ours = idle_settings(settings).keys() - given.keys()
    settings = common.in_effect({name: v for name, v in settings.items() if name not in ours})
    return common.with_short_seed(settings)


def _stack(settings: dict[str, Any]) -> Any:
    """The preset's fog would leave most of the picture grey, so the agents get a lantern."""
    if "fog_of_war" in settings or "observe_fog" in settings:
        return ProceduralFrozenLakeEnv(**settings)
    return FogOfWar(ProceduralFrozenLakeEnv(**settings, fog_of_war=False), radius=2)


class _Alone:
    """A single env with a shared lake's interface. So it takes layers that cannot be shared."""

    def __init__(self, env: Any, max_cycles: int) -> None:
        self._env, self.max_cycles = env, max_cycles
        self.agents: list[str] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._env.unwrapped, name)

    def reset(self, seed: int | None, options: Any) -> list[dict[str, Any]]:
        self.agents = ["agent"]
        return [{"agent": value} for value in self._env.reset(seed=seed, options=options)]

    def step(self, actions: dict[str, int]) -> list[dict[str, Any]]:
        seen, reward, terminated, truncated, info = self._env.step(actions["agent"])
        self.agents = [] if terminated or truncated else self.agents
        if "episode_over" in info:  # a trial terminates even if its last episode ran out of time
            terminated = terminated and self.lake.tables.terminal[0, self.s]
        return [{"agent": value} for value in (seen, reward, terminated, truncated, info)]


def _play(
    env: Any, new_team: Callable[[list[str]], Team], lakes: list[int | None], seed: int
) -> Moments:
    """An episode for each of `lakes`, where None leaves the choice to the env."""
    lake = None
    for episode, number in enumerate(lakes):
        options = None if number is None else {"map_index": number}
        seen, _ = env.reset(None if episode else seed, options)
        team = new_team(env.agents)
        if env.lake is not lake:
            lake = env.lake
            console.print(f"Lake {env.map_index} of map_seed={env.map_seed}")
            common.print_board(to_ansi(lake.scene()))
            best = best_chances(env.lake.tables, env.max_cycles)[0]
            console.print(f"Best chance of success, alone and with full knowledge: {best:.1%}")
            yield lake.scene(), 2 * _PAUSE_MS
        returns, steps = dict.fromkeys(env.agents, 0.0), dict.fromkeys(env.agents, 0)
        terminated: dict[str, bool] = {}
        while env.agents:
            yield env.scene(), _STEP_MS
            seen, rewards, ended, _, _ = env.step(team(seen))
            terminated |= ended
            for agent, reward in rewards.items():
                returns[agent] += reward
                steps[agent] += 1
        yield (last := env.scene()), _PAUSE_MS
        for rank, agent in enumerate(returns):
            who = f", {agent}" if len(returns) > 1 else ""
            console.print(
                f"Episode {episode + 1}{who}: {common.outcome(last, rank, terminated[agent])} "
                f"after {steps[agent]} steps, return {returns[agent]:.3f}"
            )
