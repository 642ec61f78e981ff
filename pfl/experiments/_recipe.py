"""A stack as plain data, which can be varied, recorded and sent to a worker."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import gymnasium as gym
import numpy as np

from pfl import wrappers
from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.generate.split import terrain_digests
from pfl.core.idle import CORE_NEEDS, defaults, idle
from pfl.core.limits import MAX_TRIAL_EPISODES
from pfl.core.model.grid import Array
from pfl.core.stack.layer import Layer, arguments_of
from pfl.core.world import World
from pfl.core.wrapped import world_of
from pfl.experiments._described import callables_in, described
from pfl.preset import LAKE_ENV_ID, TIME_LIMIT, idle_settings, make_preset
from pfl.wrappers import (
    EgocentricObservation,
    FogOfWar,
    PixelObservation,
    RegenerateOnReset,
    Trials,
)

LakeSource = Mapping[str, Any] | gym.Env[Any, Any] | None  # the preset's arguments, or a stack
AddLayer = Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]]  # a layer class, or a partial of one
_SHAPING_HOOKS = (
    *("draw_terrain", "place", "dynamics", "next_mode"),
    *("move_reward", "move_ends", "event_chances"),
)
_SMALLEST_PICTURE = 36  # the side that the convolutions of CnnPolicy need
# A family has lakes to hold out if so many of its first lakes show so many terrains.
_SAMPLED_LAKES, _ENOUGH_TERRAINS = 2000, 200


@dataclass(frozen=True)
class Recipe:
    core: Mapping[str, Any]
    layers: tuple[tuple[type[Layer], Mapping[str, Any]], ...]
    time_limit: int
    gamma: float
    trial_episodes: int | None = None

    @classmethod
    def of(cls, source: LakeSource, layers: Iterable[AddLayer] = ()) -> Recipe:
        """Experiments must be repeatable and must end, so `map_seed` and the limit get defaults."""
        env = source if isinstance(source, gym.Env) else make_preset(**(source or {}))
        world = world_of(env)
        arguments = world.settings | {"map_seed": world.settings["map_seed"] or 0}
        own = tuple((type(layer), arguments_of(layer)) for layer in world.layers)
        limit = world.time_limit or TIME_LIMIT
        recipe = cls(arguments, own, limit, world.gamma, world.trial_episodes)
        for add in layers:
            recipe = recipe.plus(add)
        return recipe

    @classmethod
    def for_learning(cls, source: LakeSource, layers: Iterable[AddLayer] = ()) -> Recipe:
        """Adds what generalising needs, unless the source has decided it."""
        given = _for_learning(source)
        recipe = cls.of(given or source, layers)
        if recipe.core["split"] is not None:
            checks.refuse("split", recipe.core["split"], "unset: training uses both sides itself")
        kinds = [kind for kind, _ in recipe.layers]
        if "observation" not in given and not any(kind.defines_observation for kind in kinds):
            recipe = recipe.plus(EgocentricObservation)
        decided = "regenerate_on_reset" in given or any(k.implements("choose_lakes") for k in kinds)
        return recipe if decided or recipe.is_fixed else recipe.plus(RegenerateOnReset)

    @classmethod
    def from_record(cls, record: Mapping[str, Any], layers: Iterable[AddLayer]) -> Recipe:
        """`layers` supply the classes that are not built in."""
        built_in = (getattr(wrappers, name) for name in wrappers.__all__)
        given: list[Any] = [*built_in, *layers]
        kinds = {layer_name(add): getattr(add, "func", add) for add in given}
        for name in (name for name in record["layers"] if name not in kinds):
            raise ValueError(
                f"the run has your layer {name}; give it again, as --layer file.py:{name} "
                f"or layers=[{name}]"
            )
        own = tuple((kinds[name], arguments) for name, arguments in record["layers"].items())
        bare = cls.of(LakeEnv(**record["core"]))
        recipe = replace(bare, layers=own, time_limit=record["time_limit"])
        return recipe.in_trials(record.get("trial_episodes"))

    @cached_property
    def terrain_count(self) -> int:
        """How many distinct terrains its first lakes have, counted until there are enough."""
        drawers = tuple(layer for layer in self.layers if layer[0].implements("draw_terrain"))
        world, found = world_of(replace(self, layers=drawers).build()), set()
        for numbers in np.arange(_SAMPLED_LAKES).reshape(-1, _ENOUGH_TERRAINS):
            found.update(terrains_of(world, numbers).tolist())
            if len(found) >= _ENOUGH_TERRAINS:
                break
        return len(found)

    @property
    def can_hold_out(self) -> bool:
        return not self.is_fixed and self.terrain_count >= _ENOUGH_TERRAINS

    @property
    def is_fixed(self) -> bool:
        return self.core["fixed_map"] is not None

    @property
    def is_picture(self) -> bool:
        """Whether the observation is pixels, enough of them for SB3's `CnnPolicy`."""
        return bool(self.given_to(PixelObservation).get("size", 0) >= _SMALLEST_PICTURE)

    @property
    def names(self) -> list[str]:
        return [kind.name for kind, _ in self.layers]

    @property
    def arguments(self) -> dict[str, Mapping[str, Any]]:
        return {kind.name: arguments for kind, arguments in self.layers}

    @property
    def episodes_per_lake(self) -> int:
        chooser = world_of(self.build()).stack.chooser
        return chooser.episodes_per_lake if chooser else 1

    def given_to(self, layer: type[Layer]) -> Mapping[str, Any]:
        """Its arguments, or none if the stack has no such layer."""
        return next((given for kind, given in self.layers if issubclass(kind, layer)), {})

    def layer_arguments(self) -> list[str]:
        """Each one's name, like "Wind.prob"."""
        return [f"{name}.{key}" for name, arguments in self.arguments.items() for key in arguments]

    def training_lakes(self, most: int) -> tuple[list[Any], list[float] | None] | None:
        """Numbers or blueprints with their weights, unless endless. `most` cuts a range."""
        given = self.given_to(RegenerateOnReset)
        if maps := given.get("maps"):
            return maps, given["weights"]
        if count := given.get("num_maps"):
            return [given["first_map"] + lake for lake in range(min(count, most))], None
        has_chooser = any(kind.implements("choose_lakes") for kind, _ in self.layers)
        return None if has_chooser or self.is_fixed else ([0], None)

    def features(self) -> list[str]:
        """The layers that change the lake or hide a part of it, and that it can do without."""
        world = world_of(self.build())
        hooks = (*_SHAPING_HOOKS, *["hide"] * world.stack.observes_hidden)
        return [
            kind.name
            for kind, _ in self.layers
            if any(map(kind.implements, hooks)) and not (world.fixed and world.fixed.needs(kind))
        ]

    def terrains(self, count: int) -> tuple[Any, Array]:
        """What draws the terrain, and its attempt for each of the first test lakes.

        Two recipes' lakes are paired where both are equal.
        """
        drawers = [(k.name, given) for k, given in self.layers if k.implements("draw_terrain")]
        world = world_of(self.with_all_lakes().build("test" if self.can_hold_out else None))
        batches = world.batches(np.arange(count))
        attempts = np.concatenate([lakes.redrawn for _, lakes in batches])
        return ({**self.core, "max_tries": None}, described(drawers)), attempts

    def build(self, split: str | None = None) -> gym.Env[Any, Any]:
        core = self.core if split is None else {**self.core, "split": split}
        env = gym.make(LAKE_ENV_ID, self.time_limit, disable_env_checker=True, **core)
        assert isinstance(env.unwrapped, LakeEnv)
        env.unwrapped.world = env.unwrapped.world.with_gamma(self.gamma)
        for kind, arguments in self.layers:
            env = kind(env, **arguments)
        return Trials(env, self.trial_episodes) if self.trial_episodes else env

    def plus(self, add: AddLayer) -> Recipe:
        single = replace(self, trial_episodes=None)  # no layer can wrap a trial
        return Recipe.of(add(single.build())).in_trials(self.trial_episodes)

    def in_trials(self, episodes: int | None) -> Recipe:
        """With so many episodes to a trial. None leaves it as it is."""
        if episodes is None:
            return self
        episodes = checks.integer("trial_episodes", episodes, 1, MAX_TRIAL_EPISODES)
        return replace(self, trial_episodes=episodes)

    def with_all_lakes(self) -> Recipe:
        """Without the choice of some lakes for training."""
        unlisted = {"num_maps": None, "first_map": 0, "maps": None, "weights": None}
        layers = tuple(
            (kind, {**arguments, **unlisted} if issubclass(kind, RegenerateOnReset) else arguments)
            for kind, arguments in self.layers
        )
        return replace(self, layers=layers)

    def without(self, name: str) -> Recipe:
        if name not in self.names:
            raise ValueError(checks.unknown_name("layer", name, self.names))
        layers = [(kind, arguments) for kind, arguments in self.layers if kind.name != name]
        if not any(kind.implements("hide") for kind, _ in layers):
            layers = [
                (
                    kind,
                    {**arguments, "fog": False}
                    if kind.implements("observe") and "fog" in arguments
                    else arguments,
                )
                for kind, arguments in layers
            ]
        return replace(self, layers=tuple(layers))

    def without_idle_settings(self) -> Recipe:
        """With the defaults of the core's settings that have no effect, as under a terrain."""
        with warnings.catch_warnings(action="ignore"):
            unused = idle(CORE_NEEDS, self.core, LakeEnv.__init__, world_of(self.build()))
        usual = defaults(LakeEnv.__init__)
        return replace(self, core={**self.core, **{name: usual[name] for name in unused}})

    def without_unseen_fog(self) -> Recipe:
        """Fog that no observation reads shows only in pictures."""
        if FogOfWar.name not in self.names or FogOfWar.name in self.features():
            return self
        return self.without(FogOfWar.name)

    def changing(self, name: str, /, **changes: Any) -> Recipe:
        """With other values for some arguments of the layer `name`."""
        layers = tuple(
            (kind, {**arguments, **changes} if kind.name == name else arguments)
            for kind, arguments in self.layers
        )
        return Recipe.of(replace(self, layers=layers).build())  # as the layer itself records it

    def code(self) -> dict[str, Any]:
        """What may hold a user's code, by the name that a message gives it."""
        own = {f"the layer {kind.name}": kind for kind, _ in self.layers}
        return own | callables_in([arguments for _, arguments in self.layers])

    def record(self) -> dict[str, Any]:
        layers = {kind.name: described(arguments) for kind, arguments in self.layers}
        trial = {"trial_episodes": self.trial_episodes} if self.trial_episodes else {}
        return {"core": self.core, "layers": layers, "time_limit": self.time_limit, **trial}


def idle_for_learning(source: LakeSource, layers: Sequence[AddLayer]) -> dict[str, str]:
    """A message for each of the preset's arguments that would have no effect on a learner."""
    given = _for_learning(source)
    messages = idle_settings(given)
    # The preset counts it as used, since pictures show it. So may a user's layer.
    if (radius := given.get("fog_radius")) and not (given.get("observe_fog") or layers):
        messages.setdefault("fog_radius", f"fog_radius={radius} has no effect without observe_fog")
    return messages


def _for_learning(source: LakeSource) -> dict[str, Any]:
    """The preset's arguments, with those that they imply."""
    given = dict(source) if isinstance(source, Mapping) else {}
    if given.get("observe_fog") or "view_radius" in given:
        given.setdefault("observation", "egocentric")
    if given.keys() & {"num_maps", "first_map", "maps"}:
        given.setdefault("regenerate_on_reset", True)
    return given


def layer_name(add: AddLayer) -> str | None:
    """That of a layer class, or of a partial of one."""
    return getattr(getattr(add, "func", add), "name", None)


def terrains_of(world: World, numbers: Array) -> Array:
    """(lake,) digests, equal for lakes that the split cannot tell apart."""
    layouts = (lakes.layouts(np.arange(len(lakes))) for _, lakes in world.batches(numbers))
    return np.concatenate([terrain_digests(lakes.tiles, world.shape) for lakes in layouts])
