"""Stacks the preset's layers, and does so again when an argument is assigned."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import gymnasium as gym

from pfl.core.changes import arguments_to_make
from pfl.core.env import LakeEnv
from pfl.core.idle import idle, report
from pfl.preset._arguments import LAYERS, NEEDS, arguments_for, checked, wanted

_BY_NAME = {kind.name: kind for kind in LAYERS}


def stacked(core: LakeEnv, given: Mapping[str, Any], constructor: Any) -> gym.Env[Any, Any]:
    """`core` under the layers that the arguments `given` call for.

    Those that differ in vain from the defaults of `constructor`, if there is one, are reported.
    """
    fixed = core.world.fixed
    values = checked(given, fixed)
    core.world = core.world.with_gamma(values["q_star_gamma"])
    env: gym.Env[Any, Any] = core
    for kind in wanted(values, fixed):
        env = layer = kind(env, **arguments_for(kind, values))
        if fixed:  # a bad entry is refused now, not at reset
            layer.load(fixed.lakes, fixed.entries.get(kind.blueprint_key))
        if layer.lake_list:  # as plain data, and safe from later edits of the user's list
            given = {**given, "maps": layer.maps, "map_weights": layer.weights}
            values |= {"maps": layer.maps, "map_weights": layer.weights}
    world = core.world
    if constructor:
        report(NEEDS, idle(NEEDS, {**arguments_to_make(world), **given}, constructor, world))
    names = frozenset(layer.name for layer in world.layers)
    core.world = replace(world, preset=Stacking(dict(given), values, names, constructor))
    return env


@dataclass(frozen=True, eq=False)
class Stacking:
    """A world's memory of the preset that built it. See `pfl.core.world.Preset`."""

    arguments: dict[str, Any]
    values: dict[str, Any]  # the same, checked
    layer_names: frozenset[str]
    constructor: Any

    def layer_arguments(self) -> dict[str, dict[str, Any]]:
        return {kind.name: arguments_for(kind, self.values) for kind in LAYERS}

    def name_for(self, layer: str, argument: str) -> str | None:
        return LAYERS[_BY_NAME[layer]].get(argument)

    def stack(self, core: Any, changes: Mapping[str, Any]) -> gym.Env[Any, Any]:
        given = self.arguments | dict(changes)
        if "maps" in changes and (given["maps"] is not None or self.arguments["maps"] is not None):
            given["regenerate_on_reset"] = given["regenerate_on_reset"] or True
        return stacked(core, given, self.constructor)
