"""SB3's training loop, with a learning curve and checkpoints."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from pfl._io.atomic import replacing

_CURVE_POINTS, _CHECKPOINTS = 100, 10
_MAX_BUFFER_VALUES = 2**27


def new_model(kind: Any, envs: Any, hyperparameters: dict[str, Any], seed: int) -> Any:
    """An untrained model. Its `pfl_curve` holds the learning curve, and is saved with it."""
    try:
        model = kind("MlpPolicy", envs, seed=seed, device="cpu", **_fitted(hyperparameters, envs))
    except (TypeError, AssertionError) as error:
        raise ValueError(f"{kind.__name__} refuses {hyperparameters}: {error}") from error
    model.pfl_curve = []
    return model


def learn(model: Any, steps: int, checkpoint: Path, report: Callable[[int, str], None]) -> Any:
    """Trains to `steps`, from `checkpoint` if it exists, and returns the trained model."""
    if checkpoint.exists():
        model = type(model).load(checkpoint, model.env, device="cpu")
        model.set_random_seed(model.seed + model.num_timesteps)  # or it would replay its lakes
        if hasattr(model, "learning_starts"):  # the replay buffer is not saved
            model.learning_starts = model.num_timesteps + 1
    recorder = _Recorder(steps, checkpoint, report)
    model.learn(steps - model.num_timesteps, recorder, reset_num_timesteps=False)
    recorder.record()
    return model


@contextmanager
def one_thread() -> Iterator[None]:
    """These networks gain nothing from more, and results should not depend on the core count."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def save_model(model: Any, path: Path) -> None:
    content = io.BytesIO()  # SB3 would leave its own file open if a write failed
    model.save(content)
    with replacing(path) as partial:
        partial.write_bytes(content.getbuffer())


def _fitted(hyperparameters: dict[str, Any], envs: Any) -> dict[str, Any]:
    """Shrinks a replay buffer that large observations would make too big."""
    if "buffer_size" not in hyperparameters:
        return hyperparameters
    most = max(envs.num_envs, _MAX_BUFFER_VALUES // int(np.prod(envs.observation_space.shape)))
    return {**hyperparameters, "buffer_size": min(hyperparameters["buffer_size"], most)}


class _Recorder(BaseCallback):
    def __init__(self, steps: int, checkpoint: Path, report: Callable[[int, str], None]) -> None:
        super().__init__()
        self._steps, self._checkpoint, self._report = steps, checkpoint, report
        self._episodes: list[tuple[float, bool]] = []

    def _on_training_start(self) -> None:
        self._recorded_at = self._saved_at = self.model.num_timesteps

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        for slot in self.locals["dones"].nonzero()[0]:
            self._episodes.append((infos[slot]["episode"]["r"], infos[slot]["is_success"]))
        if self.num_timesteps - self._recorded_at >= self._steps / _CURVE_POINTS:
            self.record()
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps - self._saved_at >= self._steps / _CHECKPOINTS:
            save_model(self.model, self._checkpoint)
            self._saved_at = self.model.num_timesteps

    def record(self) -> None:
        model: Any = self.model
        if self._episodes:
            returns, success = np.mean(self._episodes, axis=0).tolist()
            point = {"episodes": len(self._episodes), "return": returns, "success": success}
            model.pfl_curve.append({"steps": model.num_timesteps, **point})
            self._report(model.num_timesteps, f"success {success:.0%}")
            self._episodes, self._recorded_at = [], model.num_timesteps
