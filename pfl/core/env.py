"""The core environment."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import changes, checks
from pfl.core.attributes import forget_specs, part_of_model, setting, spec_after, spec_with_seed
from pfl.core.idle import CORE_NEEDS, idle, report
from pfl.core.model.grid import Array
from pfl.core.model.lake import Lake
from pfl.core.model.scene import RENDER_FPS, RENDER_MODES, Scene, Screen
from pfl.core.model.transitions import Transitions
from pfl.core.model.view import STOOD, TOUCHED
from pfl.core.play.scalar import ScalarLake
from pfl.core.solve.q_star import q_table
from pfl.core.stack.layer import Layer, arguments_of
from pfl.core.stack.wrapping import chain
from pfl.core.world import World, hashable


class LakeEnv(gym.Env[Any, Any]):
    """A plain grid of ice, holes, trees, starts and goals. Everything else is a `pfl.Layer`.

    `map_seed` names an endless catalogue of lakes. `reset(seed=...)` seeds only the episode, and
    the reset options `regenerate_map=True` and `map_index=k` move through the catalogue. Each
    argument is also an attribute: see `change`.

    >>> env = LakeEnv(fixed_map=["SFF", "FFG"])
    >>> env.reset(seed=0)
    (0, {})
    >>> env.step(1)
    (3, 0.0, False, False, {})
    """

    metadata: dict[str, Any] = {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}
    _spec: Any = None
    _reward_range: tuple[float, float] | None = None

    def __init__(
        self,
        *,
        map_seed: int | None = None,
        fixed_map: Any = None,
        width: int = 8,
        height: int = 8,
        min_border: int | None = None,
        max_border: int | None = None,
        shoreline_jaggedness: int = 1,
        tree_prob: float = 0.0,
        start_pos: int | list[int] | None = None,
        goal_pos: int | list[int] | None = None,
        start_pos_prob: float | None = None,
        goal_pos_prob: float | None = None,
        hole_prob: float = 0.2,
        min_hops: int = 3,
        max_tries: int = 10_000,
        split: str | None = None,
        render_mode: str | None = None,
    ) -> None:
        given = {k: v for k, v in locals().items() if k not in ("self", "render_mode", "__class__")}
        self._play = ScalarLake(World.of(given))
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(4)
        self._wrappers: dict[str, Layer] = {}
        self._space: gym.Space[Any] | None = None
        self._ready = False  # whether `step` may go straight ahead
        report(CORE_NEEDS, idle(CORE_NEEDS, given, LakeEnv.__init__, self.world))

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        play = self._play
        if seed is not None:
            seed = checks.integer("seed", seed)
        starts = play.begin_episode(seed, options)
        if seed is not None or self._np_random is None:
            super().reset(seed=seed)
            play.draw_from(super().np_random, ahead=True)
        state = play.state = starts[int(play.uniform() * len(starts))]
        play.last_action, play.was_cut, play.has_won = None, False, False
        play.mark(state)
        if not self._ready:
            self._resume()
        return (state, {}) if self._plain else self._report(-1, 0.0)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        # The hot path: no NumPy, and no call that can be avoided.
        try:
            action = index(action)
        except TypeError:
            checks.action(action)
        if not 0 <= action < 4:
            checks.action(action)
        if not self._ready:
            self._resume()
        play = self._play
        tables, origin, before = play.tables, play.origin, play.state
        if not tables.is_plain:
            reward, terminated = play.step_by_arrays(action)
            observation, info = self._report(action, reward)
            return observation, reward, terminated, False, info
        play.last_action, direction, state = play.aim(before, action)
        if tables.terminal[origin + before]:
            state, reward, terminated = before, 0.0, True
        else:
            play.state = state
            reward, terminated = tables.reward[origin + state], tables.terminal[origin + state]
            if tables.move_reward is not None:
                reward += tables.move_reward[4 * (origin + before) + direction]
            if (trail := play.trail) is not None:  # `mark`, whose call would cost a sixth more
                trail[tables.ahead[before % tables.area * 4 + direction]] |= TOUCHED
                trail[state % tables.area] = STOOD
        if self._plain:
            return state, reward, terminated, False, {}
        observation, info = self._report(action, reward)
        return observation, reward, terminated, False, info

    def render(self) -> Any:
        return self._screen.show(self.scene)

    def close(self) -> None:
        self._screen.close()

    def scene(self) -> Scene:
        """What a picture of this moment shows, as a plain value."""
        lake, play = self.lake, self._play
        hidden = play.world.stack.hidden(play.view())
        return lake.scene(((play.state, play.last_action),), None if hidden is None else hidden[0])

    def current_info(self) -> dict[str, Any]:
        """The `info` that a step to the current state gives."""
        return self._loaded().info(self.s, self._play.was_cut)

    def compute_q_table(
        self,
        max_iter: int | None = None,
        tolerance: float | None = None,
        *,
        gamma: float | None = None,
    ) -> Array:
        """Q* of the current lake: (state, action), in canonical ids.

        `gamma` defaults to the stack's, or 0.999. The solve is exact, so `max_iter` and
        `tolerance` change nothing: they are accepted for programs that pass them.
        """
        return q_table(self.lake.tables, self.world.gamma, max_iter, tolerance, gamma=gamma)

    def change(self, settings: Mapping[str, Any]) -> None:
        """Assigns arguments of the core, the preset or the layers, all or none.

        They hold from the next reset on, which rebuilds the lake. `set_wrapper_attr` and plain
        assignment come here too.

        >>> env = LakeEnv(map_seed=0)
        >>> env.change({"hole_prob": 0.0})
        >>> env.lake.states("H")
        []
        """
        before = self.world
        if (world := changes.changed(before, settings, LakeEnv)) is before:
            return
        self._play.change(world)
        self._ready, self._spec = False, spec_after(self._spec, before, world)
        after, successors = changes.settings_of(world), {type(new): new for new in world.layers}
        for name, wrapper in self._wrappers.items():
            own = {k: after.get(f"{name}.{k}", v) for k, v in arguments_of(wrapper).items()}
            if "fixed_map" in settings or hashable(own) != hashable(arguments_of(wrapper)):
                wrapper._follow(own, successors.get(type(wrapper)))
            forget_specs(wrapper)  # the wrappers outside all layers are not known here

    @contextmanager
    def showing(self, other: LakeEnv) -> Iterator[None]:
        """For a while, this env reads as another does: for code that holds this one."""
        own, self._play = self._play, other._play
        try:
            yield
        finally:
            self._play = own

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self, name) or bool(changes.candidates(self.world, name))

    def get_wrapper_attr(self, name: str) -> Any:
        if hasattr(self, name) or not self.has_wrapper_attr(name):
            return getattr(self, name)
        return copy.deepcopy(changes.settings_of(self.world)[changes.full_name(self.world, name)])

    def set_wrapper_attr(self, name: str, value: Any, *, force: bool = True) -> bool:
        if hasattr(self, name) or not self.has_wrapper_attr(name):
            return super().set_wrapper_attr(name, value, force=force)
        self.change({name: value})
        return True

    @property
    def spec(self) -> Any:
        """It follows assigned settings, and holds a `map_seed` that was drawn."""
        return self._spec

    @spec.setter
    def spec(self, spec: Any) -> None:
        self._spec = spec and spec_with_seed(spec, self.map_seed)

    @property
    def lake(self) -> Lake:
        """The current lake. Before the first reset, lake 0."""
        return self._loaded().lake

    @property
    def world(self) -> World:
        """The settings and layers as a value. Assign one of the same size to play it instead."""
        return self._play.latest

    @world.setter
    def world(self, world: World) -> None:
        if world.shape != (self.nrow, self.ncol):
            checks.refuse("world.shape", world.shape, f"{(self.nrow, self.ncol)}, as this env's is")
        running = self._play.world
        self._play.use(world)
        if _modes_of(running) != _modes_of(world):  # the mode would now mean something else
            self._play.state %= world.tiles
        self._space, self._ready = None, False

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The attached layers, in the order that their hooks run."""
        wrappers = ((self._wrappers.get(layer.name), layer) for layer in self.world.layers)
        return tuple(w if type(w) is type(layer) else layer for w, layer in wrappers)

    @property
    def map_seed(self) -> int:
        return self.world.map_seed

    @map_seed.setter
    def map_seed(self, seed: int | None) -> None:
        self.change({"map_seed": seed})

    @property
    def map_index(self) -> int:
        return self._play.map_index

    @part_of_model
    def nrow(self) -> int:
        return self.world.shape[0]

    @part_of_model
    def ncol(self) -> int:
        return self.world.shape[1]

    @part_of_model
    def P(self) -> Transitions:
        """`P[state][action]`: a list of (prob, next_state, reward, terminated)."""
        return self.lake.P

    @part_of_model
    def desc(self) -> Array:
        return self.lake.desc

    @part_of_model
    def initial_state_distrib(self) -> Array:
        return self.lake.initial_state_distrib()

    @property
    def reward_range(self) -> tuple[float, float]:
        """Bounds on what a step pays. Assigning it changes only what is reported."""
        return self._reward_range or self.lake.reward_range()

    @reward_range.setter
    def reward_range(self, bounds: tuple[float, float]) -> None:
        self._reward_range = bounds

    @property
    def s(self) -> int:
        """The agent's canonical state: `mode * tiles + tile`."""
        return self._loaded().state

    @s.setter
    def s(self, state: int) -> None:
        play = self._loaded()
        play.state = checks.integer("s", state, 0, play.world.states - 1)
        play.was_cut = play.has_won = False
        play.mark(play.state)

    @property
    def won(self) -> bool:
        """Whether this episode has had success: by default, whether it has reached a goal."""
        play = self._loaded()
        return play.has_won or (play.tables.success[play.origin + play.state] and not play.was_cut)

    @property
    def lastaction(self) -> int | None:
        """Canonical, or None after a reset."""
        return self._play.last_action

    @lastaction.setter
    def lastaction(self, action: int | None) -> None:
        self._play.last_action = action

    @property
    def tile(self) -> int:
        """Where the agent is: `row * ncol + col`."""
        return self.s % self.world.tiles

    @property
    def mode(self) -> int:
        """What the layers with state remember. 0 at the start of an episode."""
        return self.s // self.world.tiles

    @property
    def observation_space(self) -> gym.Space[Any]:
        if self._space is None:
            self._space = self.world.space()
        return self._space

    @observation_space.setter
    def observation_space(self, space: gym.Space[Any]) -> None:
        self._space = space

    @property
    def render_mode(self) -> str | None:
        return self._screen.render_mode

    @render_mode.setter
    def render_mode(self, mode: str | None) -> None:
        self._screen = Screen(checks.choice("render_mode", mode, (None, *RENDER_MODES)))
        self._ready = False

    @property
    def np_random(self) -> np.random.Generator:
        """Its state can be saved and restored: once it is read, nothing is drawn ahead."""
        generator = super().np_random
        self._play.draw_from(generator)
        return generator

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = generator, -1
        self._play.draw_from(generator)

    @property
    def np_random_seed(self) -> int:
        if self._np_random is None:
            self._play.draw_from(super().np_random, ahead=True)
        return super().np_random_seed

    def _attach(self, layer: Layer) -> None:
        beneath = [wrapper for wrapper in chain(layer.env) if isinstance(wrapper, Layer)]
        wrapping = (other for other in self.layers if other in self._wrappers.values())
        if others := [other.name for other in wrapping if other not in beneath]:
            raise ValueError(
                f"this core already belongs to a stack with {', '.join(others)}. Wrapping changes "
                f"the core, so put {layer.name} around that whole stack, or make a new core"
            )
        before = self.world
        try:
            layer.attached(self)
            self.world = self.world.plus(layer)
        except ValueError:
            if self.world is not before:
                self.world = before
            raise
        self._wrappers[layer.name] = layer
        if self.map_seed != before.map_seed:
            self._spec = spec_after(self._spec, before, self.world)
            forget_specs(layer)
        if layer.implements("draw_terrain") and not before.fixed:
            report(CORE_NEEDS, idle(CORE_NEEDS, before.settings, LakeEnv.__init__, self.world))

    def _finish_attaching(self, layer: Layer) -> None:
        """Its constructor may have set more attributes since it attached the layer."""
        world = self.world
        self.world = replace(world, stack=world.stack.without([layer.name])).plus(layer)

    def _loaded(self) -> ScalarLake:
        """Builds the current lake, if it has not been played or the world has changed."""
        play = self._play
        if not play.loaded:
            tables, place = play.load(), play.origin + play.state
            # A layer that has just joined may have redrawn the lake, or covered the agent's tile.
            doomed = tables.terminal[place] and chr(tables.tiles[place]) not in "SFHG"
            if play.number is None or play.lake.redrawn or doomed:
                play.state = play.lake.states("S")[0]
            play.mark(play.state)
        return play

    def _resume(self) -> None:
        if self._play.number is None:
            raise gym.error.ResetNeeded("call reset() first")
        stack, tables = self._play.world.stack, self._loaded().tables
        extras = tables.infos or stack.lake_informers or stack.observes
        self._plain = not extras and tables.observation is None and self.render_mode != "human"
        self._ready = self._play.latest is self._play.world  # else the next reset has work to do

    def _report(self, action: int, reward: float) -> tuple[Any, dict[str, Any]]:
        """The observation and the info."""
        play = self._play
        state = play.state
        info, stack = play.info(state, play.was_cut), play.world.stack
        if self._screen.render_mode == "human":
            self.render()
        if stack.observes:
            return play.observe(action, reward), info
        seen = play.tables.observation
        return state if seen is None else seen[play.origin + state], info


def _modes_of(world: World) -> list[tuple[str, int]]:
    return [(layer.name, layer.mode_count) for layer in world.stack.stateful]


CORE_ARGUMENTS = tuple(inspect.signature(LakeEnv.__init__).parameters)[1:]
for _name in CORE_ARGUMENTS:
    if not hasattr(LakeEnv, _name):
        setattr(LakeEnv, _name, setting(_name))
