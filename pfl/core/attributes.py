"""An env's attributes that stand for its settings and its model, and the spec that lists them."""

import copy
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gymnasium.envs.registration import load_env_creator

from pfl.core.changes import arguments_to_make, settings_of
from pfl.core.model.read_only import refuse_edit
from pfl.core.stack.layer import arguments_of
from pfl.core.stack.wrapping import chain
from pfl.core.world import World


def setting(name: str) -> Any:
    """A property that reads and assigns a setting, on the core or on a wrapper."""

    def assign(env: Any, value: Any) -> None:
        if _is_built(env):
            env.unwrapped.change({name: value})

    return property(lambda env: copy.deepcopy(settings_of(env.unwrapped.world)[name]), assign)


def part_of_model(read: Callable[[Any], Any]) -> Any:
    """A property that refuses a new value, which would be ignored."""

    def assign(env: Any, value: Any) -> None:
        if _is_built(env) and not (isinstance(value, int) and value == read(env)):
            refuse_edit(read.__name__, AttributeError)

    return property(read, assign, doc=read.__doc__)


def spec_after(spec: Any, before: World, after: World) -> Any:
    """A spec, or None, brought up to date with a change of settings."""
    if spec is None:
        return None
    old, new = arguments_to_make(before), arguments_to_make(after)
    differing = {k: v for k, v in new.items() if v is not old[k] and repr(v) != repr(old[k])}
    layers = {type(layer).__name__: arguments_of(layer) for layer in after.layers}
    wrappers = tuple(
        replace(wrapper, kwargs=layers.get(wrapper.name, wrapper.kwargs))
        for wrapper in spec.additional_wrappers
    )
    if "map_seed" in spec.kwargs and after.map_seed != before.map_seed:
        differing["map_seed"] = after.map_seed
    return replace(spec, kwargs=spec.kwargs | differing, additional_wrappers=wrappers)


def spec_with_seed(spec: Any, map_seed: int) -> Any:
    """A spec, or None, that rebuilds the same lakes although their seed was drawn."""
    if spec is None or spec.entry_point is None or spec.kwargs.get("map_seed") is not None:
        return spec
    creator = spec.entry_point if callable(spec.entry_point) else load_env_creator(spec.entry_point)
    try:
        inspect.signature(creator).bind_partial(map_seed=map_seed)
    except TypeError:  # a user's entry point that chooses the lakes itself
        return spec
    return replace(spec, kwargs=spec.kwargs | {"map_seed": map_seed})


def forget_specs(wrapper: Any) -> None:
    """Gymnasium's wrappers each keep a copy of the spec: this one, and those beneath it."""
    for beneath in chain(wrapper):
        beneath._cached_spec = None


def _is_built(env: Any) -> bool:
    """A subclass may note its arguments on itself, before it passes them on."""
    return hasattr(getattr(env, "unwrapped", None), "_play")
