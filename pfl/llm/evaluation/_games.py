"""An evaluation's tasks, agent and prompt: from a task's number to an episode's row."""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

import gymnasium as gym
import numpy as np

from pfl._io.fingerprint import Fingerprint, Parts
from pfl._io.migrations.llm import EVALUATION
from pfl.core.stack.wrapping import chain
from pfl.core.wrapped import core_of
from pfl.llm.evaluation._baselines import BASELINES, Player
from pfl.llm.evaluation._results import Row
from pfl.llm.evaluation._seeds import SAMPLE, derived_seed, sample_seed
from pfl.llm.evaluation._yardsticks import ceiling, paying_for_wins, yardsticks
from pfl.llm.tasks._suite import tier_of
from pfl.llm.tasks._task import Task, shortest_route
from pfl.llm.text._conversation import Message
from pfl.llm.text._episode import Agent, play_episode
from pfl.llm.text._lake import TextLake
from pfl.wrappers import Trials

Wrap = Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]]


@dataclass
class Games:
    tasks: Sequence[Task]
    agent: Agent | str
    seed: int
    text: Mapping[str, Any]
    wrap: Wrap | None
    trial_episodes: int

    def __post_init__(self) -> None:
        self._chances: dict[int, Row] = {}
        self._ceilings: dict[int, float | None] = {}
        self._one_at_a_time = asyncio.Lock()

    def make_env(self, index: int) -> TextLake:
        lake = self._lake(self.tasks[index])
        if self.trial_episodes > 1:
            lake = Trials(lake, self.trial_episodes)
        return TextLake(lake, **self.text)

    async def play(self, index: int, sample: int) -> Row:
        task, env, agent = self.tasks[index], self.make_env(index), self.agent
        seed = sample_seed(task.seed, sample)
        if isinstance(agent, str):
            agent = _baseline(agent, env, derived_seed(self.seed, index, sample))
        SAMPLE.set(sample)
        episode = await play_episode(env, agent, seed=seed)
        return {
            "version": EVALUATION.version,
            "task_id": task.task_id,
            "task_index": index,
            "tier": tier_of(task),
            "sample": sample,
            "seed": seed,
            **self._about_lake(index, env, seed),
            "ceiling": await self._ceiling(index, env),
            **episode.to_row(),
        }

    def added_wrappers(self) -> dict[str, Any]:
        """The arguments of what `wrap` adds, by name. Of a function, only its name is kept."""

        def plain(value: Any) -> Any:
            if isinstance(value, np.ndarray | np.generic):
                return value.tolist()
            return getattr(value, "__qualname__", type(value).__qualname__)

        added = {type(w).__name__: getattr(w, "_saved_kwargs", {}) for w in self._added()}
        return json.loads(json.dumps(added, default=plain, skipkeys=True), parse_constant=str)

    def sources(self) -> dict[str, Parts]:
        """Digests of the user's own code, by what a message calls it."""
        code = {"the agent": self.agent, "wrap": self.wrap}
        code["system_prompt"] = self.text.get("system_prompt")
        return {
            # An agent's attributes hold counters and keys. What it was set up with is `settings`.
            name: Fingerprint(own, with_state=isinstance(own, partial)).parts
            for name, own in code.items()
            if callable(own) and not getattr(own, "__module__", "").startswith("pfl.")
        }

    async def _ceiling(self, index: int, env: TextLake) -> float | None:
        if core_of(env).lake.tables.action is None:
            return None
        async with self._one_at_a_time:
            if index not in self._ceilings:
                game = self._lake(paying_for_wins(self.tasks[index])), env.moves_left
                # It may take seconds, in which other episodes' requests must not time out.
                self._ceilings[index] = await asyncio.to_thread(ceiling, *game, env.trial_episodes)
        return self._ceilings[index]

    def _lake(self, task: Task) -> gym.Env[Any, Any]:
        return self.wrap(task.make_env()) if self.wrap else task.make_env()

    def _added(self) -> list[gym.Wrapper[Any, Any, Any, Any]]:
        lake = self.tasks[0].make_env()
        return list(takewhile(lambda w: w is not lake, chain(self.wrap(lake)))) if self.wrap else []

    def _about_lake(self, index: int, env: TextLake, seed: int) -> Row:
        env.reset(seed=seed)
        core = core_of(env)
        lake, route = core.lake, shortest_route(core)
        if index not in self._chances:
            self._chances[index] = yardsticks(env)
        return {
            "size": "{}x{}".format(*lake.shape),
            "board": lake.board,
            "hops": route and len(route),
            "shortest_path": route and " ".join(direction for direction, _ in route),
            "shortest_path_tiles": route and [tile for _, tile in route],
            **self._chances[index],
        }


def _baseline(name: str, env: TextLake, seed: int) -> Agent:
    players: dict[int, Player] = {}

    async def agent(messages: list[Message]) -> str:
        if (attempt := len(env.attempts)) not in players:  # It is built on an attempt's start.
            players[attempt] = BASELINES[name](env, sample_seed(seed, attempt))
        return players[attempt]()

    return agent
