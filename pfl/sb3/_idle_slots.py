"""Keeps on-policy learners from training on the slots of agents that have finished."""

from collections.abc import Generator
from typing import Any

import numpy as np
from stable_baselines3.common.buffers import DictRolloutBuffer, RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback

from pfl.core.model.grid import Array


class SkipIdleSlots(BaseCallback):
    """For PPO or A2C on `make_shared_vec_env`: leaves out the samples whose action was ignored.

    What a parked agent is paid later is credited to its last real move. Where it can be paid, an
    idle slot's first sample of each rollout stays, since the previous rollout leant on its value.
    """

    @staticmethod
    def suits(model: Any) -> bool:
        return type(getattr(model, "rollout_buffer", None)) in _SKIPPING

    def _on_training_start(self) -> None:
        model: Any = self.model
        if not self.suits(model):
            name = type(model).__name__
            raise ValueError(f"SkipIdleSlots needs the rollout buffer of PPO or A2C, not {name}'s")
        if not isinstance(old := model.rollout_buffer, _KeptSamples):
            spaces = old.observation_space, old.action_space
            model.rollout_buffer = _SKIPPING[type(old)](
                old.buffer_size, *spaces, old.device, old.gae_lambda, old.gamma, old.n_envs
            )
        self._buffer = model.rollout_buffer
        self._paid_later = self.training_env.get_attr("rules")[0].pays_the_finished

    def _on_step(self) -> bool:
        finished = np.array([info["finished"] for info in self.locals["infos"]])
        self._buffer.idle.append(finished & ~self.locals["dones"])
        return True

    def _on_rollout_end(self) -> None:
        buffer, dones = self._buffer, self.locals["dones"]
        idle, idle_next = np.array(buffer.idle[:-1]), buffer.idle[-1]
        idle[0] &= buffer.episode_starts[0] == 0  # a new call of `learn` may have reset the envs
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
    """Its marks last for one rollout. Without the callback it gives every sample, as SB3's does."""

    kept: Array | None = None
    idle: list[Array] = []  # (step, slot), before each step and after the last

    def reset(self) -> None:
        super().reset()
        self.kept = None
        self.idle = [self.idle[-1] if len(self.idle) > 1 else np.zeros(self.n_envs, bool)]

    def get(self, batch_size: int | None = None) -> Generator[Any, None, None]:
        if self.kept is None:
            yield from super().get(batch_size)
            return
        next(super().get(1))  # which flattens the arrays
        batches = -(-len(self.kept) // batch_size) if batch_size else 1
        for batch in np.array_split(np.random.permutation(self.kept), batches):  # noqa: NPY002
            yield self._get_samples(batch)


class _KeptDictSamples(_KeptSamples, DictRolloutBuffer):
    pass


_SKIPPING: dict[type, type[_KeptSamples]] = {
    RolloutBuffer: _KeptSamples,
    DictRolloutBuffer: _KeptDictSamples,
    _KeptSamples: _KeptSamples,
    _KeptDictSamples: _KeptDictSamples,
}
