"""Concurrent, resumable evaluation of an agent on a set of tasks."""

import asyncio
import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from pfl import oracle
from pfl._io.atomic import replacing, write_json
from pfl._io.journal import Journal
from pfl._io.runs import claim_folder, read_versioned
from pfl.core import checks
from pfl.core.wrapped import core_of
from pfl.llm._baselines import BASELINES
from pfl.llm._episode import AGENT_ERROR, Agent, AgentUnavailableError, play_episode
from pfl.llm._report import report_parts
from pfl.llm._summary import summarize
from pfl.llm._task import Task
from pfl.llm._text_lake import Message, TextLake, checked_options

Wrap = Callable[[gym.Env[Any, Any]], gym.Env[Any, Any]]
Progress = Callable[[int, int], None]

_KIND, _VERSION = "pfl-llm-evaluation", 1
_ERRORS_IN_A_ROW = 20  # beyond those that were already under way


def evaluate(
    tasks: Iterable[Task],
    agent: Agent | str,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> dict[str, Any]:
    """`evaluate_async`, for code that has no event loop running.

    >>> tasks = [Task.from_row({"seed": seed}) for seed in range(5)]
    >>> evaluate(tasks, "expert")["success_rate"]
    1.0
    """
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        raise RuntimeError("an event loop is running, as in a notebook: await evaluate_async(...)")
    return asyncio.run(evaluate_async(tasks, agent, out, **options))


async def evaluate_async(
    tasks: Iterable[Task],
    agent: Agent | str,
    out: str | os.PathLike[str] | None = None,
    *,
    max_examples: int | None = None,
    samples: int = 1,
    concurrency: int = 16,
    seed: int = 0,
    text: Mapping[str, Any] | None = None,
    wrap: Wrap | None = None,
    progress: Progress | None = None,
) -> dict[str, Any]:
    """Plays every task, and returns the summary.

    Args:
        agent: Any async function from messages to a reply, or "expert" or "random". If it has
            a `settings` dict, that is recorded. If it has `aclose()`, that is awaited at the end.
        out: A folder for episodes.jsonl, summary.json and report.html. Running again with the
            same folder plays only what is missing or ended in an error, so `max_examples` and
            `samples` can be raised later.
        max_examples: Play only this many tasks, from the first.
        samples: Episodes per task. The first is reset with the task's seed, and the others
            with seeds derived from it.
        concurrency: Episodes under way at once.
        seed: Seeds the random agent.
        text: `TextLake`'s options, over those in the agent's `text_options`, if any.
        wrap: Applied to each task's lake, beneath `TextLake`: your own layers.
        progress: Called with the episodes finished and their total.
    """
    tasks = list(tasks)
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        checks.refuse("tasks", tasks, "one or more of pfl.llm.Task; see read_tasks")
    if not callable(agent):
        checks.choice("agent (if not an async function)", agent, tuple(BASELINES))
    count = len(tasks) if max_examples is None else checks.integer("max_examples", max_examples, 1)
    concurrency = checks.integer("concurrency", concurrency, 1, 4096)
    async with AsyncExitStack() as cleanup:
        if hasattr(agent, "aclose"):
            cleanup.push_async_callback(agent.aclose)
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        run = _Run(
            tasks=tasks[:count],
            samples=checks.integer("samples", samples, 1, 100_000),
            agent=agent,
            seed=checks.integer("seed", seed),
            text=checked_options({**_table(agent, "text_options"), **(text or {})}),
            wrap=wrap or (lambda env: env),
            journal=Journal(folder / "episodes.jsonl"),
        )
        settings = run.settings(tasks)
        _claim(folder, run.journal, settings)
        await run.play(concurrency, progress or (lambda finished, total: None))
        summary = summarize(run.episodes())
        write_json(folder / "summary.json", summary)
        name = str(settings["agent"].get("model") or settings["agent"]["name"])
        with replacing(folder / "report.html") as page, page.open("w", encoding="utf-8") as file:
            file.writelines(report_parts(name, summary, run.episodes()))
        return summary


@dataclass
class _Run:
    tasks: Sequence[Task]
    samples: int
    agent: Agent | str
    seed: int
    text: Mapping[str, Any]
    wrap: Wrap
    journal: Journal
    _errors_in_a_row: int = field(default=0, init=False)

    def settings(self, all_tasks: Sequence[Task]) -> dict[str, Any]:
        """What must stay the same for episodes to belong together."""
        env = self._make_env(self.tasks[0])
        env.reset(seed=self.tasks[0].seed)
        name = getattr(self.agent, "__name__", type(self.agent).__name__)
        agent = {"name": self.agent if isinstance(self.agent, str) else name}
        return {
            "tasks": fingerprint(all_tasks),
            "agent": agent | _table(self.agent, "settings"),
            "seed": self.seed,
            "text": {name: value for name, value in self.text.items() if not callable(value)},
            "layers": [layer.name for layer in core_of(env).layers],
            "first_system_prompt": env.system_prompt,
        }

    def episodes(self) -> Iterator[dict[str, Any]]:
        return (episode for episode in self.journal if self._wanted(episode))

    async def play(self, concurrency: int, progress: Progress) -> None:
        done = self._forget_errors()
        total = len(self.tasks) * self.samples
        every = (divmod(number, self.samples) for number in range(total))
        missing = (key for key in every if key not in done)
        finished = len(done)
        progress(finished, total)

        async def work() -> None:
            nonlocal finished
            for index, sample in missing:
                row = await self._play_one(index, sample)
                self.journal.append(row)
                finished += 1
                progress(finished, total)
                self._errors_in_a_row = self._errors_in_a_row + 1 if row["error"] else 0
                if self._errors_in_a_row >= _ERRORS_IN_A_ROW + concurrency:
                    raise AgentUnavailableError(
                        f"{self._errors_in_a_row} episodes in a row ended in an error, the last "
                        f"with {row['error']}. Run again to resume"
                    )
                await asyncio.sleep(0)  # An agent that never waits would keep Ctrl-C out.

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(concurrency):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None

    async def _play_one(self, index: int, sample: int) -> dict[str, Any]:
        task = self.tasks[index]
        env, seed = self._make_env(task), _derived_seed(task.seed, sample) if sample else task.seed
        agent = self.agent
        if isinstance(agent, str):
            agent = _baseline(agent, env, _derived_seed(self.seed, index, sample))
        episode = await play_episode(env, agent, seed=seed)
        lake = core_of(env).lake
        horizon = min(task.max_steps, env.max_turns * env.moves_per_turn)
        return {
            "version": _VERSION,
            "task_id": task.task_id,
            "task_index": index,
            "sample": sample,
            "seed": seed,
            "size": "{}x{}".format(*lake.shape),
            "board": lake.board,
            "best_success": oracle.best_success(env, horizon),
            **episode.to_row(),
        }

    def _make_env(self, task: Task) -> TextLake:
        return TextLake(self.wrap(task.make_env()), **self.text)

    def _wanted(self, episode: Mapping[str, Any]) -> bool:
        return bool(episode["task_index"] < len(self.tasks) and episode["sample"] < self.samples)

    def _forget_errors(self) -> set[tuple[int, int]]:
        """Drops the errors that are about to be retried, and returns what is done."""
        outcomes = [(e["task_index"], e["sample"], _failed(e)) for e in self.episodes()]
        if any(failed for _, _, failed in outcomes):
            kept = (e for e in self.journal if not (self._wanted(e) and _failed(e)))
            with replacing(self.journal.path) as partial, partial.open("w", newline="") as file:
                file.writelines(json.dumps(episode) + "\n" for episode in kept)
        return {(index, sample) for index, sample, failed in outcomes if not failed}


def fingerprint(tasks: Iterable[Task]) -> str:
    digest = hashlib.sha256()
    for task in tasks:
        defining = task.board, task.max_steps, task.seed, task.settings, task.blueprint
        digest.update(json.dumps(defining, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def _claim(folder: Path, journal: Journal, settings: Mapping[str, Any]) -> None:
    manifest = folder / "run.json"
    results = {journal.path, folder / "summary.json", folder / "report.html"}
    spent = results if journal.path.exists() else set()
    if set(folder.glob("*")) - spent == {manifest} and all(map(_failed, journal)):
        # Nothing was achieved here, say under a misspelt model name, so the settings may change.
        read_versioned(manifest, _KIND, _VERSION)
        for path in (*spent, manifest):
            path.unlink(missing_ok=True)
    claim_folder(folder, _KIND, _VERSION, settings)


def _table(agent: object, name: str) -> dict[str, Any]:
    table = getattr(agent, name, None)
    return dict(table) if isinstance(table, Mapping) else {}


def _failed(episode: Mapping[str, Any]) -> bool:
    return bool(episode["terminate_reason"] == AGENT_ERROR)


def _baseline(name: str, env: TextLake, seed: int) -> Agent:
    player = None

    async def agent(messages: list[Message]) -> str:
        nonlocal player
        player = player or BASELINES[name](env, seed)  # Not before the reset.
        return player()

    return agent


def _derived_seed(*keys: int) -> int:
    return int(np.random.SeedSequence(keys).generate_state(1)[0])
