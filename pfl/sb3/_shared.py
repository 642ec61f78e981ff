"""Many shared lakes as one SB3 `VecEnv`, so that one policy plays every agent."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from pfl.core import checks
from pfl.core.limits import MAX_ENVS
from pfl.core.model.grid import Array
from pfl.core.model.observations import each, one_by_one
from pfl.multi_agent.vector import SharedLakes
from pfl.sb3._base import LakeVecEnv

_OF_THE_GAME = ("rules", "max_cycles", "metadata")


def make_shared_vec_env(n_lakes: int = 1, seed: int | None = None, **arguments: Any) -> VecEnv:
    """A parameter-sharing `VecEnv`: slot `lake * n_agents + agent` is one agent on one lake.

    It takes the arguments of `pfl.shared_lake_v0.parallel_env`. The slots of a lake are all done
    on the step that its episode ends. Until then an early finisher's slot idles: its action is
    ignored, `info["finished"]` is true, and it earns what the reward mode gives it. Only agents
    that were still playing when time ran out get `TimeLimit.truncated`. The callback
    `SkipIdleSlots` keeps PPO and A2C from learning from idle slots.
    """
    arguments["finished"] = arguments.get("finished") or "park"  # so that idle slots still watch
    lakes = SharedLakes(checks.integer("n_lakes", n_lakes, 1, MAX_ENVS), **arguments)
    return _SharedVecEnv(lakes, lakes.num_envs * lakes.n_agents, seed)


class _SharedVecEnv(LakeVecEnv):
    @property
    def _agents(self) -> int:
        return self._envs.n_agents

    def reset(self) -> Array:
        options = self._merged_options(self._options[:: self._agents])
        observations, info = self._envs.reset(seed=self._seeds[:: self._agents], options=options)
        self.reset_infos = self._per_slot(info, np.zeros(self.num_envs, bool))
        self._restart()
        return _by_slot(observations)

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        if np.shape(self._actions) != (self.num_envs,):
            checks.refuse("actions", self._actions, f"{self.num_envs} integers, one per slot")
        actions = np.reshape(self._actions, (-1, self._agents))
        observations, rewards, terminated, truncated, info = self._envs.step(actions)
        self._returns += rewards.ravel()
        self._steps += 1
        dones, cut_short = info["_final_obs"].ravel(), (truncated & ~terminated).ravel()
        infos = self._per_slot(info, ~info["playing"].ravel())
        final = {k[len("final_") :]: _by_slot(v) for k, v in info.items() if k.startswith("final_")}
        seen, won, lake = final.pop("obs"), final.pop("success"), final.pop("map_index")
        seen = one_by_one(seen) if dones.any() else seen
        for slot in dones.nonzero()[0].tolist():
            self.reset_infos[slot], cut = infos[slot], cut_short.item(slot)
            infos[slot] = {name: values[slot] for name, values in final.items()}
            infos[slot] |= self._end_episode(slot, seen[slot], cut, won.item(slot), lake.item(slot))
            infos[slot]["finished"] = not cut
        return _by_slot(observations), rewards.ravel().astype(np.float32), dones, infos

    def _call(self, name: str, *args: Any, **kwargs: Any) -> list[Any]:
        attribute = args[0] if name == "get_wrapper_attr" else name
        if attribute in _OF_THE_GAME:
            return [getattr(self._envs, attribute)] * self.num_envs
        values = self._envs.call(name, *args, **kwargs)
        if attribute in ("s", "tile", "mode") or name == "action_masks":
            return [own for of_lake in values for own in of_lake]
        return [value for value in values for _ in range(self._agents)]

    def _per_slot(self, info: dict[str, Any], finished: Array) -> list[dict[str, Any]]:
        infos: list[dict[str, Any]] = [
            {"finished": idle, "TimeLimit.truncated": False} for idle in finished.tolist()
        ]
        for name, values in info.items():
            if name != "playing" and not name.startswith(("final_", "_final_")):
                for single, value in zip(infos, _by_slot(values), strict=True):
                    single[name] = value
        return infos


def _by_slot(values: Any) -> Any:
    return each(lambda array: array.reshape(-1, *array.shape[2:]), values)
