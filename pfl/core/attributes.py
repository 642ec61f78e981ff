"""An env's attributes that stand for its settings and its model, and the spec that lists them."""

import copy
import gc
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import gymnasium as gym

from pfl.core.changes import arguments_to_make, settings_of
from pfl.core.model.read_only import refuse_edit
from pfl.core.stack.layer import arguments_of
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
    return replace(spec, kwargs=spec.kwargs | differing, additional_wrappers=wrappers)


def forget_cached_specs(core: gym.Env[Any, Any]) -> None:
    """Gymnasium's wrappers each keep a copy of the spec, and none is known to the env beneath."""
    for thing in gc.get_objects():
        if issubclass(type(thing), gym.Wrapper) and getattr(thing, "unwrapped", None) is core:
            thing._cached_spec = None


def _is_built(env: Any) -> bool:
    """A subclass may note its arguments on itself, before it passes them on."""
    return hasattr(getattr(env, "unwrapped", None), "_play")
