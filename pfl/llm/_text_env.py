"""`pfl/TextLake-v1`: the text lake in one call, for harnesses that take an env's id."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from pfl.llm.tasks._task import Task
from pfl.llm.text._lake import TEXT_OPTIONS, TextLake
from pfl.preset import ProceduralFrozenLakeEnv


class TextLakeEnv(TextLake):
    """A `TextLake` over a task, or over the preset.

    >>> env = gym.make("pfl/TextLake-v1", task={"board": "SF/HG", "max_steps": 4}, status=False)
    >>> print(env.reset()[0])
    P  _
    O  G

    Args:
        task: A `Task`, or its row. A first `reset` without a seed takes the task's.
        options: `TextLake`'s options and, without a task, the preset's arguments. Fog is off
            unless they turn it on.
    """

    metadata = ProceduralFrozenLakeEnv.metadata

    def __init__(self, task: Task | Mapping[str, Any] | None = None, **options: Any) -> None:
        text = {name: options.pop(name) for name in TEXT_OPTIONS if name in options}
        self._first_seed = None
        lake: gym.Env[Any, Any]
        if task is None:
            lake = ProceduralFrozenLakeEnv(**{"fog_of_war": False, **options})
        else:
            task = task if isinstance(task, Task) else Task.from_row(task)
            lake, self._first_seed = task.make_env(), task.seed
            lake.unwrapped.render_mode = options.pop("render_mode", None)
            if options.get("map_seed") == task.seed:  # as `spec` repeats it
                del options["map_seed"]
            for name in options:
                raise ValueError(f"{name} is no text option, and the task decides the lake")
        super().__init__(lake, **text)

    @property
    def spec(self) -> EnvSpec | None:  # type: ignore[override]
        """The core's names this class, which rebuilds the wrappers. They must not come twice."""
        return self.unwrapped.spec

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        seed, self._first_seed = self._first_seed if seed is None else seed, None
        return super().reset(seed=seed, options=options)
