"""The vector env: the core's tables, read for all envs at once."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.generate.prefetch import KEEP, Prefetcher, read_options
from pfl.core.grid import GOAL, Array
from pfl.core.lake import Lake
from pfl.core.limits import MAX_ENVS
from pfl.core.luck import SlipSampler
from pfl.core.noise import fresh_seeds
from pfl.core.scene import Scene, Screen
from pfl.core.step import extend_trails, step
from pfl.core.view import STOOD, View
from pfl.core.world import World
from pfl.vector import _arguments
from pfl.vector._lake_infos import LakeInfos

_NEVER = 2**62
_NO_ENVS = np.zeros(0, np.intp)


class VectorLakeEnv(VectorEnv[Any, Any, Any]):
    """Behaves like `num_envs` single envs. Make one with `gym.make_vec` or `pfl.vectorize`.

    Attributes:
        final_success: Beside `info["final_obs"]`: whether each of those episodes ended on a goal.
    """

    final_success: Array

    def __init__(
        self,
        world: World,
        num_envs: int,
        autoreset_mode: AutoresetMode | str,
        render_mode: str | None = None,
    ) -> None:
        self._screens: dict[int, Screen] = {}  # first: `close` may run after a refused argument
        self.num_envs = count = checks.integer("num_envs", num_envs, 1, MAX_ENVS)
        self.autoreset_mode = _arguments.autoreset_mode(autoreset_mode)
        self.metadata = {**LakeEnv.metadata, "autoreset_mode": self.autoreset_mode}
        self.render_mode = render_mode
        self.single_action_space = gym.spaces.Discrete(4)
        self.single_observation_space = world.space()
        world.check_room(count, "num_envs", self.single_observation_space)
        self.action_space = batch_space(self.single_action_space, count)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.nrow, self.ncol = world.shape

        picked = world.settings["map_seed"] is None
        self._map_seeds = fresh_seeds(count) if picked else [world.map_seed] * count
        self._stack, self._states = world.stack, world.states
        self._prefetcher = Prefetcher(world, self._map_seeds)
        self._slips = SlipSampler()
        self._ready = False
        self._time_limit, self._clock = world.time_limit or _NEVER, 0
        self._deadline = np.zeros(count, np.int64)
        self._ended = _NO_ENVS  # the envs whose episode is over, until they are reset
        self._origin = np.zeros(count, np.intp)  # where each env's lake begins in the flat tables
        self._state = np.zeros(count, np.intp)
        self._lakes: dict[int, Lake] = {}
        self._lake_infos = LakeInfos(count)
        self._last_actions = np.full(count, -1) if self.render_mode else None
        # Each env's last action, in its own terms, and the reward for it.
        self._last_step = (np.zeros(count, np.int64), np.zeros(count))
        watched = self._stack.observes_hidden or (self._stack.hiders and self.render_mode)
        self._trail = np.zeros((count, world.tiles), np.uint8) if watched else None

    def reset(
        self, *, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        count, prefetcher, options = self.num_envs, self._prefetcher, dict(options or {})
        mask = _arguments.reset_mask(options.pop("reset_mask", np.ones(count, bool)), count)
        if not (self._ready or mask.all()):
            raise gym.error.ResetNeeded("reset every env once before using reset_mask")
        regenerate, numbers = read_options(prefetcher.world, options)
        if numbers is not None:
            chosen = _arguments.lake_numbers(numbers, count)
        else:
            chosen = prefetcher.numbers + 1 if regenerate else np.full(count, KEEP)
        seeds = _arguments.seeds(seed, count)
        given = {env: s for env, s in enumerate(seeds) if s is not None and mask[env]}

        self._ready = False  # until every lake has been generated
        if len(given) == count:  # seeding only some must not make the others replay their luck
            self._np_random_seed = given[0]
            entropy = given[0] if np.ndim(seed) == 0 else list(given.values())
            self._np_random = np.random.default_rng(entropy)
        if given:
            seeded = np.fromiter(given, np.intp)
            prefetcher.restart(seeded, list(given.values()))
            if self._trail is not None and self._stack.clears_trail(seeded=True):
                self._trail[seeded] = 0
        envs = np.flatnonzero(mask)
        self._change_lakes(envs, chosen[envs])
        self._origin = prefetcher.rows * self._states
        self._start(envs)
        self._ended = self._ended[~mask[self._ended]]
        self._ready = True
        return self._observe(), self._info(None if mask.all() else mask)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        actions = _arguments.actions(actions, self.num_envs)
        if not self._ready:
            raise gym.error.ResetNeeded("call reset() before step()")
        tables, before, mode = self._prefetcher.lakes.tables, self._state, self.autoreset_mode
        # These envs do not move: they are about to be reset, or stand on a terminal tile.
        idle = self._ended
        if mode is AutoresetMode.DISABLED:
            idle = idle[tables.terminal.take(self._origin[idle] + before[idle])]
        luck = partial(self._slips.directions, self.np_random)
        moved = step(tables, self._origin, before, actions, luck, idle)
        self._state, rewards, terminated = moved.state, moved.reward, moved.terminated
        self._clock += 1
        truncated = self._deadline <= self._clock
        if self._trail is not None:
            envs = np.delete(np.arange(self.num_envs), idle)
            extend_trails(self._trail, envs, tables, before[envs], moved, envs)
        if self._last_actions is not None:
            self._last_actions[:] = moved.action
        if self._stack.reads_last_step:
            self._last_step = actions.copy(), rewards.copy()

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
        return np.maximum(self._prefetcher.numbers, 0)

    @property
    def s(self) -> Array:
        """Each env's canonical state."""
        return self._state.astype(np.int64)

    @property
    def on_goal(self) -> Array:
        """Whether each env's agent stands on a goal."""
        return self._prefetcher.lakes.tables.tiles.take(self._origin + self._state) == GOAL

    def lake(self, env: int) -> Lake:
        """The current lake of one env."""
        env = checks.integer("env", env, 0, self.num_envs - 1)
        if not self._ready:
            raise gym.error.ResetNeeded("call reset() before reading or drawing a lake")
        if env not in self._lakes:
            self._lakes[env] = self._prefetcher.lakes.lake(self._prefetcher.rows[env])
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

    def _autoreset(self, envs: Array) -> None:
        if self._stack.chooser is not None:
            self._ready = False
            self._change_lakes(envs, None)
            self._origin[envs] = self._prefetcher.rows[envs] * self._states
            self._ready = True
        self._start(envs)

    def _change_lakes(self, envs: Array, chosen: Array | None) -> None:
        prefetcher = self._prefetcher
        changed = prefetcher.advance(envs, chosen)
        if self._trail is not None:
            self._trail[changed] = 0
        if self._lakes:
            for env in changed.tolist():
                self._lakes.pop(env, None)
        if self._stack.lake_informers:
            lakes = ((env, prefetcher.lakes.lake(prefetcher.rows[env])) for env in changed.tolist())
            self._lake_infos.update((env, self._stack.lake_info(lake)) for env, lake in lakes)

    def _start(self, envs: Array) -> None:
        lakes, rows = self._prefetcher.lakes, self._prefetcher.rows.take(envs)
        if lakes.starts.shape[1] == 1:
            states = lakes.starts.take(rows)
        else:
            ranks = self.np_random.random(len(envs)) * lakes.start_counts[rows]
            states = lakes.starts[rows, ranks.astype(np.intp)]
        self._state[envs] = states
        self._deadline[envs] = self._clock + self._time_limit
        if self._last_actions is not None:
            self._last_actions[envs] = -1
        if self._stack.reads_last_step:
            self._last_step[0][envs], self._last_step[1][envs] = -1, 0.0
        if self._trail is not None:
            if self._stack.clears_trail(seeded=False):
                self._trail[envs] = 0
            self._trail[envs, states] = STOOD

    def _view(self, envs: Any) -> View:
        trail = None if self._trail is None else self._trail[envs]
        return View(
            self._prefetcher.lakes.tables, self._prefetcher.rows[envs], self._state[envs], trail
        )

    def _observe(self, envs: Any = slice(None)) -> Array:
        if self.render_mode == "human":
            self.render()
        if self._stack.observes:
            view = self._view(envs)
            if self._stack.reads_last_step:
                view.last_action, view.last_reward = (last[envs] for last in self._last_step)
            return self._stack.observe(view)
        if (seen := self._prefetcher.lakes.tables.observation) is not None:
            return seen.take(self._origin[envs] + self._state[envs]).astype(np.int64)
        return self._state[envs].astype(np.int64)

    def _info(self, mask: Array | None) -> dict[str, Any]:
        """The infos of the envs in `mask`, or of all, each with Gymnasium's `_name` mask."""
        entries, info = list(self._lake_infos), {}
        for name, table in self._prefetcher.lakes.infos.items():
            values = table.reshape(-1, *table.shape[2:]).take(self._origin + self._state, axis=0)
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
        self.final_success = self.on_goal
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
        agent = int(self._state[env]), None if action < 0 else action
        return lake.scene((agent,), None if hidden is None else hidden[0])
