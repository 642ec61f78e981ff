"""Settings by name, and the world that comes of assigning some.

A setting is an argument of the core, of a preset, or of a layer. A layer's goes by its own name, or
by "Layer.argument".
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from pfl.core import checks
from pfl.core.stack.layer import Layer, arguments_of
from pfl.core.world import World

_PLAIN = (bool, int, float, str, type(None))
_TERRAIN_ONLY = {"width", "height", "min_border", "max_border", "shoreline_jaggedness"}
_TERRAIN_ONLY |= {"tree_prob", "hole_prob", "max_tries"}


def settings_of(world: World) -> dict[str, Any]:
    """Every setting by its full name. The values are the world's own: copy before changing."""
    layers = {layer.name: arguments_of(layer) for layer in world.layers}
    if world.preset:
        layers = world.preset.layer_arguments(world) | layers
    dotted = {f"{name}.{k}": v for name, arguments in layers.items() for k, v in arguments.items()}
    return arguments_to_make(world) | dotted


def arguments_to_make(world: World) -> dict[str, Any]:
    """Those of the core, and of its preset."""
    return {**world._core_arguments, **(world.preset.arguments(world) if world.preset else {})}


def candidates(world: World, name: str) -> list[str]:
    """The full names that `name` could stand for."""
    found = [full for full in settings_of(world) if name in (full, full.rpartition(".")[2])]
    if name in found and world.preset:  # its own layers' arguments are the same settings
        return [f for f in found if f == name or world.preset.name_for(world, f) is None]
    stacked = {layer.name for layer in world.layers}
    return [f for f in found if f == name or f.partition(".")[0] in stacked] or found


def full_name(world: World, name: str) -> str:
    found = candidates(world, name)
    if not found:
        if (layer := name.rpartition(".")[0]) and all(layer != old.name for old in world.layers):
            raise AttributeError(f"cannot assign {name}: the stack has no {layer} layer")
        known = {full.rpartition(".")[2] for full in settings_of(world)}
        raise AttributeError(checks.unknown_name("setting", name, known))
    if name in found:
        return name
    if len(found) > 1:
        raise ValueError(f"several layers have the argument {name}: write {' or '.join(found)}")
    return found[0]


def acts_at_once(world: World, changes: Iterable[str]) -> bool:
    return bool(world.preset and world.preset.switches.issuperset(changes))


def changed(world: World, changes: Mapping[str, Any]) -> World:
    """The world with other settings, or the same one. Raises if a running env could not go on."""
    current, own = settings_of(world), {}
    by_layer: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in changes.items():
        full = full_name(world, name)
        if type(value) in _PLAIN and type(current[full]) is type(value) and current[full] == value:
            continue
        layer, _, argument = full.rpartition(".")
        if not layer:
            own[full] = value
        elif world.preset and (alias := world.preset.name_for(world, full)) is not None:
            if not alias:
                raise ValueError(f"the preset has no argument for {full}; stack {layer} yourself")
            own[alias] = value
        else:
            by_layer[layer][argument] = value
    if not (own or by_layer):
        return world
    if world.fixed and (unused := own.keys() & _TERRAIN_ONLY):
        raise ValueError(f"{min(unused)} has no effect on a fixed_map")

    new = world
    if own and world.preset:
        new = world.preset.changed(world, own)
    elif own:
        new = moved_onto(World.of(world._core_arguments | own), world, world.layers, own)
    for layer, arguments in by_layer.items():
        [old] = (one for one in new.layers if one.name == layer)
        new = old._rebuilt_on(replace(new, stack=new.stack.without([layer])), arguments)
    if new.shape != world.shape or new.space() != world.space():
        raise ValueError(
            f"assigning {', '.join(changes)} would change the canvas or the observation space "
            f"({world.space()}), which a running env cannot do; make a new env"
        )
    if not acts_at_once(world, changes):
        new.check()
    return new


def moved_onto(base: World, old: World, layers: Iterable[Layer], changes: Iterable[str]) -> World:
    """A newly built world, with what it should keep of an older one."""
    map_seed = base.map_seed if "map_seed" in changes else old.map_seed
    base = replace(
        base, map_seed=map_seed, gamma=old.gamma, time_limit=old.time_limit, agents=old.agents
    )
    for layer in layers:  # a layer may size itself by the fixed map
        base = layer._rebuilt_on(base, {}) if "fixed_map" in changes else base.plus(layer)
    return base
