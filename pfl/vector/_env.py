"""The vector env: the core's tables, read for all envs at once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from pfl.core import checks
from pfl.core.attributes import spec_after, spec_with_seed
from pfl.core.env import LakeEnv
from pfl.core.limits import MAX_ENVS
from pfl.core.model.grid import Array
from pfl.core.model.observations import one_by_one
from pfl.core.play.state import endings
from pfl.core.world import World
from pfl.vector import batch_checks
from pfl.vector.envs import EnvBatch
from pfl.vector.episodes import Episodes

_NO_ENVS = np.zeros(0, np.intp)
_NEXT_STEP, _SAME_STEP = AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP
_OF_MAKE_VEC = ("num_envs", "vectorization_mode", "autoreset_mode", "max_episode_steps")


class VectorLakeEnv(EnvBatch, VectorEnv[Any, Any, Any]):
    """Behaves like `num_envs` single envs. Make one with `gym.make_vec` or `pfl.vectorize`.

    Attributes:
        final_success: Beside `info["final_obs"]`: whether each of those episodes was a success,
            or for a trial the share of its episodes that were.
        final_map_index: Likewise the lake of each.
    """

    final_success: Array
    final_map_index: Array

    def __init__(
        self,
        world: World,
        num_envs: int,
        autoreset_mode: AutoresetMode | str,
        render_mode: str | None = None,
        single_spec: EnvSpec | None = None,
    ) -> None:
        self.closed = True  # `close` may run after a refused argument
        self.num_envs = count = checks.integer("num_envs", num_envs, 1, MAX_ENVS)
        self.autoreset_mode = batch_checks.autoreset_mode(autoreset_mode)
        self.metadata = {**LakeEnv.metadata, "autoreset_mode": self.autoreset_mode}
        self.single_action_space = gym.spaces.Discrete(4)
        self.single_observation_space = world.space()
        world.check_room(count, "num_envs", self.single_observation_space)
        self.action_space = batch_space(self.single_action_space, count)
        self.observation_space = batch_space(self.single_observation_space, count)
        self.nrow, self.ncol = world.shape
        self._episodes = Episodes(world, count, render_mode)
        self._trial_episodes, self._trial_wins = world.trial_episodes, np.zeros(count)
        if self.autoreset_mode is AutoresetMode.SAME_STEP:
            self._episodes.now = self._episodes.now._replace(won=np.zeros(count, bool))
        self._ended = _NO_ENVS  # the envs whose episode is over, until they are reset
        self._single_spec, self.closed = single_spec, False

    def reset(
        self, *, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        count, episodes, options = self.num_envs, self._episodes, dict(options or {})
        mask = batch_checks.reset_mask(options.pop("reset_mask", np.ones(count, bool)), count)
        if not (episodes.ready or mask.all()):
            raise gym.error.ResetNeeded("reset every env once before using reset_mask")
        episodes.reset(seed, options, mask)
        self._ended = self._ended[~mask[self._ended]]
        self._trial_wins[mask] = 0
        episodes.pictures.note(episodes.scene, mask)
        return episodes.observe(), self._info(None if mask.all() else mask)

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        episodes, mode = self._episodes, self.autoreset_mode
        actions = batch_checks.actions(actions, (self.num_envs,))
        episodes.check_ready("step()")
        resetting = self._ended if mode is _NEXT_STEP else _NO_ENVS
        if resetting.size:
            episodes.now.over[resetting] = True  # those that ran out of time must not move either
        rewards = episodes.move(actions)
        if self._trial_episodes and (won := episodes.now.won) is not None:
            self._trial_wins += won & episodes.now.over

        if resetting.size:
            episodes.autoreset(resetting)
        terminated, truncated = endings(episodes.lakes.world, episodes.now)
        ended = terminated | truncated
        self._ended = ended.nonzero()[0]
        final = {}
        if mode is _SAME_STEP and self._ended.size:
            final = self._final_entries(ended)
            episodes.autoreset(self._ended)
            self._ended = _NO_ENVS
        if episodes.pictures.mode:
            episodes.pictures.note(episodes.scene)
        return episodes.observe(), rewards, terminated, truncated, final | self._info(None)

    def close_extras(self, **kwargs: Any) -> None:
        self._episodes.pictures.close()

    @property
    def np_random(self) -> np.random.Generator:
        """Its state can be saved and restored: once it is read, nothing is drawn ahead."""
        self._episodes.slips.draws_ahead = False
        return self._episodes.generator

    @np_random.setter
    def np_random(self, generator: np.random.Generator) -> None:
        episodes = self._episodes
        episodes.generator, episodes.seed, episodes.slips.draws_ahead = generator, -1, False

    @property
    def np_random_seed(self) -> int:
        episodes = self._episodes
        if episodes.seed is None:
            episodes.generator, episodes.seed = gym.utils.seeding.np_random()
        return episodes.seed

    def change(self, settings: Mapping[str, Any]) -> None:
        before = self._episodes.lakes.world
        super().change(settings)
        after = self._episodes.lakes.world
        self.spec, self._single_spec = (
            spec_after(spec, before, after) for spec in (self.spec, self._single_spec)
        )

    def _attribute(self, name: str) -> Sequence[Any]:
        if name == "spec":
            return [spec_with_seed(self._spec_of_one(), seed) for seed in self.map_seed]
        if name == "metadata":
            return [self.metadata] * self.num_envs
        if name in ("action_space", "observation_space"):
            return [getattr(self, f"single_{name}")] * self.num_envs
        return super()._attribute(name)

    def _spec_of_one(self) -> EnvSpec | None:
        if self.spec is None:
            return self._single_spec
        kwargs = {k: v for k, v in self.spec.kwargs.items() if k not in _OF_MAKE_VEC}
        limit = self._episodes.lakes.world.time_limit
        return replace(self.spec, kwargs=kwargs, max_episode_steps=limit)

    def _info(self, mask: Array | None) -> dict[str, Any]:
        """The infos of the envs in `mask`, or of all, each with Gymnasium's `_name` mask."""
        now = self._episodes.now
        info, entries = {}, self._episodes.infos()
        if self._trial_episodes:
            for name, values in (("episode_over", now.over), ("episode_in_trial", now.in_trial)):
                entries.append((name, values.copy(), np.ones(self.num_envs, bool)))
        for name, values, present in entries:
            if mask is not None:
                values[~mask] = None if values.dtype == object else 0
                present &= mask
            info[name], info[f"_{name}"] = values, present
        return info

    def _final_entries(self, ended: Array) -> dict[str, Any]:
        observations = self._episodes.observe(self._ended)
        final = np.empty(self.num_envs, object)  # full of None
        if isinstance(observations, dict) or observations.ndim > 1:
            observations = np.fromiter(one_by_one(observations), object, len(self._ended))
        final[self._ended] = observations
        info = self._info(ended)
        self.final_success, self.final_map_index = self._episodes.now.won, self.map_index
        if self._trial_episodes:
            self.final_success = self._trial_wins / self._trial_episodes
            self._trial_wins[ended] = 0
        return {
            "final_obs": final,
            "_final_obs": ended,
            "final_info": info,
            "_final_info": ended.copy(),
        }
