"""A trained run, on other settings."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym

from pfl.core import checks
from pfl.experiments._recipe import AddLayer, LakeSource, Recipe, layer_name
from pfl.experiments.train._run import Run, rule_names
from pfl.preset import idle_settings, setting_names, settings_for

_OF_TRAINING = ("split", "num_maps", "first_map", "maps", "map_weights")


def shifted(run: Run, lake: LakeSource, layers: Iterable[AddLayer]) -> tuple[Run, dict[str, str]]:
    """The run with these changes, and by name, why some of them have no effect on it.

    `lake` is a whole stack, or changes: to the preset's arguments, a layer's, or a game's rules.
    Of `layers`, those that the run has give it their arguments, and the others are added.
    """
    if isinstance(lake, gym.Env):
        other = _with_layers(replace(run, recipe=Recipe.for_learning(lake)), layers)
        _check_observation(run, other, "the stack")
        return other, {}
    layered, changes = _with_layers(run, layers), dict(lake or {})
    added = [name for name in layered.recipe.names if name not in run.recipe.names]
    _check_observation(run, layered, " and ".join(added) or "a layer's argument")
    other, idle = _changed(layered, changes)
    if _shape(other) != _shape(run):
        culprits = [name for name in changes if _reshapes(layered, name, changes[name])]
        _check_observation(run, other, " and ".join(culprits or changes))
    return other, idle


def _with_layers(run: Run, layers: Iterable[AddLayer]) -> Run:
    recipe = run.recipe
    for add in layers:
        if (name := layer_name(add)) in recipe.names:
            recipe = recipe.changing(name, **getattr(add, "keywords", {}))
        else:
            recipe = recipe.plus(add)
    return replace(run, recipe=recipe)


def _changed(run: Run, changes: Mapping[str, Any]) -> tuple[Run, dict[str, str]]:
    of_the_preset = [*setting_names(), "max_episode_steps"]
    rules = rule_names() if run.shared else ["trial_episodes"]
    for name in changes:
        if name in _OF_TRAINING:
            raise ValueError(f"{name} chooses the training lakes, so it has no effect on a score")
        if name not in (*of_the_preset, *rules) and "." not in name:
            known = [*of_the_preset, *rules, *run.recipe.layer_arguments()]
            raise ValueError(checks.unknown_name("setting", name, known))
    settings = {name: value for name, value in changes.items() if name in of_the_preset}
    recipe, idle = _with_settings(run.recipe, settings)
    for name in (name for name in changes if "." in name):
        if name in (known := recipe.layer_arguments()):
            layer, _, argument = name.rpartition(".")
            recipe = recipe.changing(layer, **{argument: changes[name]})
        else:
            idle[name] = checks.unknown_name("setting", name, known)
    recipe = recipe.in_trials(changes.get("trial_episodes", run.recipe.trial_episodes))
    shared = run.shared and {**run.shared, **{k: v for k, v in changes.items() if k in rules}}
    return replace(run, recipe=recipe, shared=shared), idle


def _with_settings(recipe: Recipe, changes: dict[str, Any]) -> tuple[Recipe, dict[str, str]]:
    """Does to the recipe what the changes do to the preset, so that a hand-built one works too."""
    own = {**recipe.core, **settings_for(recipe.arguments), "max_episode_steps": recipe.time_limit}
    wanted = own | changes
    if wanted["fixed_map"] is not None:
        unusable = ("regenerate_on_reset", *_OF_TRAINING)
        wanted = {name: value for name, value in wanted.items() if name not in unusable}
    idle = idle_settings(wanted)
    before = Recipe.of({k: v for k, v in own.items() if k not in idle_settings(own)}).arguments
    after = Recipe.of({k: v for k, v in wanted.items() if k not in idle})
    layers = {kind: dict(given) for kind, given in recipe.layers if kind.name not in before}
    for kind, now in after.layers:
        changed = {k: v for k, v in now.items() if before.get(kind.name, {}).get(k, ...) != v}
        layers[kind] = {**recipe.arguments.get(kind.name, {}), **changed}
    order = dict.fromkeys([*(kind for kind, _ in (*after.layers, *recipe.layers))])
    stacked = tuple((kind, layers[kind]) for kind in order if kind in layers)
    return replace(after, layers=stacked), {k: v for k, v in idle.items() if k in changes}


def _reshapes(run: Run, name: str, value: Any) -> bool:
    try:
        return _shape(_changed(run, {name: value})[0]) != _shape(run)
    except ValueError:  # it is valid only with the others
        return False


def _check_observation(trained: Run, other: Run, cause: str) -> None:
    if (then := _shape(trained)) != (now := _shape(other)):
        raise ValueError(
            f"{cause} would change the observation's shape from {then} to {now}, "
            "which the trained policy cannot read"
        )


def _shape(run: Run) -> Any:
    def of(space: Any) -> Any:
        if isinstance(space, gym.spaces.Dict):
            return {name: of(part) for name, part in space.items()}
        return str(space) if isinstance(space, gym.spaces.Discrete) else space.shape

    return of(run.observation_space())
