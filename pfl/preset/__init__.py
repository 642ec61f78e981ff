"""`Procedural-FrozenLake-v1`: the core under the layers that its arguments call for."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, NoReturn

import gymnasium as gym

from pfl.core import checks
from pfl.core.attributes import setting
from pfl.core.env import CORE_ARGUMENTS, LakeEnv
from pfl.core.idle import CORE_NEEDS, defaults, idle
from pfl.core.idle import IdleSettingWarning as IdleSettingWarning
from pfl.core.stack.wrapping import Shortcut
from pfl.preset._arguments import NEEDS
from pfl.preset._arguments import settings_for as settings_for
from pfl.preset._stacking import stacked
from pfl.wrappers import RegenerateOnReset

PROCEDURAL_FROZENLAKE_ENV_ID = "Procedural-FrozenLake-v1"
LAKE_ENV_ID = "pfl/Lake-v1"
TIME_LIMIT = 200
# How to say here what Gymnasium's FrozenLake-v1 takes under these names.
_FROZEN_LAKE = {
    "map_name": "fixed_map=gymnasium.envs.toy_text.frozen_lake.MAPS[{!r}], is_slippery=True",
    "desc": "fixed_map={!r}, is_slippery=True",
    "success_rate": "is_slippery=True, slippery_success_rate={!r}",
    "reward_schedule": "goal_reward_low=goal, goal_reward_high=goal, hole_reward=hole, "
    "step_reward=step",
}


class UnknownSetting(TypeError, ValueError):
    """Some clients, such as TorchRL, try an argument and look for Python's own complaint."""


def _from_core(name: str) -> Any:
    return property(
        attrgetter(f"unwrapped.{name}"), lambda self, value: setattr(self.unwrapped, name, value)
    )


def maps_settings(maps: Any, weights: Any) -> dict[str, Any]:
    """What `set_maps` assigns."""
    return {f"{RegenerateOnReset.name}.maps": maps, f"{RegenerateOnReset.name}.weights": weights}


class _PresetCore(LakeEnv):
    """Programs for procedural-frozenlake read and set the arguments on `env.unwrapped`."""

    def set_maps(self, maps: Sequence[Any] | None, weights: Sequence[float] | None = None) -> None:
        """See `RegenerateOnReset.set_maps`."""
        self.change(maps_settings(maps, weights))


class ProceduralFrozenLakeEnv(Shortcut):
    """The preset as a class, without the time limit that `gym.make` adds.

    It takes all of `pfl.LakeEnv`'s arguments and one or more for each layer, and stacks only the
    layers that they call for. With a `fixed_map` it adds no tiles, and brings in whichever
    layers the map needs. Each argument is also an attribute: see `LakeEnv.change`.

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
        emit_map: bool | str = False,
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
        view_radius: int = 2,
        fog_radius: int = 0,
        maps: Sequence[Any] | None = None,
        map_weights: Sequence[float] | None = None,
        emit_action_mask: bool = False,
        **unknown: Any,
    ) -> None:
        given = locals()
        for name, value in sorted(unknown.items(), key=lambda item: item[1] is None):
            refuse_unknown(name, value, setting_names())
        core = _PresetCore(**{name: given[name] for name in CORE_ARGUMENTS})
        own = {name: given[name] for name in _layer_settings()}
        super().__init__(stacked(core, own, ProceduralFrozenLakeEnv.__init__))

    set_maps = _from_core("set_maps")
    render_mode = _from_core("render_mode")
    P = _from_core("P")
    desc = _from_core("desc")
    nrow = _from_core("nrow")
    ncol = _from_core("ncol")
    s = _from_core("s")
    tile = _from_core("tile")
    mode = _from_core("mode")
    won = _from_core("won")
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


def make_preset(max_episode_steps: int | None = None, **settings: Any) -> gym.Env[Any, Any]:
    """As `gym.make` gives it, without the spec: None is the registered time limit, and -1 none."""
    env = ProceduralFrozenLakeEnv(**settings)
    if max_episode_steps == -1:
        return env
    limit = TIME_LIMIT if max_episode_steps is None else max_episode_steps
    return gym.wrappers.TimeLimit(env, checks.integer("max_episode_steps", limit, 1, 2**62))


def idle_settings(settings: Mapping[str, Any]) -> dict[str, str]:
    """A message for each of the preset's `settings` that has no effect beside the others."""
    constructor = ProceduralFrozenLakeEnv.__init__
    given = {**defaults(constructor), **settings}
    with warnings.catch_warnings(action="ignore"):
        core = LakeEnv(**{name: given[name] for name in CORE_ARGUMENTS})
        stacked(core, {name: given[name] for name in _layer_settings()}, None)
    return idle(CORE_NEEDS | NEEDS, given, constructor, core.world)


def refuse_unknown(name: str, value: Any, known: Sequence[str]) -> NoReturn:
    message = checks.unknown_name("setting", name, known)
    if name in _FROZEN_LAKE:
        call = f'gym.make("{PROCEDURAL_FROZENLAKE_ENV_ID}", {_FROZEN_LAKE[name].format(value)})'
        message = f"{name} is an argument of Gymnasium's FrozenLake-v1. Here, write {call}"
    raise UnknownSetting(f"{message} (unexpected keyword argument {name!r})")


@cache
def setting_names() -> list[str]:
    """The names of the preset's arguments."""
    return list(inspect.signature(ProceduralFrozenLakeEnv.__init__).parameters)[1:-1]


def _layer_settings() -> list[str]:
    return [name for name in setting_names() if name not in CORE_ARGUMENTS]


for _owner in (_PresetCore, ProceduralFrozenLakeEnv):
    for _name in setting_names():
        if not hasattr(_owner, _name):
            setattr(_owner, _name, setting(_name))


def ensure_registered() -> None:
    """Registers the env ids with Gymnasium. `import pfl` calls it; a repeat is harmless."""
    if LAKE_ENV_ID not in gym.registry:
        gym.register(LAKE_ENV_ID, entry_point="pfl:LakeEnv")
    if (text_id := "pfl/TextLake-v1") not in gym.registry:
        # Gymnasium's checking wrappers would hide `messages`.
        gym.register(text_id, "pfl.llm:TextLakeEnv", order_enforce=False, disable_env_checker=True)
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
