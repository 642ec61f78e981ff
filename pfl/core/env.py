"""The core environment."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import changes, checks
from pfl.core.attributes import forget_cached_specs, part_of_model, setting, spec_after
from pfl.core.model.grid import Array
from pfl.core.model.lake import Lake
from pfl.core.model.scene import RENDER_FPS, RENDER_MODES, Scene, Screen
from pfl.core.model.tables import Transitions
from pfl.core.model.view import STOOD, TOUCHED
from pfl.core.play.scalar import ScalarLake
from pfl.core.stack.layer import Layer, arguments_of, chain
from pfl.core.world import World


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
    _spec_was_read = False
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
        self.lastaction: int | None = None
        self._space: gym.Space[Any] | None = None
        self._s = 0
        self._ready = False  # whether `step` may go straight ahead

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
        state = self._s = starts[int(play.uniform() * len(starts))]
        self.lastaction = None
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
        play, before = self._play, self._s
        self.lastaction, direction, state = play.aim(before, action)
        tables, origin = play.tables, play.origin
        if tables.terminal[origin + before]:
            state, reward, terminated = before, 0.0, True
        else:
            self._s = state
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
        lake = self.lake
        hidden = self._play.world.stack.hidden(self._play.view(np.array([self._s])))
        return lake.scene(((self._s, self.lastaction),), None if hidden is None else hidden[0])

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
        return self.lake.q_table(self.world.gamma, max_iter, tolerance, gamma=gamma)

    def change(self, settings: Mapping[str, Any]) -> None:
        """Assigns arguments of the core, the preset or the layers, all or none.

        They hold from the next reset on, which rebuilds the lake. `set_wrapper_attr` and plain
        assignment come here too.

        >>> env = LakeEnv(map_seed=0)
        >>> env.change({"hole_prob": 0.0})
        >>> env.lake.states("H")
        []
        """
        play, before, running = self._play, self.world, self._play.world
        play.change(settings)
        if self.world is before:
            return
        if play.world is not running:
            self._fit_state(running)
        self._ready = False
        after, twins = changes.settings_of(self.world), {type(t): t for t in self.world.layers}
        for name, wrapper in self._wrappers.items():
            own = {k: after.get(f"{name}.{k}", v) for k, v in arguments_of(wrapper).items()}
            if any(own[k] is not v for k, v in arguments_of(wrapper).items()):
                wrapper._read_as(own, twins.get(type(wrapper)))
        self._spec = spec_after(self._spec, before, self.world)
        if self._spec_was_read:
            forget_cached_specs(self)
            self._spec_was_read = False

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
        self._spec_was_read = True
        return self._spec

    @spec.setter
    def spec(self, spec: Any) -> None:
        self._spec = spec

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
        self._fit_state(running)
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
        self._loaded()
        return self._s

    @s.setter
    def s(self, state: int) -> None:
        self._loaded()
        self._s = checks.integer("s", state, 0, self._play.world.states - 1)
        self._play.mark(self._s)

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
            self.world = self.world.plus(layer._twin(vars(layer)))
        except ValueError:
            if self.world is not before:
                self.world = before
            raise
        self._wrappers[layer.name] = layer

    def _assign(self, layer: Layer, argument: str, value: Any) -> None:
        if self._wrappers.get(layer.name) is not layer:
            raise AttributeError(
                f"a hook, or code that holds a World, changed self.{argument} of {layer.name}. "
                f"Hooks are pure and a World is immutable: use env.set_wrapper_attr"
            )
        self.change({f"{layer.name}.{argument}": value})

    @staticmethod
    def _stand_in(world: World) -> LakeEnv:
        """A core to build a layer on."""
        core = LakeEnv()
        core._play.use(world)
        return core

    def _fit_state(self, earlier: World) -> None:
        """Drops the mode, if it would now mean something else."""
        old, new = (
            [(layer.name, layer.mode_count) for layer in world.stack.stateful]
            for world in (earlier, self._play.world)
        )
        if old != new:
            self._s %= earlier.tiles

    def _loaded(self) -> ScalarLake:
        """Builds the current lake, if it has not been played or the world has changed."""
        play = self._play
        if not play.loaded:
            tables, place = play.load(), play.origin + self._s
            # A layer that has just joined may have redrawn the lake, or covered the agent's tile.
            doomed = tables.terminal[place] and chr(tables.tiles[place]) not in "SFHG"
            if play.number is None or play.lake.redrawn or doomed:
                self._s = play.lake.states("S")[0]
            play.mark(self._s)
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
        play, state = self._play, self._s
        info, stack = play.info(state), play.world.stack
        if self._screen.render_mode == "human":
            self.render()
        if stack.observes:
            view = play.view(np.array([state]))
            if stack.reads_last_step:
                view.last_action, view.last_reward = np.array([action]), np.array([reward])
            return stack.observe(view)[0], info
        seen = play.tables.observation
        return state if seen is None else seen[play.origin + state], info


CORE_ARGUMENTS = tuple(inspect.signature(LakeEnv.__init__).parameters)[1:]
for _name in CORE_ARGUMENTS:
    if not hasattr(LakeEnv, _name):
        setattr(LakeEnv, _name, setting(_name))
