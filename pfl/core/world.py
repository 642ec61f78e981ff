"""A stack as a value: its settings and layers, and the lakes that they give."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.generate.layouts import as_given, fixed_layouts, generated_layouts
from pfl.core.generate.settings import TerrainSettings
from pfl.core.limits import BATCH_STATES, MAX_LAKE_NUMBER, MAX_OBSERVATION_VALUES, MAX_VECTOR_TILES
from pfl.core.model.fixed_map import FixedMap
from pfl.core.model.grid import GOAL, Array, Shape
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import FIRST_BLUEPRINT, LakeList
from pfl.core.model.lakes import in_row_order
from pfl.core.model.noise import fold, fresh_seeds, seed_keys
from pfl.core.solve.routes import UNREACHABLE, start_hops
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.stack.dynamics import compile_tables
from pfl.core.stack.layer import Layer, arguments_of
from pfl.core.stack.stack import Stack

# The core's arguments that a terrain layer leaves without effect.
SHORE_DEFAULTS = {"tree_prob": 0, "min_border": None, "max_border": None, "shoreline_jaggedness": 1}


class Preset(Protocol):
    """What stacked a world's layers from arguments of its own, and can do so again."""

    switches: frozenset[str]  # the arguments that act at once

    def arguments(self, world: World) -> dict[str, Any]: ...

    def layer_arguments(self, world: World) -> dict[str, dict[str, Any]]:
        """For each layer that it could stack, by name."""

    def name_for(self, world: World, setting: str) -> str | None:
        """Its name for a "Layer.argument": "" if it has none, None if the layer is another's."""

    def changed(self, world: World, changes: Mapping[str, Any]) -> World: ...


@dataclass(frozen=True, eq=False)
class World:
    """What a stack is, apart from any episode. Immutable, and equal if built alike.

    Users may rely on `settings`, `layers`, `map_seed`, `shape`, `tiles`, `modes`, `states` and
    `lake`. The rest is for the envs that are built from it.

    Attributes:
        map_seed: The seed of its lakes: the one given, or else the one picked.
        gamma: The discount of `compute_q_table` and of the oracle's expert.
        time_limit: None in `LakeEnv.world`, as the core never truncates.
        agents: How many share each lake, or None for the single-agent envs.
        provisional: Names of layers that a later one evicts, if it claims their name or a letter.
    """

    _core_arguments: dict[str, Any] = field(repr=False)
    _terrain: TerrainSettings = field(repr=False)
    fixed: FixedMap | None = field(repr=False)
    map_seed: int
    stack: Stack = field(default_factory=Stack, repr=False)
    gamma: float = 0.999
    time_limit: int | None = None
    agents: int | None = None
    provisional: frozenset[str] = field(default=frozenset(), repr=False)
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
        self.stack.check_modes(self.tiles)
        return self.stack.modes

    @cached_property
    def states(self) -> int:
        return self.modes * self.tiles

    @cached_property
    def batch_size(self) -> int:
        """How many lakes are best compiled at once."""
        return max(1, BATCH_STATES // self.states)

    @cached_property
    def goal_range(self) -> tuple[float, float]:
        """Bounds on what a goal pays, over all lakes."""
        bounds = list(self.stack.pays["G"])
        if self.fixed:
            tables = compile_tables(self._checked_stack, as_given(self.fixed, self.stack))
            bounds += tables.reward[tables.tiles == GOAL].tolist()
        return min(bounds), max(bounds)

    def plus(self, new: Layer) -> World:
        """With one more layer. Provisional layers wait for the first lake to be checked."""
        evicted = {
            old.name
            for old in self.layers
            if old.name in self.provisional
            and (old.name == new.name or set(old.letters) & set(new.letters))
        }
        stack, provisional = self.stack.without(evicted).plus(new), self.provisional - evicted
        if new.implements("next_mode"):
            stack.without(provisional).check_modes(self.tiles)
        unused = [n for n, default in SHORE_DEFAULTS.items() if self._core_arguments[n] != default]
        if new is stack.landscaper and unused and not self.fixed:
            message = f"{new.name} replaces the shore and trees, so it ignores {', '.join(unused)}"
            warnings.warn(message, stacklevel=5)
        return replace(self, stack=stack, provisional=provisional)

    def with_gamma(self, gamma: float) -> World:
        return replace(self, gamma=checks.discount("gamma", gamma))

    def pinned(self) -> World:
        """As if its `map_seed` had been given, so that the envs of a vector share it."""
        return replace(self, _core_arguments={**self._core_arguments, "map_seed": self.map_seed})

    def lake(self, number: int = 0) -> Lake:
        """The lake with this `map_index`."""
        index = checks.integer("number", number, 0, MAX_LAKE_NUMBER)
        return self.compile(self.stack.numbers_of(np.array([index]))).lake(0)

    def check(self) -> None:
        """Raises now what the first reset would."""
        if listed := self.stack.lake_list:
            listed.check(self._checked_stack, self.map_seed)
        self.compile(listed.numbers[:1] if listed else [0])

    def compile(
        self, numbers: Iterable[int], map_keys: Array | None = None, lists: Iterable[LakeList] = ()
    ) -> CompiledLakes:
        """Lake `numbers[row]` for each row, of `map_seed` or of the seed with `map_keys[row]`.

        A number may stand for a blueprint of the stack's list, or of one of `lists`.
        """
        array = np.array(numbers)
        keys = fold(seed_keys([self.map_seed]) if map_keys is None else map_keys, array)
        stack, shared = self._checked_stack, self.agents is not None
        if array.max() >= FIRST_BLUEPRINT:
            parts, redrawn = [], np.zeros(len(array), np.int64)
            for listed in filter(None, {stack.lake_list, *lists}):
                if len(rows := np.flatnonzero(listed.holds(array))):
                    parts.append((rows, listed.layouts(array[rows], stack, self.map_seed)))
            if len(rows := np.flatnonzero(array < FIRST_BLUEPRINT)):
                layouts, redrawn[rows] = generated_layouts(self._terrain, stack, keys[rows])
                parts.append((rows, layouts))
            return CompiledLakes.of(stack, in_row_order(parts), redrawn, shared)
        if self.fixed is None:
            return CompiledLakes.of(stack, *generated_layouts(self._terrain, stack, keys), shared)
        self.fixed.check_covered_by(stack)
        layouts = fixed_layouts(self.fixed, stack, keys, self._terrain.min_hops)
        lakes = CompiledLakes.of(stack, layouts, np.zeros(len(keys), np.int64), shared)
        if (start_hops(lakes.tables)[1] == UNREACHABLE).any():
            warnings.warn("fixed_map is unsolvable: a start cannot reach any goal", stacklevel=2)
        return lakes

    def batches(self, numbers: Array) -> Iterator[tuple[Array, CompiledLakes]]:
        """Any number of lakes in bounded memory: some of `numbers`, and their lakes."""
        for first in range(0, len(numbers), self.batch_size):
            yield (batch := numbers[first : first + self.batch_size]), self.compile(batch)

    def space(self) -> gym.Space[Any]:
        """One agent's observation space."""
        stack, shared = self.stack, self.agents is not None
        space: gym.Space[Any] = gym.spaces.Discrete(self.states)
        if stack.observer is not None:
            space = stack.observer.space(self.shape, stack.letters, self.goal_range, shared)
        if not stack.featurers:
            return space
        if stack.observer:
            stack.check_flattens(space if isinstance(space, gym.spaces.Box) else None)
        flat: Any = gym.spaces.flatten_space(space)
        bounds = np.concatenate([layer.feature_bounds(self.agents) for layer in stack.featurers])
        low, high = np.concatenate([np.stack([flat.low, flat.high], 1), bounds], dtype=np.float32).T
        return gym.spaces.Box(low, high)

    def check_room(self, count: int, what: str, space: gym.Space[Any]) -> None:
        """Refuses more envs or agents than the limits allow, before anything is allocated."""
        most_states = MAX_VECTOR_TILES // min(self.modes, 2)  # modes double a state's bytes
        for per_env, limit, unit in (
            (self.states, most_states, "tiles" if self.modes == 1 else self._states_name),
            (math.prod(space.shape or ()), MAX_OBSERVATION_VALUES, "observed values"),
        ):
            if count * per_env > limit:
                allowed = f"at most {limit // per_env:,}, for {limit:,} {unit} in all"
                checks.refuse(what, count, allowed)

    @property
    def _states_name(self) -> str:
        return f"states (tiles x the modes of {', '.join(s.name for s in self.stack.stateful)})"

    @property
    def _checked_stack(self) -> Stack:
        self.stack.check_modes(self.tiles)
        return self.stack

    @cached_property
    def _identity(self) -> str:
        layers = [(type(layer), arguments_of(layer)) for layer in self.layers]
        return repr(
            (self._core_arguments, layers, self.map_seed, self.gamma, self.time_limit, self.agents)
        )
