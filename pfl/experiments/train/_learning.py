"""SB3's training loop, with a learning curve and checkpoints."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from stable_baselines3.common.callbacks import BaseCallback

from pfl import sb3
from pfl._io.atomic import write_bytes
from pfl.core import checks
from pfl.core.limits import MAX_ROLLOUT_VALUES
from pfl.core.model.observations import values_in
from pfl.experiments._described import described
from pfl.experiments.train._algorithms import ALGORITHMS, policy_for
from pfl.experiments.train._curriculum import callback_for
from pfl.experiments.train._curve import Curve
from pfl.experiments.train._run import Run
from pfl.experiments.train._seeds import stream
from pfl.experiments.train._test_curve import ScoreAlongTheWay
from pfl.experiments.train._training import sb3_arguments
from pfl.wrappers import WindowObservation

_CHECKPOINTS = 10
_MAX_BUFFER_VALUES = 2**27


def untrained_model(run: Run) -> Any:
    """Its `pfl_curve` and `pfl_test_curve` hold the learning curves, and are saved with it."""
    training, envs = run.training, _training_envs(run)
    assert training.algorithm is not None
    kind = ALGORITHMS[training.algorithm].load()
    arguments = _fitted(sb3_arguments(training, envs.num_envs), envs)
    usual_policy = policy_for(training.algorithm, envs.observation_space, run.recipe.is_picture)
    arguments.setdefault("policy", usual_policy)
    # A user's own policy class reads the window in its own way.
    if run.recipe.given_to(WindowObservation) and isinstance(arguments["policy"], str):
        arguments["policy_kwargs"].setdefault("features_extractor_class", sb3.WindowExtractor)
    seed = stream(run.seed, "network", bits=32)
    try:
        with one_thread():
            model = kind(env=envs, seed=seed, device="cpu", **arguments)
    except (TypeError, AssertionError) as error:
        given = described(training.hyperparameters)
        raise ValueError(f"{kind.__name__} refuses {given}: {error}") from error
    model.pfl_curve, model.pfl_test_curve = [], []
    return model


def learn(run: Run, checkpoint: Path, name: str, report: Callable[[int, str], None]) -> Any:
    """Trains for the run's steps, from `checkpoint` if it exists, and returns the model.

    `name` is the run's in TensorBoard.
    """
    model, steps = untrained_model(run), run.training.steps
    if checkpoint.exists():
        model = type(model).load(checkpoint, model.env, device="cpu")
        model.pfl_test_curve = getattr(model, "pfl_test_curve", [])
        model.set_random_seed(stream(run.seed, "network", model.num_timesteps, bits=32))
        if hasattr(model, "learning_starts"):  # the replay buffer is not saved
            model.learning_starts = model.num_timesteps + 1
    model.env.seed(stream(run.seed, "episodes", model.num_timesteps))
    recorder = _Recorder(Curve(steps, report, model.pfl_curve), steps, checkpoint)
    callbacks: list[BaseCallback] = [ScoreAlongTheWay(run), recorder]
    if run.shared and sb3.SkipIdleSlots.suits(model):
        callbacks.append(sb3.SkipIdleSlots())
    if run.curriculum:
        callbacks.append(callback_for(run.curriculum, run.env("train"), model))
    model.learn(steps - model.num_timesteps, callbacks, tb_log_name=name, reset_num_timesteps=False)
    recorder.curve.flush(model.num_timesteps)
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
    write_bytes(path, content.getbuffer())


def _training_envs(run: Run) -> Any:
    stack, count = run.stack("train"), run.training.n_envs
    assert count is not None
    if run.shared:
        return sb3.make_shared_vec_env(count, stack=stack, **run.game)
    return sb3.make_vec_env(count, stack=stack)


def _fitted(arguments: dict[str, Any], envs: Any) -> dict[str, Any]:
    """Shrinks a replay buffer that large observations would make too big. A rollout is refused."""
    values = values_in(envs.observation_space)
    if "buffer_size" in arguments:
        most = max(envs.num_envs, _MAX_BUFFER_VALUES // values)
        return {**arguments, "buffer_size": min(arguments["buffer_size"], most)}
    if (size := arguments["n_steps"] * envs.num_envs * values) > MAX_ROLLOUT_VALUES:
        name = "n_steps x n_envs x values per observation"
        checks.refuse(name, size, f"at most {MAX_ROLLOUT_VALUES:,}")
    return arguments


class _Recorder(BaseCallback):
    def __init__(self, curve: Curve, steps: int, checkpoint: Path) -> None:
        super().__init__()
        self.curve, self._steps, self._checkpoint = curve, steps, checkpoint

    def _on_training_start(self) -> None:
        self._saved_at = self.model.num_timesteps

    def _on_step(self) -> bool:
        infos = self.locals["infos"]
        for slot in self.locals["dones"].nonzero()[0]:
            self.curve.add(infos[slot]["episode"]["r"], infos[slot]["is_success"])
        self.curve.reach(self.num_timesteps)
        return True

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps - self._saved_at >= self._steps / _CHECKPOINTS:
            save_model(self.model, self._checkpoint)
            self._saved_at = self.model.num_timesteps
