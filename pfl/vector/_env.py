"""The vector env: the core's tables, read for all envs at once."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from pfl.core import checks
from pfl.core.catalogue import Catalogue
from pfl.core.env import LakeEnv
from pfl.core.grid import GOAL, Array, neighbours
from pfl.core.lake import Lake
from pfl.core.limits import MAX_ENVS
from pfl.core.noise import fresh_seeds
from pfl.core.scene import Scene, Screen
from pfl.core.schedule import read_options
from pfl.core.view import STOOD, TOUCHED, View
from pfl.vector import _arguments
from pfl.vector._lake_infos import LakeInfos
from pfl.vector._shelf import KEEP, Shelf
from pfl.vector._slips import SlipSampler

_NEVER = 2**62
_NO_ENVS = np.zeros(0, np.intp)


class VectorLakeEnv(VectorEnv[Any, Any, Any]):
    """Behaves like `num_envs` single envs. Make one with `gym.make_vec` or `pfl.vectorize`."""

    def __init__(
        self,
        catalogue: Catalogue,
        map_seed: int | None,
        num_envs: int,
        time_limit: int | None,
        autoreset_mode: AutoresetMode | str,
        render_mode: str | None = None,
    ) -> None:
        self._screens: dict[int, Screen] = {}  # first: `close` may run after a refused argument
        self.num_envs = count = checks.integer("num_envs", num_envs, 1, MAX_ENVS)
        self.autoreset_mode = _arguments.autoreset_mode(autoreset_mode)
        self.metadata = {**LakeEnv.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = render_mode
        self.single_action_space = gym.spaces.Discrete(4)
        self.single_observation_space = catalogue.space()
        catalogue.check_room(count, "num_envs", self.single_observation_space)
        self.action_space = batch_space(self.single_action_space, count)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.nrow, self.ncol = catalogue.shape

        self._map_seeds = fresh_seeds(count) if map_seed is None else [map_seed] * count
        self._stack, self._tiles = catalogue.stack, catalogue.tiles
        self._shelf = Shelf(catalogue, self._map_seeds)
        self._slips: SlipSampler | None = None
        self._ready = False
        self._time_limit, self._clock = time_limit or _NEVER, 0
        self._deadline = np.zeros(count, np.int64)
        self._ended = _NO_ENVS  # the envs whose episode is over, until they are reset
        self._origin = np.zeros(count, np.intp)  # where each env's lake begins in the flat tables
        self._position = np.zeros(count, np.intp)  # origin + state
        self._lakes: dict[int, Lake] = {}
        self._lake_infos = LakeInfos(count)
        self._last_actions = np.full(count, -1) if self.render_mode else None
        watched = self._stack.observes_hidden or (self._stack.hiders and self.render_mode)
        self._trail = np.zeros((count, self._tiles), np.uint8) if watched else None

    def reset(
        self, *, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        count, shelf, options = self.num_envs, self._shelf, dict(options or {})
        mask = _arguments.reset_mask(options.pop("reset_mask", np.ones(count, bool)), count)
        if not (self._ready or mask.all()):
            raise gym.error.ResetNeeded("reset every env once before using reset_mask")
        regenerate, numbers = read_options(shelf.catalogue, options)
        if numbers is not None:
            chosen = _arguments.lake_numbers(numbers, count)
        else:
            chosen = shelf.numbers + 1 if regenerate else np.full(count, KEEP)
        seeds = _arguments.seeds(seed, count)
        given = {env: s for env, s in enumerate(seeds) if s is not None and mask[env]}

        self._ready = False  # until every lake has been generated
        if len(given) == count:  # seeding only some must not make the others replay their luck
            self._np_random_seed = given[0]
            entropy = given[0] if np.ndim(seed) == 0 else list(given.values())
            self._np_random = np.random.default_rng(entropy)
        if given:
            seeded = np.fromiter(given, np.intp)
            shelf.restart(seeded, list(given.values()))
            if self._trail is not None and self._stack.clears_trail(seeded=True):
                self._trail[seeded] = 0
        envs = np.flatnonzero(mask)
        self._change_lakes(envs, chosen[envs])
        self._origin = shelf.rows * self._tiles
        self._position = self._origin + self._position % self._tiles
        self._start(envs)
        self._ended = self._ended[~mask[self._ended]]
        if self._slips is None and shelf.block.tables.slip._cuts:
            self._slips = SlipSampler(shelf.block.tables.slip)
        self._ready = True
        return self._observe(), self._info(None if mask.all() else mask)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        actions = _arguments.actions(actions, self.num_envs)
        if not self._ready:
            raise gym.error.ResetNeeded("call reset() before step()")
        tables, position, mode = self._shelf.block.tables, self._position, self.autoreset_mode
        if tables.action is not None:
            actions = tables.action.take(self._shelf.rows * 4 + actions)
        directions = actions
        if self._slips is not None:
            directions = self._slips.directions(self._tiles_underfoot(), actions, self.np_random)
        moves = position * 4
        moves += directions
        self._position = self._origin + tables.next_state.take(moves)

        # These envs do not move: they are about to be reset, or stand on a terminal tile.
        idle = self._ended
        if mode is AutoresetMode.DISABLED:
            idle = idle[tables.terminal.take(position[idle])]
        self._position[idle] = position[idle]
        rewards, terminated = (
            tables.reward.take(self._position),
            tables.terminal.take(self._position),
        )
        rewards[idle] = 0
        self._clock += 1
        truncated = self._deadline <= self._clock
        if self._trail is not None:
            self._extend_trails(moves - 4 * self._origin, idle)
        if self._last_actions is not None:
            self._last_actions[:] = actions

        if mode is AutoresetMode.NEXT_STEP and idle.size:
            terminated[idle] = truncated[idle] = False
            self._autoreset(idle)
        ended = terminated | truncated
        self._ended = ended.nonzero()[0]
        final = {}
        if mode is AutoresetMode.SAME_STEP and self._ended.size:
            final = self._final_entries(ended)
            self._autoreset(self._ended)
            self._ended = _NO_ENVS
        return self._observe(), rewards, terminated, truncated, final | self._info(None)

    def render(self) -> tuple[Any, ...]:
        """One picture per env. A `human` window shows env 0."""
        shown = range(1 if self.render_mode in ("human", None) else self.num_envs)
        screens = [self._screens.setdefault(env, Screen(self.render_mode)) for env in shown]
        return tuple(screen.show(partial(self._scene, env)) for env, screen in enumerate(screens))

    def close_extras(self, **kwargs: Any) -> None:
        for screen in self._screens.values():
            screen.close()

    @property
    def map_seed(self) -> tuple[int, ...]:
        return tuple(self._map_seeds)

    @property
    def map_index(self) -> Array:
        """Each env's lake number."""
        return np.maximum(self._shelf.numbers, 0)

    @property
    def s(self) -> Array:
        """Each env's canonical state."""
        return np.asarray(self._position - self._origin, np.int64)

    def lake(self, env: int) -> Lake:
        """The current lake of one env."""
        env = checks.integer("env", env, 0, self.num_envs - 1)
        if not self._ready:
            raise gym.error.ResetNeeded("call reset() before reading or drawing a lake")
        if env not in self._lakes:
            self._lakes[env] = self._shelf.block.lake(self._shelf.rows[env])
        return self._lakes[env]

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """One value per env, as in `SyncVectorEnv`."""
        if name in ("map_seed", "map_index", "s"):
            return tuple(np.asarray(getattr(self, name), object))
        if name in ("nrow", "ncol", "render_mode", "metadata", "spec"):
            return (getattr(self, name),) * self.num_envs
        if name not in ("lake", "P", "desc"):
            raise AttributeError(f"the envs of a VectorLakeEnv have no attribute {name!r}")
        lakes = tuple(map(self.lake, range(self.num_envs)))
        return lakes if name == "lake" else tuple(getattr(lake, name) for lake in lakes)

    def _tiles_underfoot(self) -> Array:
        return self._shelf.block.tables.tiles.take(self._position)

    def _autoreset(self, envs: Array) -> None:
        if self._stack.chooser is not None:
            self._ready = False
            self._change_lakes(envs, None)
            self._origin[envs] = self._shelf.rows[envs] * self._tiles
            self._ready = True
        self._start(envs)

    def _change_lakes(self, envs: Array, chosen: Array | None) -> None:
        shelf = self._shelf
        changed = shelf.advance(envs, chosen)
        if self._trail is not None:
            self._trail[changed] = 0
        if self._lakes:
            for env in changed.tolist():
                self._lakes.pop(env, None)
        if self._stack.lake_informers:
            lakes = ((env, shelf.block.lake(shelf.rows[env])) for env in changed.tolist())
            self._lake_infos.update((env, self._stack.lake_info(lake)) for env, lake in lakes)

    def _start(self, envs: Array) -> None:
        block, rows = self._shelf.block, self._shelf.rows.take(envs)
        if block.starts.shape[1] == 1:
            states = block.starts.take(rows)
        else:
            ranks = self.np_random.random(len(envs)) * block.start_counts[rows]
            states = block.starts[rows, ranks.astype(np.intp)]
        self._position[envs] = rows * self._tiles + states
        self._deadline[envs] = self._clock + self._time_limit
        if self._last_actions is not None:
            self._last_actions[envs] = -1
        if self._trail is not None:
            if self._stack.clears_trail(seeded=False):
                self._trail[envs] = 0
            self._trail[envs, states] = STOOD

    def _extend_trails(self, moves: Array, idle: Array) -> None:
        assert self._trail is not None
        envs, states = np.arange(self.num_envs), self.s
        ahead = neighbours((self.nrow, self.ncol)).take(moves)
        ahead[idle] = states[idle]
        self._trail[envs, ahead] |= TOUCHED
        self._trail[envs, states] = STOOD

    def _view(self, envs: Any) -> View:
        trail = None if self._trail is None else self._trail[envs]
        states = self._position[envs] - self._origin[envs]
        return View(self._shelf.block.tables, self._shelf.rows[envs], states, trail)

    def _observe(self, envs: Any = slice(None)) -> Array:
        if self.render_mode == "human":
            self.render()
        if self._stack.observer is not None:
            return self._stack.observe(self._view(envs))
        if (seen := self._shelf.block.tables.observation) is not None:
            return seen.take(self._position[envs]).astype(np.int64)
        return (self._position - self._origin)[envs]

    def _info(self, mask: Array | None) -> dict[str, Any]:
        """The infos of the envs in `mask`, or of all, each with Gymnasium's `_name` mask."""
        entries, info = list(self._lake_infos), {}
        for name, table in self._shelf.block.infos.items():
            values = table.reshape(-1, *table.shape[2:]).take(self._position, axis=0)
            entries.append((name, values, np.ones(self.num_envs, bool)))
        for name, values, present in entries:
            if mask is not None:
                values[~mask] = None if values.dtype == object else 0
                present &= mask
            info[name], info[f"_{name}"] = values, present
        return info

    def _final_entries(self, ended: Array) -> dict[str, Any]:
        observations = self._observe(self._ended)
        final = np.full(self.num_envs, None, object)
        if observations.ndim > 1:
            observations = np.fromiter(observations, object, len(observations))
        final[self._ended] = observations
        info = self._info(ended)
        self._final_goals = self._tiles_underfoot() == GOAL  # for the SB3 adapter
        return {
            "final_obs": final,
            "_final_obs": ended,
            "final_info": info,
            "_final_info": ended.copy(),
        }

    def _scene(self, env: int) -> Scene:
        lake = self.lake(env)
        assert self._last_actions is not None
        view, action = self._view(slice(env, env + 1)), int(self._last_actions[env])
        hidden = self._stack.hidden(view)
        agent = int(view.state[0]), None if action < 0 else action
        return lake.scene((agent,), None if hidden is None else hidden[0])
