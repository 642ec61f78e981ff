"""The core environment."""

from __future__ import annotations

from collections.abc import Mapping
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.grid import Array
from pfl.core.lake import Lake
from pfl.core.layer import Layer, chain
from pfl.core.scalar import ScalarLake
from pfl.core.scene import RENDER_FPS, RENDER_MODES, Scene, Screen
from pfl.core.solve.q_star import q_star
from pfl.core.tables import Transitions
from pfl.core.world import World


class LakeEnv(gym.Env[Any, Any]):
    """A plain grid of ice, holes, trees, starts and goals. Everything else is a `pfl.Layer`.

    `map_seed` names an endless catalogue of lakes. `reset(seed=...)` seeds only the episode, and
    the reset options `regenerate_map=True` and `map_index=k` move through the catalogue.

    >>> env = LakeEnv(fixed_map=["SFF", "FFG"])
    >>> env.reset(seed=0)
    (0, {})
    >>> env.step(1)
    (3, 0.0, False, False, {})
    """

    metadata: dict[str, Any] = {"render_modes": list(RENDER_MODES), "render_fps": RENDER_FPS}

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
        self.nrow, self.ncol = self.world.shape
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
            play.draw_from(super().np_random)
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
            play.mark(state, before, direction)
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
        hidden = self.world.stack.hidden(self._play.view(np.array([self._s])))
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
        if max_iter is not None:
            checks.integer("max_iter (pass gamma by keyword)", max_iter)
        gamma = self.world.gamma if gamma is None else checks.discount("gamma", gamma)
        return q_star(self.lake.tables, gamma)[0]

    @property
    def lake(self) -> Lake:
        """The current lake. Before the first reset, lake 0."""
        return self._loaded().lake

    @property
    def world(self) -> World:
        """The settings and layers as a value. Assign one of the same size to play it instead."""
        return self._play.world

    @world.setter
    def world(self, world: World) -> None:
        if world.shape != (self.nrow, self.ncol):
            checks.refuse("world.shape", world.shape, f"{(self.nrow, self.ncol)}, as this env's is")
        if [one.name for one in world.stack.stateful] != [
            s.name for s in self.world.stack.stateful
        ]:
            self._s %= world.tiles  # the old mode would mean something else
        self._play.use(world)
        self._space, self._ready = None, False

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The attached layers, in the order that their hooks run."""
        return self.world.layers

    @property
    def map_seed(self) -> int:
        return self.world.map_seed

    @property
    def map_index(self) -> int:
        return self._play.number or 0

    @property
    def P(self) -> Transitions:
        """`P[state][action]`: a list of (prob, next_state, reward, terminated)."""
        return self.lake.P

    @property
    def desc(self) -> Array:
        return self.lake.desc

    @property
    def initial_state_distrib(self) -> Array:
        starts = self.lake.tables.starts[0]
        return starts / starts.sum()

    @property
    def reward_range(self) -> tuple[float, float]:
        declared = [bound for bounds in self.world.stack.pays.values() for bound in bounds]
        tables = self.lake.tables
        table = tables.reward if tables.move_reward is None else tables.pay()[~tables.terminal]
        paid = [0.0, *declared, table.min(), table.max()]
        return float(min(paid)), float(max(paid))

    @property
    def s(self) -> int:
        """The agent's canonical state: `mode * tiles + tile`."""
        self._loaded()
        return self._s

    @s.setter
    def s(self, state: int) -> None:
        self._loaded()
        self._s = checks.integer("s", state, 0, self.world.states - 1)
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
        if self._np_random is None:
            self._play.draw_from(super().np_random)
        return super().np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = generator, -1
        self._play.draw_from(generator)

    def _attach(self, layer: Layer) -> None:
        beneath = [wrapper for wrapper in chain(layer.env) if isinstance(wrapper, Layer)]
        wrapping = (other for other in self.layers if other.unwrapped is self)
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
        stack, tables = self.world.stack, self._loaded().tables
        extras = tables.infos or stack.lake_informers or stack.observes
        self._plain = not extras and tables.observation is None and self.render_mode != "human"
        self._ready = True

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
