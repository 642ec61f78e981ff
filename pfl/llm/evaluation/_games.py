"""An evaluation's tasks, agent and prompt: from a task's number to an episode's row."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core.stack.layer import Layer, chain
from pfl.core.wrapped import core_of
from pfl.llm.evaluation._baselines import BASELINES
from pfl.llm.evaluation._results import VERSION, Results, Row
from pfl.llm.tasks._task import Task, shortest_route
from pfl.llm.tasks._walkers import WALKERS, success
from pfl.llm.text._conversation import Message
from pfl.llm.text._episode import Agent, play_episode
from pfl.llm.text._lake import TextLake
from pfl.llm.text._replies import format_reply

Wrap = Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]]

_REPLAYED = 50  # episodes, when a run resumes


@dataclass
class Games:
    tasks: Sequence[Task]
    agent: Agent | str
    seed: int
    text: Mapping[str, Any]
    wrap: Wrap | None

    def __post_init__(self) -> None:
        self._chances: dict[int, dict[str, float]] = {}

    def make_env(self, index: int) -> TextLake:
        lake = self.tasks[index].make_env()
        return TextLake(self.wrap(lake) if self.wrap else lake, **self.text)

    async def play(self, index: int, sample: int) -> Row:
        task, env, agent = self.tasks[index], self.make_env(index), self.agent
        seed = sample_seed(task, sample)
        if isinstance(agent, str):
            agent = _baseline(agent, env, _derived_seed(self.seed, index, sample))
        episode = await play_episode(env, agent, seed=seed)
        row = {"version": VERSION, "task_id": task.task_id, "task_index": index, "sample": sample}
        return row | {"seed": seed} | self._about_lake(index, env, seed) | episode.to_row()

    def upgraded(self, row: Row) -> Row:
        """With the baselines and the shortest path, which rows of version 1 lack."""
        if "baselines" in row:
            return row
        index = row["task_index"]
        return self._about_lake(index, self.make_env(index), row["seed"]) | row

    def added_wrappers(self) -> dict[str, Any]:
        """The arguments of what `wrap` adds, by name. Of a function, only its name is kept."""

        def plain(value: Any) -> Any:
            if isinstance(value, np.ndarray | np.generic):
                return value.tolist()
            return getattr(value, "__qualname__", type(value).__qualname__)

        added = {type(w).__name__: getattr(w, "_saved_kwargs", {}) for w in self._added()}
        return json.loads(json.dumps(added, default=plain, skipkeys=True), parse_constant=str)

    def check_replays(self, results: Results) -> None:
        """Catches changes to a layer that its recorded arguments do not show."""
        if not (added := self._added()) or not all(isinstance(w, Layer) for w in added):
            return  # Other wrappers need not repeat themselves.
        for row in islice(results.episodes(), _REPLAYED):
            env = self.make_env(row["task_index"])
            env.reset(seed=row["seed"])
            same = env.first_grid == row["first_grid"]
            for step in row["steps"]:
                if same := same and not env.terminate_reason:
                    reward = env.step(format_reply(step["actions"], "word"))[1]
                    same = env.turns[-1].grid == step["grid"] and np.isclose(reward, step["reward"])
            if not same:
                raise ValueError(
                    f"{results.folder} holds a run with other settings: task {row['task_id']!r} "
                    "now plays differently. Repeat its layers to resume it, or choose a new folder"
                )

    def _added(self) -> list[gym.Wrapper[Any, Any, Any, Any]]:
        lake = self.tasks[0].make_env()
        return list(takewhile(lambda w: w is not lake, chain(self.wrap(lake)))) if self.wrap else []

    def _about_lake(self, index: int, env: TextLake, seed: int) -> Row:
        env.reset(seed=seed)
        core = core_of(env)
        lake, route = core.lake, shortest_route(core)
        if index not in self._chances:
            players = (*WALKERS, "best")
            self._chances[index] = {p: success(p, lake.tables, env.moves_left) for p in players}
        return {
            "size": "{}x{}".format(*lake.shape),
            "board": lake.board,
            "hops": route and len(route),
            "shortest_path": route and " ".join(direction for direction, _ in route),
            "shortest_path_tiles": route and [tile for _, tile in route],
            "baselines": {name: self._chances[index][name] for name in WALKERS},
            "best_success": self._chances[index]["best"],
        }


def sample_seed(task: Task, sample: int) -> int:
    """The task's own seed for its first attempt, and other luck for each further one."""
    return _derived_seed(task.seed, sample) if sample else task.seed


def _baseline(name: str, env: TextLake, seed: int) -> Agent:
    player = None

    async def agent(messages: list[Message]) -> str:
        nonlocal player
        player = player or BASELINES[name](env, seed)  # Not before the reset.
        return player()

    return agent


def _derived_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])
