"""`Procedural-FrozenLake-v1`: the core under the layers that its arguments call for."""

import inspect
from dataclasses import replace
from functools import cache
from operator import attrgetter
from typing import Any

import gymnasium as gym
import numpy as np

from pfl import wrappers
from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.layer import Layer, Shortcut
from pfl.core.stack import Stack

PROCEDURAL_FROZENLAKE_ENV_ID = "Procedural-FrozenLake-v1"
LAKE_ENV_ID = "pfl/Lake-v1"
TIME_LIMIT = 200
_CORE_ARGUMENTS = tuple(inspect.signature(LakeEnv.__init__).parameters)[1:]


def _from_core(name: str) -> Any:
    return property(
        attrgetter(f"unwrapped.{name}"), lambda self, value: setattr(self.unwrapped, name, value)
    )


def _switch(name: str, layer: type[Layer]) -> Any:
    return property(
        lambda core: any(type(other) is layer for other in core.layers),
        lambda core, on: core._switch(layer, checks.flag(name, on)),
    )


class _PresetCore(LakeEnv):
    """Programs for procedural-frozenlake read and set these attributes on `env.unwrapped`."""

    fog_of_war = _switch("fog_of_war", wrappers.FogOfWar)
    emit_map = _switch("emit_map", wrappers.EmitMap)
    emit_q_star = _switch("emit_q_star", wrappers.EmitQStar)
    permute_obs = _switch("permute_obs", wrappers.PermuteObservations)
    permute_actions = _switch("permute_actions", wrappers.PermuteActions)

    @property
    def q_star_gamma(self) -> float:
        return self.world.gamma

    @q_star_gamma.setter
    def q_star_gamma(self, gamma: float) -> None:
        self.world = self.world.with_gamma(checks.discount("q_star_gamma", gamma))
        self._switch(wrappers.EmitQStar, self.emit_q_star)

    def _switch(self, kind: type[Layer], on: bool) -> None:
        stack = Stack(layer for layer in self.layers if type(layer) is not kind)
        if on:
            # No wrapper can be slipped into the finished stack, so it wraps a stand-in.
            arguments = {"gamma": self.world.gamma} if kind is wrappers.EmitQStar else {}
            stack = stack.plus(kind(LakeEnv(), **arguments))
        self.world = replace(self.world, stack=stack)


class ProceduralFrozenLakeEnv(Shortcut):
    """The preset as a class, without the time limit that `gym.make` adds.

    It takes all of `pfl.LakeEnv`'s arguments and one or more for each layer, and stacks only the
    layers that they call for. With a `fixed_map` it adds no tiles, and brings in whichever
    layers the map needs.

    >>> env = ProceduralFrozenLakeEnv(map_seed=0, mirror_prob=0.3, emit_q_star=True)
    >>> [layer.name for layer in env.unwrapped.layers]
    ['MirrorIce', 'FogOfWar', 'EmitQStar']
    """

    metadata = LakeEnv.metadata

    def __init__(
        self,
        render_mode: str | None = None,
        map_seed: int | None = None,
        fixed_map: Any = None,
        width: int = 8,
        height: int = 8,
        min_border: int | None = None,
        max_border: int | None = None,
        shoreline_jaggedness: int = 1,
        hole_prob: float = 0.2,
        tree_prob: float = 0.0,
        mirror_prob: float = 0.0,
        sleigh_pair_count: int = 0,
        start_pos: int | list[int] | None = None,
        start_pos_prob: float | None = None,
        goal_pos: int | list[int] | None = None,
        goal_pos_prob: float | None = None,
        min_hops: int = 3,
        max_tries: int = 10_000,
        slippery_success_rate: float | tuple[float, float] = 1 / 3,
        goal_reward_low: float = 1.0,
        goal_reward_high: float = 1.0,
        emit_map: bool = False,
        emit_q_star: bool = False,
        q_star_gamma: float = 0.999,
        permute_obs: bool = False,
        permute_actions: bool = False,
        fog_of_war: bool = True,
        *,
        split: str | None = None,
        is_slippery: bool = False,
        step_reward: float = 0.0,
        hole_reward: float = 0.0,
        regenerate_on_reset: bool | int = False,
        num_maps: int | None = None,
        first_map: int = 0,
        observation: str = "index",
        observe_fog: bool = False,
        key_and_door: bool = False,
        coin_count: int = 0,
        coin_reward: float = 0.1,
        thin_ice_count: int = 0,
        terrain: str = "lake",
        observe_last_step: bool = False,
        **unknown: Any,
    ) -> None:
        for name in unknown:
            raise ValueError(checks.unknown_name("setting", name, setting_names()))
        given = locals()
        core = _PresetCore(**{name: given[name] for name in _CORE_ARGUMENTS})
        # Checked here, so that an error names the preset's argument rather than the layer's.
        mirror_prob = checks.probability("mirror_prob", mirror_prob)
        rate = checks.probability_or_range("slippery_success_rate", slippery_success_rate)
        is_slippery = checks.flag("is_slippery", is_slippery)
        pairs = checks.integer("sleigh_pair_count", sleigh_pair_count)
        low, high = checks.interval(
            "goal_reward_low", goal_reward_low, "goal_reward_high", goal_reward_high
        )
        step = checks.number("step_reward", step_reward)
        hole = checks.number("hole_reward", hole_reward)
        core.q_star_gamma = q_star_gamma
        every = _episodes_per_lake(regenerate_on_reset, num_maps, first_map)
        observation = checks.choice("observation", observation, ("index", "grid", "egocentric"))
        fog_of_war = checks.flag("fog_of_war", fog_of_war)
        if checks.flag("observe_fog", observe_fog) and (observation == "index" or not fog_of_war):
            raise ValueError(
                "observe_fog=True needs fog_of_war=True and observation='grid' or 'egocentric'"
            )
        key_and_door = checks.flag("key_and_door", key_and_door)
        coins = checks.integer("coin_count", coin_count)
        coin_reward = checks.number("coin_reward", coin_reward)
        thin = checks.integer("thin_ice_count", thin_ice_count)
        terrain = checks.choice("terrain", terrain, ("lake", "maze", "rooms"))
        if fixed := core.world.fixed:
            mirror_prob, pairs, key_and_door, coins, thin, terrain = 0.0, 0, False, 0, 0, "lake"
            # Their letters may be those of a user's layer, which has yet to wrap this stack.
            guessed = (wrappers.KeyAndDoor, wrappers.Coins, wrappers.ThinIce)
            names = frozenset(kind.name for kind in guessed if fixed.needs(kind))
            core.world = replace(core.world, provisional=names)

        env: gym.Env[Any, Any] = core

        def stack(layer: type[Layer], wanted: object, **arguments: Any) -> None:
            nonlocal env
            if not (wanted or (fixed and fixed.needs(layer))):
                return
            env = outermost = layer(env, **arguments)
            if fixed and layer.name not in core.world.provisional:
                # A bad entry is refused now, not at reset.
                outermost.load(fixed.lakes, fixed.entries.get(layer.blueprint_key))

        w = wrappers
        stack(w.Maze, terrain == "maze")
        stack(w.Rooms, terrain == "rooms")
        stack(w.Sleighs, pairs, pairs=pairs)
        stack(w.KeyAndDoor, key_and_door)
        stack(w.Coins, coins, count=coins, reward=coin_reward)
        stack(w.ThinIce, thin, count=thin)
        slips = mirror_prob or is_slippery
        stack(w.MirrorIce, slips, prob=mirror_prob, success_rate=rate, everywhere=is_slippery)
        stack(w.GoalRewards, (low, high) != (1, 1), low=low, high=high)
        stack(w.StepRewards, step or hole, step=step, hole=hole)
        stack(w.FogOfWar, fog_of_war)
        stack(w.PermuteObservations, checks.flag("permute_obs", permute_obs))
        stack(w.PermuteActions, checks.flag("permute_actions", permute_actions))
        stack(w.EmitMap, checks.flag("emit_map", emit_map))
        stack(w.EmitQStar, checks.flag("emit_q_star", emit_q_star), gamma=core.q_star_gamma)
        stack(w.RegenerateOnReset, every, every=every, num_maps=num_maps, first_map=first_map)
        stack(w.GridObservation, observation == "grid", fog=observe_fog)
        stack(w.EgocentricObservation, observation == "egocentric", fog=observe_fog)
        stack(w.ObserveLastStep, checks.flag("observe_last_step", observe_last_step))
        super().__init__(env)

    fog_of_war = _from_core("fog_of_war")
    emit_map = _from_core("emit_map")
    emit_q_star = _from_core("emit_q_star")
    q_star_gamma = _from_core("q_star_gamma")
    permute_obs = _from_core("permute_obs")
    permute_actions = _from_core("permute_actions")
    render_mode = _from_core("render_mode")
    P = _from_core("P")
    desc = _from_core("desc")
    nrow = _from_core("nrow")
    ncol = _from_core("ncol")
    s = _from_core("s")
    tile = _from_core("tile")
    mode = _from_core("mode")
    world = _from_core("world")
    lastaction = _from_core("lastaction")
    initial_state_distrib = _from_core("initial_state_distrib")
    reward_range = _from_core("reward_range")
    compute_q_table = _from_core("compute_q_table")
    lake = _from_core("lake")
    map_seed = _from_core("map_seed")
    map_index = _from_core("map_index")
    # The core's spec names this class, which rebuilds the layers. Listed, they would come twice.
    spec = _from_core("spec")


def make_preset(max_episode_steps: int | None = TIME_LIMIT, **settings: Any) -> gym.Env[Any, Any]:
    """The preset under a time limit (None or -1 for none), without Gymnasium's checkers."""
    env = ProceduralFrozenLakeEnv(**settings)
    if max_episode_steps is None or max_episode_steps == -1:
        return env
    limit = checks.integer("max_episode_steps", max_episode_steps, 1, 2**62)
    return gym.wrappers.TimeLimit(env, limit)


@cache
def setting_names() -> list[str]:
    """The names of the preset's arguments."""
    return list(inspect.signature(ProceduralFrozenLakeEnv.__init__).parameters)[1:-1]


def _episodes_per_lake(regenerate_on_reset: Any, num_maps: Any, first_map: Any) -> int:
    if isinstance(regenerate_on_reset, bool | np.bool_):
        regenerate_on_reset = int(regenerate_on_reset)
    every = checks.integer(
        "regenerate_on_reset (True, or a number of episodes)", regenerate_on_reset
    )
    if not every and (num_maps is not None or first_map != 0):
        raise ValueError(
            f"num_maps={num_maps!r} and first_map={first_map!r} have no effect "
            "without regenerate_on_reset=True"
        )
    return every


def ensure_registered() -> None:
    """Registers both env ids with Gymnasium. `import pfl` calls it; a repeat is harmless."""
    if LAKE_ENV_ID not in gym.registry:
        gym.register(LAKE_ENV_ID, entry_point="pfl:LakeEnv")
    entry_point = "pfl:ProceduralFrozenLakeEnv"
    if getattr(gym.registry.get(PROCEDURAL_FROZENLAKE_ENV_ID), "entry_point", None) != entry_point:
        gym.register(
            PROCEDURAL_FROZENLAKE_ENV_ID,
            entry_point=entry_point,
            vector_entry_point="pfl.vector:_make_preset",
            max_episode_steps=TIME_LIMIT,
            # The core checks the call order and every action itself. Gymnasium's two checking
            # wrappers would add a third to the cost of a step.
            order_enforce=False,
            disable_env_checker=True,
        )
