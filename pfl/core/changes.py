"""Settings by name, and the world that comes of assigning some.

A setting is an argument of the core, of a preset, or of a layer. A layer's goes by its own name, or
by "Layer.argument".
"""

import warnings
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import Any

from pfl.core import checks
from pfl.core.idle import IdleSettingWarning
from pfl.core.stack.layer import arguments_of, wrap_like
from pfl.core.world import World

_PLAIN = (bool, int, float, str, type(None))


def settings_of(world: World) -> dict[str, Any]:
    """Every setting by its full name. The values are the world's own: copy before changing."""
    layers = {layer.name: arguments_of(layer) for layer in world.layers}
    if world.preset:
        layers = world.preset.layer_arguments() | layers
    dotted = {f"{name}.{k}": v for name, arguments in layers.items() for k, v in arguments.items()}
    return arguments_to_make(world) | dotted


def arguments_to_make(world: World) -> dict[str, Any]:
    """Those of the core, and of its preset."""
    return {**world._core_arguments, **(world.preset.arguments if world.preset else {})}


def candidates(world: World, name: str) -> list[str]:
    """The full names that `name` could stand for."""
    found = [full for full in settings_of(world) if name in (full, full.rpartition(".")[2])]
    if name in found:  # the arguments of a preset's layers are the same settings as its own
        return [f for f in found if f == name or not _is_the_presets(world, f.partition(".")[0])]
    stacked = {layer.name for layer in world.layers}
    return [f for f in found if f.partition(".")[0] in stacked] or found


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


def changed(world: World, changes: Mapping[str, Any], new_core: Callable[..., Any]) -> World:
    """The world with other settings, or the same one. Raises if a running env could not go on."""
    current = settings_of(world)
    by_owner: dict[str, dict[str, Any]] = defaultdict(dict)  # "" has the core's and the preset's
    for name, value in changes.items():
        full = full_name(world, name)
        if type(value) in _PLAIN and type(current[full]) is type(value) and current[full] == value:
            continue
        layer, _, argument = full.rpartition(".")
        if world.preset and _is_the_presets(world, layer):
            if (alias := world.preset.name_for(layer, argument)) is None:
                raise ValueError(f"the preset has no argument for {full}; stack {layer} yourself")
            layer, argument = "", alias
        by_owner[layer][argument] = value
    if not by_owner:
        return world

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        new = _built_again(world, by_owner, new_core)
    for warning in caught:
        _pass_on(warning.message, by_owner[""], world)
    if new.shape != world.shape or new.space() != world.space():
        raise ValueError(
            f"assigning {', '.join(changes)} would change the canvas or the observation space "
            f"({world.space()}), which a running env cannot do; make a new env"
        )
    new.check()
    return new


def _built_again(
    world: World, by_owner: Mapping[str, dict[str, Any]], new_core: Callable[..., Any]
) -> World:
    """Through the constructors of the core, the preset and each layer, which check everything."""
    own, settings = by_owner[""], world._core_arguments
    env = core = new_core(**{name: own.get(name, value) for name, value in settings.items()})
    if "map_seed" not in own:  # it may have been drawn
        core.world = replace(core.world, map_seed=world.map_seed)
    if world.preset:
        env = world.preset.stack(core, {k: v for k, v in own.items() if k not in settings})
    for layer in world.stack.as_wrapped:
        if not _is_the_presets(world, layer.name):
            env = wrap_like(layer, env, by_owner[layer.name])
    new: World = core.world
    return replace(
        new, time_limit=world.time_limit, agents=world.agents, trial_episodes=world.trial_episodes
    )


def _pass_on(warning: Any, assigned: Container[str], world: World) -> None:
    """Of the idle settings, only those just assigned are news. A fixed map never wakes one."""
    if isinstance(warning, IdleSettingWarning):
        if warning.setting not in assigned:
            return
        if world.fixed and "fixed_map" in str(warning):
            raise ValueError(str(warning))
    warnings.warn(warning, stacklevel=4)


def _is_the_presets(world: World, layer: str) -> bool:
    """Whether the preset has stacked this layer, or would if its arguments called for it."""
    if world.preset is None:
        return False
    if any(other.name == layer for other in world.layers):
        return layer in world.preset.layer_names
    return layer in world.preset.layer_arguments()
