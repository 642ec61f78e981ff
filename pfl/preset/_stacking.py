"""Stacks the preset's layers, and does so again when an argument is assigned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from pfl import wrappers
from pfl.core.changes import moved_onto
from pfl.core.env import LakeEnv
from pfl.core.stack.layer import Layer
from pfl.core.stack.stack import Stack
from pfl.core.world import World
from pfl.preset._layers import LAYERS, NO_TILES, SWITCHED, arguments_for, checked, wanted

_BY_NAME = {kind.name: kind for kind in LAYERS}


def stacked(core: LakeEnv, given: Mapping[str, Any]) -> gym.Env[Any, Any]:
    """`core` under the layers that the arguments `given` call for."""
    fixed = core.world.fixed
    values = checked(given, fixed)
    # Their letters may be those of a user's layer, which has yet to wrap this stack.
    guessed = (wrappers.KeyAndDoor, wrappers.Coins, wrappers.ThinIce)
    provisional = frozenset(kind.name for kind in guessed if fixed and fixed.needs(kind))
    core.world = replace(core.world, gamma=values["q_star_gamma"], provisional=provisional)
    env: gym.Env[Any, Any] = core
    for kind in wanted(values, fixed):
        env = layer = kind(env, **arguments_for(kind, values))
        if fixed and kind.name not in provisional:  # a bad entry is refused now, not at reset
            layer.load(fixed.lakes, fixed.entries.get(kind.blueprint_key))
        if layer.lake_list:  # as plain data, and safe from later edits of the user's list
            given = {**given, "maps": layer.maps, "map_weights": layer.weights}
            values |= {"maps": layer.maps, "map_weights": layer.weights}
    core.world = replace(core.world, preset=Stacking(dict(given), values, core.world.layers))
    return env


@dataclass(frozen=True, eq=False)
class Stacking:
    """A world's memory of the preset that built it. See `pfl.core.world.Preset`."""

    given: dict[str, Any]  # all but the core's arguments
    values: dict[str, Any]  # the same, checked
    own: tuple[Layer, ...]
    switches = frozenset([*SWITCHED, "q_star_gamma"])

    def arguments(self, world: World) -> dict[str, Any]:
        others = set(map(type, self._others(world)))
        switched_on = {name: True for name, kind in SWITCHED.items() if kind in others}
        return self.given | switched_on | {"q_star_gamma": world.gamma}

    def layer_arguments(self, world: World) -> dict[str, dict[str, Any]]:
        return {kind.name: arguments_for(kind, self.values) for kind in LAYERS}

    def name_for(self, world: World, setting: str) -> str | None:
        layer, _, argument = setting.partition(".")
        if layer not in _BY_NAME or any(other.name == layer for other in self._others(world)):
            return None
        return LAYERS[_BY_NAME[layer]].get(argument, "")

    def changed(self, world: World, changes: Mapping[str, Any]) -> World:
        if world.fixed and (idle := changes.keys() & NO_TILES.keys()):
            raise ValueError(f"{min(idle)} has no effect on a fixed_map")
        settings = world.settings
        given = self.given | {k: v for k, v in changes.items() if k not in settings}
        if self.switches.issuperset(changes):
            return self._switched(world, given, changes)
        if "maps" in changes and (given["maps"] is not None or self.given["maps"] is not None):
            given["regenerate_on_reset"] = given["regenerate_on_reset"] or True
        core = LakeEnv(**{name: changes.get(name, value) for name, value in settings.items()})
        stacked(core, given)
        gamma = core.world.gamma if "q_star_gamma" in changes else world.gamma
        return moved_onto(core.world, world, self._others(world), changes).with_gamma(gamma)

    def _switched(self, world: World, given: dict[str, Any], changes: Mapping[str, Any]) -> World:
        """Swaps single layers, whoever stacked them, and leaves the others as they are."""
        values = checked(given, world.fixed)
        kinds = {SWITCHED[name]: values[name] for name in changes if name in SWITCHED}
        if "q_star_gamma" in changes:
            world = world.with_gamma(values["q_star_gamma"])
            kinds.setdefault(wrappers.EmitQStar, self.arguments(world)["emit_q_star"])
        now = values | {"q_star_gamma": world.gamma}
        # No wrapper can be slipped into the finished stack, so they wrap a stand-in.
        stand_in: Any = LakeEnv()
        for kind in filter(kinds.get, kinds):
            stand_in = kind(stand_in, **arguments_for(kind, now))
        added = list(stand_in.unwrapped.world.layers)
        kept = [layer for layer in world.layers if type(layer) not in kinds]
        own = (*(layer for layer in kept if layer in self.own), *added)
        return replace(world, stack=Stack(kept + added), preset=Stacking(given, values, own))

    def _others(self, world: World) -> list[Layer]:
        return [layer for layer in world.layers if layer not in self.own]
