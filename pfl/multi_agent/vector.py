"""Many shared lakes, stepped together in array operations."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector.utils import batch_space

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.limits import MAX_ENVS
from pfl.core.model.grid import Array
from pfl.core.model.observations import each
from pfl.core.play.state import endings
from pfl.core.world import World
from pfl.game.rules import Payoff, Rules
from pfl.multi_agent.arguments import shared_world
from pfl.multi_agent.episodes import SharedEpisodes
from pfl.vector import batch_checks
from pfl.vector.envs import EnvBatch


class SharedLakes(EnvBatch):
    """`num_envs` games of `parallel_env`, with its arguments. Every array is (env, agent, ...).

    A finished agent keeps its slot, and its action is ignored. Unless it is parked, the slot goes
    on holding what it saw last. Each agent is `terminated` or `truncated` once per episode, on the
    step that `parallel_env` would say so. When a lake's last agent ends, that lake resets in the
    same step.

    `info["playing"]` marks the agents whose next action counts. After a step, `info["_final_obs"]`
    marks the lakes that were reset, and `final_obs`, `final_success`, `final_map_index` and a
    `final_` copy of each layer's entry hold what they had at the end.

    >>> envs = SharedLakes(3, n_agents=2, fixed_map=["SGS"])
    >>> _ = envs.reset(seed=0)
    >>> envs.step(np.where(envs.s == 0, pfl.RIGHT, pfl.UP))[4]["playing"].sum(axis=1).tolist()
    [1, 1, 1]
    """

    _episodes: SharedEpisodes
    metadata = {**LakeEnv.metadata, "name": "shared_lake_v0"}

    def __init__(
        self,
        num_envs: int,
        n_agents: int = 2,
        max_cycles: int = 200,
        *,
        stack: gym.Env[Any, Any] | None = None,
        collisions: str = "block",
        goals: str = "shared",
        rewards: str | Payoff = "individual",
        finished: str | None = None,
        share_fog: bool = False,
        observe_agent: bool = False,
        render_mode: str | None = None,
        **settings: Any,
    ) -> None:
        self.num_envs = count = checks.integer("num_envs", num_envs, 1, MAX_ENVS)
        self.rules = rules = Rules.of(n_agents, collisions, goals, rewards, finished, share_fog)
        world, render_mode = shared_world(
            rules, max_cycles, stack, observe_agent, render_mode, settings
        )
        self.n_agents, self.max_cycles = rules.agents, world.time_limit
        self.single_observation_space = world.space()
        self.single_action_space = gym.spaces.Discrete(4)
        world.check_room(count * rules.agents, "num_envs x n_agents", self.single_observation_space)
        self._episodes = SharedEpisodes(world, count, render_mode, rules)
        self._seed_is_open = world.settings["map_seed"] is None
        self.action_space, self.observation_space = (
            batch_space(batch_space(space, rules.agents), count)
            for space in (self.single_action_space, self.single_observation_space)
        )

    def reset(
        self, *, seed: Any = None, options: Mapping[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Env i gets the lakes of `parallel_env` with the seed `seed + i`, or `seed[i]`."""
        episodes, lakes = self._episodes, self._episodes.lakes
        if self._seed_is_open:
            pairs = zip(batch_checks.seeds(seed, self.num_envs), lakes.map_seeds, strict=True)
            lakes.use(lakes.world, [picked if given is None else given for given, picked in pairs])
        self._seed_is_open = False
        episodes.reset(seed, options or {}, np.ones(self.num_envs, bool))
        self._seen = each(np.ascontiguousarray, episodes.observe())
        episodes.pictures.note(episodes.scene)
        return each(np.copy, self._seen), self._info()

    def step(self, actions: Any) -> tuple[Any, Array, Array, Array, dict[str, Any]]:
        episodes = self._episodes
        actions = batch_checks.actions(actions, episodes.now.state.shape)
        episodes.check_ready("step()")
        movers = ~episodes.now.over
        rewards = episodes.move(actions)
        over, out_of_time = endings(self.world, episodes.now)
        ended = np.ones(self.num_envs, bool)  # as `over.all(axis=1)`, which is far slower
        ended[(~over).ravel().nonzero()[0] // self.n_agents] = False
        ended |= out_of_time
        truncated = movers & out_of_time[:, None]
        terminated = over & (ended[:, None] if self.rules.parking else movers)
        final = {f"final_{name}": values for name, values in self._layer_infos().items()}
        final["final_success"] = episodes.now.won & ended[:, None]
        final["final_map_index"] = self._per_agent(episodes.lakes.map_index)
        final["_final_obs"] = self._per_agent(ended)
        if self.rules.parking:
            each(np.copyto, self._seen, episodes.observe())
        else:
            slots = movers.ravel().nonzero()[0]
            each(partial(_put_slots, slots), self._seen, episodes.observe_slots(slots))
        final["final_obs"] = each(np.copy, self._seen)
        if len(envs := ended.nonzero()[0]):
            episodes.autoreset(envs)
            each(lambda kept, new: kept.__setitem__(envs, new), self._seen, episodes.observe(envs))
        episodes.pictures.note(episodes.scene)
        return each(np.copy, self._seen), rewards, terminated, truncated, final | self._info()

    def close(self) -> None:
        self._episodes.pictures.close()

    @property
    def world(self) -> World:
        return self._episodes.lakes.world

    @property
    def map_seed(self) -> tuple[int, ...]:
        self._seed_is_open = False  # they have been read, so they must stay
        return super().map_seed

    def change(self, settings: Mapping[str, Any]) -> None:
        super().change(settings)
        self._seed_is_open &= "map_seed" not in settings and self.world.settings["map_seed"] is None

    def set_attr(self, name: str, values: Any) -> None:
        if name == "s":
            raise AttributeError("cannot assign s on a shared lake: only steps move agents")
        super().set_attr(name, values)

    def _attribute(self, name: str) -> Sequence[Any]:
        self._seed_is_open &= name not in ("map_seed", "world")
        return super()._attribute(name)

    def _info(self) -> dict[str, Any]:
        return {"playing": ~self._episodes.now.over, **self._layer_infos()}

    def _layer_infos(self) -> dict[str, Array]:
        infos = self._episodes.infos()
        return {name: v if v.ndim > 1 else self._per_agent(v) for name, v, _ in infos}

    def _per_agent(self, values: Array) -> Array:
        return values[:, None].repeat(self.n_agents, axis=1)


def _put_slots(slots: Array, kept: Array, new: Array) -> None:
    kept.reshape(-1, *kept.shape[2:])[slots] = new
