"""A stack as a value: its settings and layers, and the lakes that they give."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.generate.layouts import as_given, check_covered, fixed_layouts, generated_layouts
from pfl.core.generate.listed import ListedLayouts
from pfl.core.generate.settings import TerrainSettings
from pfl.core.limits import (
    BATCH_STATES,
    MAX_LAKE_NUMBER,
    MAX_OBSERVATION_VALUES,
    MAX_STATES,
    MAX_VECTOR_TILES,
)
from pfl.core.model.fixed_map import FixedMap
from pfl.core.model.grid import GOAL, Array, Shape
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import FIRST_BLUEPRINT
from pfl.core.model.lakes import Lakes, in_row_order
from pfl.core.model.noise import fold, fresh_seeds, seed_keys
from pfl.core.model.observations import appended_space, values_in
from pfl.core.solve.routes import UNREACHABLE, start_hops
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.stack.dynamics import compile_tables
from pfl.core.stack.layer import Layer, arguments_of
from pfl.core.stack.stack import Stack


class Preset(Protocol):
    """What stacked a world's layers from arguments of its own, and can do so again."""

    @property
    def arguments(self) -> dict[str, Any]:
        """As they were given, without the core's."""

    @property
    def layer_names(self) -> frozenset[str]:
        """Those that it stacked."""

    def layer_arguments(self) -> dict[str, dict[str, Any]]:
        """For each layer that it could stack, by name."""

    def name_for(self, layer: str, argument: str) -> str | None:
        """Its own name for an argument of one of those, if it has one."""

    def stack(self, core: Any, changes: Mapping[str, Any]) -> gym.Env[Any, Any]:
        """A new core under its layers, with some of its arguments changed."""


@dataclass(frozen=True, eq=False)
class World:
    """What a stack is, apart from any episode: its settings, and its layers' classes and arguments.

    It is immutable, and equal to any that was built alike. It holds no env and no lake.

    Users may rely on `settings`, `layers`, `map_seed`, `shape`, `tiles`, `modes`, `states` and
    `lake`. The rest is for the envs that are built from it.

    Attributes:
        map_seed: The seed of its lakes: the one given, or else the one picked.
        gamma: The discount of `compute_q_table` and of the oracle's expert.
        time_limit: None in `LakeEnv.world`, as the core never truncates.
        agents: How many share each lake, or None for the single-agent envs.
        trial_episodes: How many episodes on one lake make a trial, or None.
    """

    _core_arguments: dict[str, Any] = field(repr=False)
    _terrain: TerrainSettings = field(repr=False)
    fixed: FixedMap | None = field(repr=False)
    map_seed: int
    stack: Stack = field(default_factory=Stack, repr=False)
    gamma: float = 0.999
    time_limit: int | None = None
    agents: int | None = None
    trial_episodes: int | None = None
    preset: Preset | None = field(default=None, repr=False)

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> World:
        """Checks `LakeEnv`'s arguments."""
        settings, fixed, seed = dict(settings), None, settings["map_seed"]
        if settings["fixed_map"] is not None:
            fixed = FixedMap(settings["fixed_map"])
            blueprint = {"board": fixed.rows, **fixed.entries}
            settings["fixed_map"] = blueprint if fixed.is_blueprint else fixed.rows
        terrain = TerrainSettings.checked(settings, fixed.lakes.shape if fixed else None)
        if seed is not None:
            seed = settings["map_seed"] = checks.integer("map_seed", seed, None)
        return cls(settings, terrain, fixed, fresh_seeds(1)[0] if seed is None else seed)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, World) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __getstate__(self) -> dict[str, Any]:
        return {part.name: getattr(self, part.name) for part in fields(self)}

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of the core's arguments, as given."""
        return copy.deepcopy(dict(self._core_arguments))

    @property
    def layers(self) -> tuple[Layer, ...]:
        """In the order that their hooks run."""
        return self.stack.layers

    @cached_property
    def shape(self) -> Shape:
        return self._terrain.shape

    @cached_property
    def tiles(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def modes(self) -> int:
        self.stack.check_size(self.tiles)
        return self.stack.modes

    @cached_property
    def states(self) -> int:
        return self.modes * self.tiles

    @cached_property
    def redraws_starts(self) -> bool:
        """Whether the number of starts changes by chance from one episode's lake to the next."""
        return self.stack.chooser is not None and self._terrain.starts.prob is not None

    @cached_property
    def batch_size(self) -> int:
        """How many lakes are best compiled at once."""
        return max(1, BATCH_STATES // (self.states * self.stack.events))

    @cached_property
    def goal_range(self) -> tuple[float, float]:
        """Bounds on what a goal pays, over all lakes."""
        bounds = list(self.stack.pays["G"])
        if self.fixed:
            tables = compile_tables(self.stack, as_given(self.fixed, self.stack))
            bounds += tables.reward[tables.tiles == GOAL].tolist()
        return min(bounds), max(bounds)

    def plus(self, new: Layer) -> World:
        """With one more layer."""
        try:
            stack = self.stack.plus(new._apart())
        except ValueError as error:
            if self.preset and any(name in str(error) for name in self.preset.layer_names):
                error.args = (f"{error}. To replace a layer of the preset, stack on pfl.LakeEnv",)
            raise
        if new.implements("next_mode") or new.event_count != 1:
            stack.check_size(self.tiles)
        return replace(self, stack=stack)

    def with_gamma(self, gamma: float) -> World:
        return replace(self, gamma=checks.discount("gamma", gamma))

    def with_map_seed(self, seed: int) -> World:
        """As if it had been given, so that the envs of a vector share it."""
        settings = {**self._core_arguments, "map_seed": seed}
        return replace(self, _core_arguments=settings, map_seed=seed)

    def lake(self, number: int = 0) -> Lake:
        """The lake with this `map_index`."""
        index = checks.integer("number", number, 0, MAX_LAKE_NUMBER)
        return self.compile(self.stack.numbers_of(np.array([index]))).lake(0)

    def check(self) -> None:
        """Raises now what the first reset would."""
        if listed := self.stack.lake_list:
            ListedLayouts(listed, self.stack, self.map_seed).check()
        self.compile(listed.numbers[:1] if listed else [0])

    def compile(
        self,
        numbers: Iterable[int],
        map_keys: Array | None = None,
        lists: Iterable[ListedLayouts] = (),
    ) -> CompiledLakes:
        """Lake `numbers[row]` for each row, of `map_seed` or of the seed with `map_keys[row]`.

        A number may stand for a blueprint of one of `lists`, by default the stack's own.
        """
        return self._finish(*self._lay_out(np.array(numbers), map_keys, lists))

    def batches(
        self, numbers: Array, map_keys: Array | None = None, lists: Sequence[ListedLayouts] = ()
    ) -> Iterator[tuple[Array, CompiledLakes]]:
        """`compile` in bounded memory: some of `numbers`, in order, and their lakes."""
        size = self._layouts_at_once
        for first in range(0, len(numbers), size):
            batch = numbers[first : first + size]
            keys = None if map_keys is None else map_keys[first : first + size]
            layouts, redrawn = self._lay_out(batch, keys, lists)
            for row in range(0, len(batch), self.batch_size):
                rows = np.arange(row, min(row + self.batch_size, len(batch)))
                yield batch[rows], self._finish(layouts._take(rows), redrawn[rows])

    def space(self) -> gym.Space[Any]:
        """One agent's observation space."""
        stack, shared = self.stack, self.agents is not None
        space: gym.Space[Any] = gym.spaces.Discrete(self.states)
        if stack.observer is not None:
            space = stack.observer.space(self.shape, stack.letters, self.goal_range, shared)
        if not stack.featurers:
            return space
        if stack.observer and not isinstance(space, gym.spaces.Dict):
            stack.check_flattens(space if isinstance(space, gym.spaces.Box) else None)
        bounds = [bound for layer in stack.featurers for bound in layer.feature_bounds(self.agents)]
        return appended_space(
            space, np.reshape(bounds + [(0, 1)] * self.shows_episode_over, (-1, 2))
        )

    @property
    def shows_episode_over(self) -> bool:
        """Whether observations end with a value that is 1 when an episode of a trial has ended."""
        return self.trial_episodes is not None and self.stack.shows_last_step

    def check_room(self, count: int, what: str, space: gym.Space[Any]) -> None:
        """Refuses more envs or agents than the limits allow, before anything is allocated."""
        # Modes double a state's bytes, and so does each event.
        most_states = MAX_VECTOR_TILES // (min(self.modes, 2) + 2 * (self.stack.events - 1))
        for per_env, limit, unit in (
            (self.states, most_states, "tiles" if self.modes == 1 else self._states_name),
            (values_in(space), MAX_OBSERVATION_VALUES, "observed values"),
        ):
            if count * per_env > limit:
                allowed = f"at most {limit // per_env:,}, for {limit:,} {unit} in all"
                checks.refuse(what, count, allowed)

    def _finish(self, layouts: Lakes, redrawn: Array) -> CompiledLakes:
        lakes = CompiledLakes.of(self.stack, layouts, redrawn, self.agents is not None)
        if self.fixed and (start_hops(lakes.tables)[1] == UNREACHABLE).any():
            warnings.warn("fixed_map is unsolvable: a start cannot reach any goal", stacklevel=3)
        return lakes

    def _lay_out(
        self, numbers: Array, map_keys: Array | None, lists: Iterable[ListedLayouts]
    ) -> tuple[Lakes, Array]:
        keys = fold(seed_keys([self.map_seed]) if map_keys is None else map_keys, numbers)
        stack, redrawn = self.stack, np.zeros(len(numbers), np.int64)
        stack.check_size(self.tiles)
        if numbers.max() >= FIRST_BLUEPRINT:
            parts = []
            if not lists and stack.lake_list:
                lists = [ListedLayouts(stack.lake_list, stack, self.map_seed)]
            for blueprints in lists:
                if len(rows := np.flatnonzero(blueprints.listed.holds(numbers))):
                    parts.append((rows, blueprints.of(numbers[rows])))
            if len(rows := np.flatnonzero(numbers < FIRST_BLUEPRINT)):
                layouts, redrawn[rows] = generated_layouts(self._terrain, stack, keys[rows])
                parts.append((rows, layouts))
            return in_row_order(parts), redrawn
        if self.fixed is None:
            return generated_layouts(self._terrain, stack, keys)
        check_covered(self.fixed, stack)
        return fixed_layouts(self.fixed, stack, keys, self._terrain.min_hops), redrawn

    @cached_property
    def _layouts_at_once(self) -> int:
        """More than `batch_size`: they are small, and mostly judged without some of the modes."""
        judged = self.tiles * self.stack.for_routes.modes * self.stack.events
        fitting = min(4 * BATCH_STATES // judged, MAX_STATES // (self.states * self.stack.events))
        return max(fitting // self.batch_size, 1) * self.batch_size

    @property
    def _states_name(self) -> str:
        return f"states (tiles x the modes of {', '.join(s.name for s in self.stack.stateful)})"

    @cached_property
    def _identity(self) -> Hashable:
        layers = [(type(layer), layer._built_with, arguments_of(layer)) for layer in self.layers]
        task = self.map_seed, self.gamma, self.time_limit, self.agents, self.trial_episodes
        return hashable((self._core_arguments, layers, task))


def hashable(value: Any) -> Hashable:
    """Equal for equal data, whichever containers hold it."""
    if isinstance(value, Mapping):
        return frozenset((key, hashable(item)) for key, item in value.items())
    if isinstance(value, np.ndarray):
        return hashable(value.tolist())
    if isinstance(value, list | tuple):
        return tuple(map(hashable, value))
    return value if isinstance(value, Hashable) else repr(value)
