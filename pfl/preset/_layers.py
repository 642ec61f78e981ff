"""From the preset's arguments to its layers."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from pfl import wrappers as w
from pfl.core import checks
from pfl.core.limits import MAX_WINDOW_RADIUS
from pfl.core.model.fixed_map import FixedMap
from pfl.core.stack.layer import Layer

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
SWITCHED: dict[str, type[Layer]] = {
    "fog_of_war": w.FogOfWar,
    "permute_obs": w.PermuteObservations,
    "permute_actions": w.PermuteActions,
    "emit_map": w.EmitMap,
    "emit_q_star": w.EmitQStar,
}
# The arguments that add tiles, as a fixed map leaves them.
NO_TILES = {
    "mirror_prob": 0.0,
    "sleigh_pair_count": 0,
    "key_and_door": False,
    "coin_count": 0,
    "thin_ice_count": 0,
    "terrain": "lake",
}
_OBSERVATIONS: dict[str, type[Layer] | None] = {
    "index": None,
    "grid": w.GridObservation,
    "egocentric": w.EgocentricObservation,
    "window": w.WindowObservation,
    "pixels": w.PixelObservation,
}
_TERRAINS: dict[str, type[Layer] | None] = {"lake": None, "maze": w.Maze, "rooms": w.Rooms}


def checked(given: Mapping[str, Any], fixed: FixedMap | None) -> dict[str, Any]:
    """Checked here, so that an error names the preset's argument rather than the layer's."""
    values = dict(given)
    for check, names in (
        (checks.probability, "mirror_prob"),
        (checks.probability_or_range, "slippery_success_rate"),
        (checks.discount, "q_star_gamma"),
        (checks.integer, "sleigh_pair_count coin_count thin_ice_count fog_radius"),
        (checks.number, "step_reward hole_reward coin_reward goal_reward_low goal_reward_high"),
        (checks.flag, "is_slippery key_and_door observe_fog observe_last_step"),
        (_switch, "fog_of_war permute_obs permute_actions emit_q_star"),
        (_emit_map, "emit_map"),
        (_episodes_per_lake, "regenerate_on_reset"),
    ):
        values |= {name: check(name, given[name]) for name in names.split()}  # type: ignore[operator]
    checks.interval(
        "goal_reward_low", given["goal_reward_low"], "goal_reward_high", given["goal_reward_high"]
    )
    checks.integer("view_radius", given["view_radius"], 0, MAX_WINDOW_RADIUS)
    checks.choice("observation", given["observation"], list(_OBSERVATIONS))
    checks.choice("terrain", given["terrain"], list(_TERRAINS))
    if given["maps"] is not None:
        values["regenerate_on_reset"] = values["regenerate_on_reset"] or 1
    values |= NO_TILES if fixed else {}
    _refuse_the_idle(values, wanted(values, fixed))
    return values


def wanted(values: Mapping[str, Any], fixed: FixedMap | None) -> list[type[Layer]]:
    """The layers that `checked` values and the map call for."""
    reasons: dict[Any, Any] = {
        _TERRAINS[values["terrain"]]: True,
        _OBSERVATIONS[values["observation"]]: True,
        w.Sleighs: values["sleigh_pair_count"],
        w.KeyAndDoor: values["key_and_door"],
        w.Coins: values["coin_count"],
        w.ThinIce: values["thin_ice_count"],
        w.MirrorIce: values["mirror_prob"] or values["is_slippery"],
        w.GoalRewards: (values["goal_reward_low"], values["goal_reward_high"]) != (1, 1),
        w.StepRewards: values["step_reward"] or values["hole_reward"],
        w.RegenerateOnReset: values["regenerate_on_reset"],
        w.ObserveLastStep: values["observe_last_step"],
        **{kind: values[name] for name, kind in SWITCHED.items()},
    }
    return [kind for kind in LAYERS if reasons.get(kind) or (fixed and fixed.needs(kind))]


def arguments_for(kind: type[Layer], values: Mapping[str, Any]) -> dict[str, Any]:
    if kind is w.EmitMap:
        return {"format": "json" if values["emit_map"] == "json" else None}
    return {argument: values[name] for argument, name in LAYERS[kind].items()}


def _refuse_the_idle(values: Mapping[str, Any], layers: list[type[Layer]]) -> None:
    if values["observe_fog"] and (values["observation"] == "index" or not values["fog_of_war"]):
        raise ValueError(
            "observe_fog=True needs fog_of_war=True and observation='grid' or 'egocentric', "
            "'window' or 'pixels'"
        )
    used = {name for kind in layers for name in LAYERS[kind].values()}
    for name, default, needed in (
        ("num_maps", None, "regenerate_on_reset=True"),
        ("first_map", 0, "regenerate_on_reset=True"),
        ("map_weights", None, "maps"),
        ("coin_reward", 0.1, "coin_count, or a map with coins"),
        ("fog_radius", 0, "fog_of_war=True"),
        ("view_radius", 2, "observation='window' or 'egocentric'"),
    ):
        if name not in used and np.any(values[name] != default):
            raise ValueError(f"{name}={values[name]!r} has no effect without {needed}")
    if isinstance(values["slippery_success_rate"], tuple) and w.MirrorIce not in layers:
        message = "slippery_success_rate has no effect without mirror_prob or is_slippery"
        warnings.warn(message, stacklevel=4)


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
