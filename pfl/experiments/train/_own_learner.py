"""Runs a user's learner, and watches its envs to draw its learning curve."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pfl._io.atomic import write_bytes
from pfl.experiments.train._curve import Curve
from pfl.experiments.train._run import Run
from pfl.experiments.train._seeds import stream

POLICY_FILE = "policy.pkl"


def learn(run: Run, report: Callable[[int, str], None]) -> tuple[Any, list[dict[str, Any]], int]:
    """The policy, its curve, and the steps that it was seen to take."""
    training, maker = run.training, _EnvMaker(run, Curve(run.training.steps, report, []))
    assert training.learner is not None
    try:
        policy = training.learner(maker, run.seed, training.steps, **training.hyperparameters)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        own = [frame for frame in frames if frame.filename == frames[0].filename]
        place = f" ({own[-1].filename}, line {own[-1].lineno})" if own else ""
        raise RuntimeError(
            f"the learner {training.label} raised {type(error).__name__}: {error}{place}"
        ) from error
    if policy is None:
        raise ValueError(f"the learner {training.label} returned None, and must return a policy")
    maker.curve.flush(maker.steps)
    return policy, maker.curve.points, maker.steps


def save_policy(policy: Any, folder: Path) -> None:
    """For scoring it again later. A policy that cannot be pickled is not kept."""
    import cloudpickle

    try:
        content = cloudpickle.dumps(policy)
    except Exception:
        return
    write_bytes(folder / POLICY_FILE, content)


@contextmanager
def blamed_for_its_policy(run: Run) -> Iterator[None]:
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise ValueError(
            f"the policy from the learner {run.training.label} cannot be scored: "
            f"{type(error).__name__}: {error}"
        ) from error


class _EnvMaker:
    """A learner's `make_env`. Each env comes seeded, so a learner that never seeds repeats too."""

    def __init__(self, run: Run, curve: Curve) -> None:
        self._run, self._made, self.curve, self.steps = run, 0, curve, 0

    def __call__(self) -> Any:
        env, seed = self._run.env("train"), stream(self._run.seed, "episodes", self._made)
        self._made += 1
        env.reset(seed=seed)
        if self._run.shared:
            for rank, agent in enumerate(env.possible_agents):
                env.action_space(agent).seed(stream(seed, "actions", rank))
        else:
            env.action_space.seed(stream(seed, "actions"))
            # Not a wrapper, which `vectorize` and the oracle would refuse as unknown.
            watcher = _Watcher(env, self)
            env.step, env.reset = watcher.step, watcher.reset
        return env


class _Watcher:
    def __init__(self, env: Any, maker: _EnvMaker) -> None:
        self._env, self._step, self._reset = env, env.step, env.reset
        self._maker, self._return = maker, 0.0

    def reset(self, **arguments: Any) -> Any:
        self._return = 0.0
        return self._reset(**arguments)

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, _ = result = self._step(action)
        self._return += reward
        self._maker.steps += 1
        if terminated or truncated:
            won = np.mean(getattr(self._env, "wins", self._env.unwrapped.won))  # of a trial
            self._maker.curve.add(self._return, won)
            self._maker.curve.reach(self._maker.steps)
        return result
