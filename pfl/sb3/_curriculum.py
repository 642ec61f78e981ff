"""A curriculum for SB3's algorithms."""

import time
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from pfl.core import checks
from pfl.core.stack.layer import arguments_of
from pfl.core.world import World
from pfl.core.wrapped import core_of
from pfl.oracle import RegretSampler


class RegretCallback(BaseCallback):
    """Gives the training envs the lakes that `sampler` chooses, and chooses again `every` steps.

    The envs need `regenerate_on_reset`. They may be pfl's or SB3's own, and keep their last list
    when training ends. Scoring happens before a rollout, never during one.

    Attributes:
        history: A row per update: `steps`, the means `new_success`, `new_regret` and
            `buffer_regret`, `buffer_lakes`, and the `cpu_seconds` spent on it. They are also logged
            under `curriculum/`.
    """

    def __init__(self, sampler: RegretSampler, every: int = 100_000) -> None:
        super().__init__()
        if not isinstance(sampler, RegretSampler):
            checks.refuse("sampler", sampler, "a pfl.oracle.RegretSampler")
        self.sampler, self.every = sampler, checks.integer("every", every, 1)
        self.history: list[dict[str, Any]] = []

    def _on_training_start(self) -> None:
        envs, world = self.training_env, core_of(self.sampler.env).world
        if differences := _differences(world, envs.get_attr("world", 0)[0]):
            raise ValueError(
                f"the sampler's env and the training envs differ in {', '.join(differences)}, "
                "so it would score another task than the one that is played"
            )
        normaliser = self.model.get_vec_normalize_env()
        if normaliser and normaliser.norm_obs:
            raise ValueError("the sampler cannot see through VecNormalize; give it norm_obs=False")
        self._due = self.model.num_timesteps

    def _on_rollout_start(self) -> None:
        if (steps := self.model.num_timesteps) < self._due:
            return
        began, sampler = time.process_time(), self.sampler
        self.training_env.env_method("set_maps", *sampler.update(self.model))
        self._due += ((steps - self._due) // self.every + 1) * self.every
        row = {
            "new_success": sampler.new_success,
            "new_regret": sampler.new_regret,
            "buffer_regret": float(sampler.regret.sum()) / max(len(sampler.regret), 1),
            "buffer_lakes": len(sampler.regret),
            "cpu_seconds": round(time.process_time() - began, 3),
        }
        self.history.append({"steps": steps, **row})
        for name, value in row.items():
            self.logger.record(f"curriculum/{name}", value)

    def _on_step(self) -> bool:
        return True


def _differences(ours: World, theirs: World) -> list[str]:
    if theirs.stack.chooser is None:
        raise ValueError("a curriculum needs training envs with regenerate_on_reset=True")
    one, other = _task(ours), _task(theirs)
    return sorted(name for name in one.keys() | other.keys() if one.get(name) != other.get(name))


def _task(world: World) -> dict[str, str]:
    """What decides a numbered lake's rules and observations."""
    layers = (layer for layer in world.layers if layer is not world.stack.chooser)
    parts = {layer.name: arguments_of(layer) for layer in layers}
    return {k: repr(v) for k, v in {**world.settings, **parts, "agents": world.agents}.items()}
