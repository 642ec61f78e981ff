"""Keeps on-policy learners from training on the slots of agents that have finished."""

from collections.abc import Generator
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback

from pfl.core.model.grid import Array


class SkipIdleSlots(BaseCallback):
    """For PPO or A2C on `make_shared_vec_env`: leaves out the samples whose action was ignored.

    What a parked agent is paid later is credited to its last real move. Where it can be paid, an
    idle slot's first sample of each rollout stays, since the previous rollout leant on its value.
    """

    def _on_training_start(self) -> None:
        model: Any = self.model
        old: Any = getattr(model, "rollout_buffer", None)
        if type(old) not in (RolloutBuffer, _KeptSamples):
            name = type(model).__name__
            raise ValueError(f"SkipIdleSlots needs the rollout buffer of PPO or A2C, not {name}'s")
        spaces = old.observation_space, old.action_space
        self._buffer = model.rollout_buffer = _KeptSamples(
            old.buffer_size, *spaces, old.device, old.gae_lambda, old.gamma, old.n_envs
        )
        self._paid_later = self.training_env.get_attr("rules")[0].pays_the_finished
        self._idle = [np.zeros(old.n_envs, bool)]  # (step, slot), before each step

    def _on_step(self) -> bool:
        finished = np.array([info["finished"] for info in self.locals["infos"]])
        self._idle.append(finished & ~self.locals["dones"])
        return True

    def _on_rollout_end(self) -> None:
        buffer, dones = self._buffer, self.locals["dones"]
        idle, idle_next = np.array(self._idle[:-1]), self._idle[-1]
        self._idle = [idle_next]
        last_values = self.locals["values"].clone().flatten()
        if self._paid_later:
            idle[0] = False
        else:
            last_values[np.flatnonzero(idle_next).tolist()] = 0
        # The critic never learns idle states, so their values are replaced by what was then paid.
        ahead = last_values.cpu().numpy() * ~dones
        for step in reversed(range(len(idle))):
            paid = buffer.rewards[step] + buffer.gamma * ahead
            buffer.values[step] = np.where(idle[step], paid, buffer.values[step])
            ahead = buffer.values[step] * (1 - buffer.episode_starts[step])
        buffer.compute_returns_and_advantage(last_values, dones)
        buffer.kept = np.flatnonzero(~idle.T)  # SB3 flattens slot by slot


class _KeptSamples(RolloutBuffer):
    kept: Array

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        next(super().get(1))  # which flattens the arrays
        batches = -(-len(self.kept) // batch_size) if batch_size else 1
        for batch in np.array_split(np.random.permutation(self.kept), batches):  # noqa: NPY002
            yield self._get_samples(batch)
