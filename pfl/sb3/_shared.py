"""Many shared lakes as one SB3 `VecEnv`, so that one policy plays every agent."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from pfl.core import checks
from pfl.core.grid import Array
from pfl.core.limits import MAX_ENVS
from pfl.multi_agent.parallel import SharedLake
from pfl.sb3._base import LakeVecEnv


def make_shared_vec_env(n_lakes: int = 1, seed: int | None = None, **arguments: Any) -> VecEnv:
    """A parameter-sharing `VecEnv`: slot `lake * n_agents + agent` is one agent on one lake.

    It takes the arguments of `pfl.shared_lake_v0.parallel_env`. The slots of a lake are all done
    on the step that its episode ends. Until then an early finisher's slot idles: its action is
    ignored, `info["finished"]` is true, and it earns what the reward mode gives it. Only agents
    that were still playing when time ran out get `TimeLimit.truncated`.
    """
    first = SharedLake(**arguments)
    slots = checks.integer("n_lakes", n_lakes, 1, MAX_ENVS) * len(first.possible_agents)
    first.world.check_room(slots, "n_lakes x n_agents", first.observation_space("agent_0"))
    lakes = [first, *(SharedLake(**arguments) for _ in range(n_lakes - 1))]
    if first.world.settings["map_seed"] is None:
        for lake in lakes:  # with a stack too, each picks its own
            lake.forget_map_seed()
    envs = _SharedVecEnv(lakes)
    if seed is not None:
        envs.seed(seed)
        envs.action_space.seed(int(seed))
    return envs


class _SharedVecEnv(LakeVecEnv):
    def __init__(self, lakes: list[SharedLake]) -> None:
        self._lakes, agents = lakes, lakes[0].possible_agents
        self._slots = [
            {agent: number * len(agents) + rank for rank, agent in enumerate(agents)}
            for number in range(len(lakes))
        ]
        space = lakes[0].observation_space(agents[0])
        super().__init__(len(lakes) * len(agents), space)
        self._seen = np.zeros((self.num_envs, *(space.shape or ())), space.dtype)

    def reset(self) -> Array:
        for lake, slots in zip(self._lakes, self._slots, strict=True):
            first = slots["agent_0"]
            self._reset_lake(lake, slots, self._seeds[first], self._options[first])
        self._restart()
        return self._seen.copy()

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        actions = np.asarray(self._actions).tolist()
        if np.shape(self._actions) != (self.num_envs,):
            checks.refuse("actions", actions, f"{self.num_envs} integers, one per slot")
        actions = [checks.action(action) for action in actions]  # before any lake moves
        rewards, dones = np.zeros(self.num_envs, np.float32), np.zeros(self.num_envs, bool)
        infos: list[dict[str, Any]] = []
        self._lengths += 1
        for lake, slots in zip(self._lakes, self._slots, strict=True):
            seen, paid, _, _, told = lake.step({a: actions[slots[a]] for a in lake.agents})
            for agent, slot in slots.items():
                finished = agent in lake.finished
                if agent in seen:
                    self._seen[slot], rewards[slot] = seen[agent], paid[agent]
                    self._returns[slot] += paid[agent]
                infos.append(
                    {**told.get(agent, {}), "finished": finished, "TimeLimit.truncated": False}
                )
            if not lake.agents:
                for agent, slot in slots.items():
                    won, cut_short = agent in lake.winners, not infos[slot]["finished"]
                    infos[slot] |= self._end_episode(slot, self._seen[slot].copy(), cut_short, won)
                    dones[slot] = True
                self._reset_lake(lake, slots, None, None)
        return self._seen.copy(), rewards, dones, infos

    def get_images(self) -> list[Any]:
        return [lake.render() for lake in self._lakes]

    def close(self) -> None:
        for lake in self._lakes:
            lake.close()

    def _attribute(self, name: str) -> Any:
        return [getattr(lake, name) for lake in self._lakes for _ in lake.possible_agents]

    def _reset_lake(self, lake: SharedLake, slots: dict[str, int], seed: Any, options: Any) -> None:
        seen, told = lake.reset(seed, options)
        for agent, slot in slots.items():
            self._seen[slot], self.reset_infos[slot] = seen[agent], told[agent]
