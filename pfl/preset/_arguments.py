"""The preset's arguments: how each is checked, what it needs, and the layers that they call for."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pfl import wrappers as w
from pfl.core import checks
from pfl.core.idle import GENERATED, Need
from pfl.core.limits import MAX_WINDOW_RADIUS
from pfl.core.model.fixed_map import FixedMap
from pfl.core.stack.layer import Layer
from pfl.core.world import World

# In wrapping order. For each argument of a layer, the preset's name for it.
LAYERS: dict[type[Layer], dict[str, str]] = {
    w.Maze: {},
    w.Rooms: {},
    w.Sleighs: {"pairs": "sleigh_pair_count"},
    w.KeyAndDoor: {},
    w.Coins: {"count": "coin_count", "reward": "coin_reward"},
    w.ThinIce: {"count": "thin_ice_count"},
    w.MirrorIce: {
        "prob": "mirror_prob",
        "success_rate": "slippery_success_rate",
        "everywhere": "is_slippery",
    },
    w.GoalRewards: {"low": "goal_reward_low", "high": "goal_reward_high"},
    w.StepRewards: {"step": "step_reward", "hole": "hole_reward"},
    w.FogOfWar: {"radius": "fog_radius"},
    w.PermuteObservations: {},
    w.PermuteActions: {},
    w.EmitMap: {"format": "emit_map"},
    w.EmitActionMask: {},
    w.EmitQStar: {"gamma": "q_star_gamma"},
    w.RegenerateOnReset: {
        "every": "regenerate_on_reset",
        "num_maps": "num_maps",
        "first_map": "first_map",
        "maps": "maps",
        "weights": "map_weights",
    },
    w.GridObservation: {"fog": "observe_fog"},
    w.EgocentricObservation: {"radius": "view_radius", "fog": "observe_fog"},
    w.WindowObservation: {"radius": "view_radius", "fog": "observe_fog"},
    w.PixelObservation: {"fog": "observe_fog"},
    w.ObserveLastStep: {},
}
_SWITCHES: dict[str, type[Layer]] = {
    "key_and_door": w.KeyAndDoor,
    "fog_of_war": w.FogOfWar,
    "permute_obs": w.PermuteObservations,
    "permute_actions": w.PermuteActions,
    "emit_map": w.EmitMap,
    "emit_action_mask": w.EmitActionMask,
    "emit_q_star": w.EmitQStar,
    "regenerate_on_reset": w.RegenerateOnReset,
    "observe_last_step": w.ObserveLastStep,
}
_OBSERVATIONS: dict[str, type[Layer] | None] = {
    "index": None,
    "grid": w.GridObservation,
    "egocentric": w.EgocentricObservation,
    "window": w.WindowObservation,
    "pixels": w.PixelObservation,
}
_TERRAINS: dict[str, type[Layer] | None] = {"lake": None, "maze": w.Maze, "rooms": w.Rooms}


def wanted(values: Mapping[str, Any], fixed: FixedMap | None) -> list[type[Layer]]:
    """The layers that `checked` values and the map call for."""
    reasons: dict[Any, Any] = {
        _TERRAINS[values["terrain"]]: True,
        _OBSERVATIONS[values["observation"]]: True,
        w.Sleighs: values["sleigh_pair_count"],
        w.Coins: values["coin_count"],
        w.ThinIce: values["thin_ice_count"],
        w.MirrorIce: values["mirror_prob"] or values["is_slippery"],
        w.GoalRewards: (values["goal_reward_low"], values["goal_reward_high"]) != (1, 1),
        w.StepRewards: values["step_reward"] or values["hole_reward"],
        **{kind: values[name] for name, kind in _SWITCHES.items()},
    }
    return [kind for kind in LAYERS if reasons.get(kind) or (fixed and fixed.needs(kind))]


def arguments_for(kind: type[Layer], values: Mapping[str, Any]) -> dict[str, Any]:
    if kind is w.EmitMap:
        return {"format": "json" if values["emit_map"] == "json" else None}
    return {argument: values[name] for argument, name in LAYERS[kind].items()}


def settings_for(layers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """The arguments that call for some layers, given by name with theirs. Others are ignored."""
    settings: dict[str, Any] = {name: kind.name in layers for name, kind in _SWITCHES.items()}
    for name, kinds in (("observation", _OBSERVATIONS), ("terrain", _TERRAINS)):
        for value in (value for value, kind in kinds.items() if kind and kind.name in layers):
            settings[name] = value
    for kind, names in LAYERS.items():
        given = layers.get(kind.name, {})
        settings |= {name: given[own] for own, name in names.items() if given.get(own) is not None}
    return settings


def _switch(name: str, value: Any) -> bool:
    """Programs for procedural-frozenlake may pass None for off."""
    return value is not None and checks.flag(name, value)


def _emit_map(name: str, value: Any) -> bool | str:
    if isinstance(value, str) and value == "json":
        return value
    try:
        return _switch(name, value)
    except ValueError:
        checks.refuse(name, value, "True or False, or 'json'")


def _episodes_per_lake(name: str, value: Any) -> int:
    value = int(value) if isinstance(value, bool | np.bool_) else value
    return checks.integer(f"{name} (True, or a number of episodes)", value)


def _with(what: str, *kinds: type[Layer]) -> Need:
    return Need(f"without {what}", lambda world: _has(world, *kinds), refuses=True)


def _has(world: World, *kinds: type[Layer]) -> bool:
    return any(isinstance(layer, kinds) for layer in world.layers)


def _saves(world: World, entry: str) -> bool:
    return bool(world.fixed and entry in world.fixed.entries)


class _Argument(NamedTuple):
    check: Callable[[str, Any], Any] = lambda name, value: value  # else its layer does
    need: Need | None = None
    without_tiles: Any = None  # for one that adds tiles: what it counts as on a fixed map


_SLIPS = Need(
    "without mirror_prob, is_slippery or a map with mirrors, or beside a blueprint's own rate",
    lambda world: _has(world, w.MirrorIce) and not _saves(world, "success_rate"),
)
_DRAWN_REWARDS = Need(
    "beside a blueprint's own rewards", lambda world: not _saves(world, "rewards")
)
_REGENERATING = _with("regenerate_on_reset=True", w.RegenerateOnReset)
_LISTED = Need("without maps", lambda world: world.stack.lake_list, refuses=True)
_FOGGED_VIEW = Need(
    "without fog_of_war=True and observation='grid', 'egocentric', 'window' or 'pixels'",
    lambda world: world.stack.observes_hidden,
    refuses=True,
)
_WINDOWED = _with(
    "observation='window' or 'egocentric'", w.WindowObservation, w.EgocentricObservation
)
_ARGUMENTS = {
    "mirror_prob": _Argument(checks.probability, GENERATED, 0.0),
    "sleigh_pair_count": _Argument(checks.integer, GENERATED, 0),
    "key_and_door": _Argument(checks.flag, GENERATED, False),
    "coin_count": _Argument(checks.integer, GENERATED, 0),
    "thin_ice_count": _Argument(checks.integer, GENERATED, 0),
    "terrain": _Argument(partial(checks.choice, options=list(_TERRAINS)), GENERATED, "lake"),
    "min_hops": _Argument(need=GENERATED),  # the core's, which layers that add tiles still heed
    "is_slippery": _Argument(checks.flag),
    "slippery_success_rate": _Argument(checks.probability_or_range, _SLIPS),
    "coin_reward": _Argument(checks.number, _with("coin_count, or a map with coins", w.Coins)),
    "goal_reward_low": _Argument(checks.number, _DRAWN_REWARDS),
    "goal_reward_high": _Argument(checks.number, _DRAWN_REWARDS),
    "step_reward": _Argument(checks.number),
    "hole_reward": _Argument(checks.number),
    "fog_of_war": _Argument(_switch),
    "fog_radius": _Argument(checks.integer, _with("fog_of_war=True", w.FogOfWar)),
    "permute_obs": _Argument(_switch),
    "permute_actions": _Argument(_switch),
    "emit_map": _Argument(_emit_map),
    "emit_action_mask": _Argument(checks.flag),
    "emit_q_star": _Argument(_switch),
    "q_star_gamma": _Argument(checks.discount),
    "regenerate_on_reset": _Argument(_episodes_per_lake),
    "num_maps": _Argument(need=_REGENERATING),
    "first_map": _Argument(need=_REGENERATING),
    "maps": _Argument(),
    "map_weights": _Argument(need=_LISTED),
    "observation": _Argument(partial(checks.choice, options=list(_OBSERVATIONS))),
    "view_radius": _Argument(partial(checks.integer, high=MAX_WINDOW_RADIUS), _WINDOWED),
    "observe_fog": _Argument(checks.flag, _FOGGED_VIEW),
    "observe_last_step": _Argument(checks.flag),
}
NEEDS = {name: argument.need for name, argument in _ARGUMENTS.items() if argument.need}


def checked(given: Mapping[str, Any], fixed: FixedMap | None) -> dict[str, Any]:
    """Checked here, so that an error names the preset's argument rather than the layer's."""
    values = {name: _ARGUMENTS[name].check(name, value) for name, value in given.items()}
    checks.interval(
        "goal_reward_low", given["goal_reward_low"], "goal_reward_high", given["goal_reward_high"]
    )
    if given["maps"] is None:
        values["map_weights"] = None
    else:
        values["regenerate_on_reset"] = values["regenerate_on_reset"] or 1
    if fixed:
        values |= {k: a.without_tiles for k, a in _ARGUMENTS.items() if a.without_tiles is not None}
    return values
