"""The core environment."""

from __future__ import annotations

from collections.abc import Mapping
from operator import index
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.catalogue import Catalogue
from pfl.core.feed import Feed
from pfl.core.fixed_map import FixedMap
from pfl.core.grid import START, Array
from pfl.core.lake import Lake
from pfl.core.layer import Layer, chain
from pfl.core.noise import fresh_seeds
from pfl.core.scalar import ScalarTables
from pfl.core.scene import RENDER_FPS, RENDER_MODES, Scene, Screen
from pfl.core.solver import q_star
from pfl.core.stack import Stack
from pfl.core.tables import Transitions
from pfl.core.terrain_settings import TerrainSettings
from pfl.core.view import STOOD, TOUCHED, View

_UNIFORMS_AHEAD = 256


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

    _arguments: dict[str, Any]
    _space: gym.Space[Any] | None
    _lake: Lake | None
    _tables: ScalarTables | None  # of the block that holds the current lake
    _playing: ScalarTables | None  # the same, once `step` may use them
    _row: int  # the lake's row in that block
    _origin: int  # and where it begins in the flat tables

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
        self._arguments = {k: v for k, v in locals().items() if k not in ("self", "__class__")}
        fixed = None if fixed_map is None else FixedMap(fixed_map)
        if fixed:
            blueprint = {"board": fixed.rows, **fixed.entries}
            self._arguments["fixed_map"] = blueprint if fixed.is_blueprint else fixed.rows
        settings = TerrainSettings.checked(self._arguments, fixed.lakes.shape if fixed else None)
        self.render_mode = render_mode
        self.action_space = gym.spaces.Discrete(4)
        self.nrow, self.ncol = settings.shape
        self.lastaction: int | None = None

        self._given_seed = None if map_seed is None else checks.integer("map_seed", map_seed, None)
        self._map_seed = fresh_seeds(1)[0] if self._given_seed is None else self._given_seed
        self._gamma = 0.999
        self._uniforms: list[float] = []  # drawn ahead, the next one last
        self._number: int | None = None  # of the current lake; None until the first reset
        self._s = 0
        self._trail: bytearray | None = None
        self._trail_rows = 1  # a shared lake keeps one per agent
        self._use(Catalogue(settings, fixed, Stack()))

    def reset(
        self, *, seed: int | None = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        tables = self._begin_episode(seed, options)
        state = self._s = tables.start(self._row, self._uniform())
        self.lastaction = None
        if self._trail is not None:
            self._trail[state] = STOOD
        return (state, {}) if self._plain else self._report(tables)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        # The hot path: no NumPy, and no call that can be avoided.
        try:
            action = index(action)
        except TypeError:
            checks.action(action)
        if not 0 <= action < 4:
            checks.action(action)
        tables = self._playing or self._resume()
        uniform = self._uniforms.pop() if self._uniforms else self._uniform()
        if tables.action is not None:
            action = tables.action[4 * self._row + action]
        self.lastaction = action

        state, origin = self._s, self._origin
        if tables.terminal[origin + state]:
            reward, terminated = 0.0, True
        else:
            direction = tables.direction(origin + state, action, uniform)
            move = 4 * state + direction
            state = self._s = tables.next_state[4 * origin + move]
            reward, terminated = tables.reward[origin + state], tables.terminal[origin + state]
            if (trail := self._trail) is not None:
                trail[tables.ahead[move]] |= TOUCHED
                trail[state] = STOOD
        if self._plain:
            return state, reward, terminated, False, {}
        observation, info = self._report(tables)
        return observation, reward, terminated, False, info

    def render(self) -> Any:
        return self._screen.show(self.scene)

    def close(self) -> None:
        self._screen.close()

    def scene(self) -> Scene:
        """What a picture of this moment shows, as a plain value."""
        lake = self.lake
        hidden = self._catalogue.stack.hidden(self._view(self._loaded()))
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
        gamma = self._gamma if gamma is None else checks.discount("gamma", gamma)
        return q_star(self.lake.tables, gamma)[0]

    @property
    def lake(self) -> Lake:
        """The current lake. Before the first reset, lake 0."""
        if self._lake is None:
            self._lake = self._loaded().block.lake(self._row)
        return self._lake

    @property
    def layers(self) -> tuple[Layer, ...]:
        """The attached layers, in the order that their hooks run."""
        return self._catalogue.stack.layers

    @property
    def map_seed(self) -> int:
        return self._map_seed

    @property
    def map_index(self) -> int:
        return self._number or 0

    @property
    def P(self) -> Transitions:
        """`P[state][action]`: a list of (prob, next_state, reward, terminated)."""
        return self.lake.P

    @property
    def desc(self) -> Array:
        return self.lake.desc

    @property
    def initial_state_distrib(self) -> Array:
        starts = self.lake.tables.tiles[0] == START
        return starts / starts.sum()

    @property
    def reward_range(self) -> tuple[float, float]:
        declared = [bound for bounds in self._catalogue.stack.pays.values() for bound in bounds]
        paid = [0.0, *declared, self.lake.tables.reward.min(), self.lake.tables.reward.max()]
        return float(min(paid)), float(max(paid))

    @property
    def s(self) -> int:
        """The agent's canonical state."""
        self._loaded()
        return self._s

    @s.setter
    def s(self, state: int) -> None:
        self._loaded()
        self._s = checks.integer("s", state, 0, self.nrow * self.ncol - 1)
        if self._trail is not None:
            self._trail[self._s] = STOOD

    @property
    def observation_space(self) -> gym.Space[Any]:
        if self._space is None:
            self._space = self._catalogue.space()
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
        self._plain = False

    @property
    def np_random(self) -> np.random.Generator:
        return super().np_random

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        self._np_random, self._np_random_seed, self._uniforms = generator, -1, []

    def _attach(self, layer: Layer) -> None:
        old = self._catalogue
        stack = old.stack.plus(layer)
        beneath = [wrapper for wrapper in chain(layer.env) if isinstance(wrapper, Layer)]
        wrapping = (other for other in old.stack.layers if other.unwrapped is self)
        if others := [other.name for other in wrapping if other not in beneath]:
            raise ValueError(
                f"this core already belongs to a stack with {', '.join(others)}. Wrapping changes "
                f"the core, so put {layer.name} around that whole stack, or make a new core"
            )
        layer.attached(self)
        self._restack(stack)

    def _restack(self, stack: Stack) -> None:
        self._use(Catalogue(self._catalogue.settings, self._catalogue.fixed, stack))

    def _twin(self, map_seed: int) -> LakeEnv:
        """An unplayed core that runs this one's layers."""
        arguments: dict[str, Any] = self._arguments | {"map_seed": map_seed, "render_mode": None}
        twin = LakeEnv(**arguments)
        twin._gamma = self._gamma
        twin._use(self._catalogue)
        return twin

    def _use(self, catalogue: Catalogue) -> None:
        """Forgets everything that was built, to rebuild it on demand."""
        self._catalogue, self._feed = catalogue, Feed(catalogue, self._map_seed)
        self._space = self._lake = self._tables = self._playing = None
        self._row = self._origin = 0
        self._plain = False

    def _begin_episode(self, seed: int | None, options: Mapping[str, Any] | None) -> ScalarTables:
        """Everything that a reset does before it places the agent."""
        if seed is not None:
            seed = checks.integer("seed", seed)
        if move := self._feed.advance(self._number, seed, options):
            self._trail = None
            self._number, tables, row = move
            self._enter(tables, row)
        elif self._trail is not None and self._catalogue.stack.clears_trail(seed is not None):
            self._trail = bytearray(len(self._trail))
        if seed is not None:
            super().reset(seed=seed)
            self._uniforms = []
        return self._playing or self._resume()

    def _enter(self, tables: ScalarTables, row: int) -> None:
        stack = self._catalogue.stack
        if tables is not self._tables:
            extras = tables.infos or stack.lake_informers or stack.observer
            self._plain = not extras and tables.observation is None and self.render_mode != "human"
        self._tables, self._row, self._origin = tables, row, row * tables.states
        self._lake = self._playing = None
        if stack.hiders and self._trail is None:
            self._trail = bytearray(self._trail_rows * tables.states)

    def _loaded(self) -> ScalarTables:
        """The current lake's tables, built now if it has not been played or a layer has joined."""
        if self._tables is not None:
            return self._tables
        tables, row = self._feed.fetch(self.map_index)
        self._enter(tables, row)
        # A layer that has just joined may have redrawn the lake, or put its tile under the agent.
        covered = chr(tables.tiles[self._origin + self._s]) not in "SFHG"
        doomed = covered and tables.terminal[self._origin + self._s]
        if self._number is None or tables.block.redrawn[row] or doomed:
            self._s = tables.start(row, 0.0)
        if self._trail is not None:
            self._trail[self._s] = STOOD
        return tables

    def _resume(self) -> ScalarTables:
        if self._number is None:
            raise gym.error.ResetNeeded("call reset() first")
        self._playing = self._loaded()
        return self._playing

    def _uniform(self) -> float:
        if not self._uniforms:
            self._uniforms = self.np_random.random(_UNIFORMS_AHEAD)[::-1].tolist()
        return self._uniforms.pop()

    def _report(self, tables: ScalarTables) -> tuple[Any, dict[str, Any]]:
        """The observation and the info."""
        stack, position = self._catalogue.stack, self._origin + self._s
        info = stack.lake_info(self._lake or self.lake) if stack.lake_informers else {}
        for name, table in tables.infos:
            info[name] = table[position].copy()
        if self._screen.render_mode == "human":
            self.render()
        if stack.observer is not None:
            return stack.observe(self._view(tables))[0], info
        return self._s if tables.observation is None else tables.observation[position], info

    def _view(self, tables: ScalarTables) -> View:
        trail = None if self._trail is None else np.frombuffer(self._trail, np.uint8)[None]
        return View(tables.block.tables, np.array([self._row]), np.array([self._s]), trail)
