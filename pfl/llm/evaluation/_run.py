"""Concurrent, resumable evaluation of an agent on a set of tasks."""

import asyncio
import hashlib
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from pfl._io.atomic import write_json
from pfl.core import checks
from pfl.core.limits import MAX_TRIAL_EPISODES
from pfl.core.wrapped import core_of
from pfl.llm._limits import MAX_EPISODES
from pfl.llm.evaluation._baselines import BASELINES
from pfl.llm.evaluation._games import Games, Wrap
from pfl.llm.evaluation._report import write_report
from pfl.llm.evaluation._results import Key, Results, Row, failed, key_of
from pfl.llm.evaluation._summary import summarize
from pfl.llm.tasks._frozen import SUITE_VERSION
from pfl.llm.tasks._suite import tier_of
from pfl.llm.tasks._task import Task
from pfl.llm.text._episode import Agent, AgentUnavailableError
from pfl.llm.text._lake import checked_options

Progress = Callable[[int, int], None]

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
    trial_episodes: int = 1,
) -> dict[str, Any]:
    """Plays every task, and returns the summary.

    Args:
        agent: Any async function from messages to a reply, or "expert", "random",
            "blind_walker" or "one_tile_walker". If it has a `settings` dict, that is recorded.
            If it has `aclose()`, that is awaited at the end. A folder refuses edited code.
        out: A folder for episodes.jsonl, summary.json and report.html. Running again with the
            same folder plays only what is missing or ended in an error, so `max_examples` and
            `samples` can be raised later. If they are lowered, the files still cover every
            episode in the folder.
        max_examples: Play only this many tasks, from the first.
        samples: Episodes per task. The first is reset with the task's seed, and the others
            with seeds derived from it.
        concurrency: Episodes under way at once.
        seed: Seeds the random agent and the walkers.
        text: `TextLake`'s options, over those in the agent's `text_options`, if any.
        wrap: Applied to each task's lake, beneath `TextLake`: your own layers.
        progress: Called with the episodes finished and their total.
        trial_episodes: Attempts at the lake in each episode's one conversation. The success rate
            is then the share of attempts won, and `by_attempt` gives it for each in turn.
    """
    tasks = list(tasks)
    if not tasks or not all(isinstance(task, Task) for task in tasks):
        checks.refuse("tasks", tasks, "one or more of pfl.llm.Task; see read_tasks")
    if not callable(agent):
        checks.choice("agent (if not an async function)", agent, tuple(BASELINES))
    count = len(tasks) if max_examples is None else checks.integer("max_examples", max_examples, 1)
    count, samples = min(count, len(tasks)), checks.integer("samples", samples, 1, 100_000)
    if count * samples > MAX_EPISODES:
        checks.refuse("tasks × samples", count * samples, f"at most {MAX_EPISODES:,}")
    concurrency = checks.integer("concurrency", concurrency, 1, 4096)
    trial_episodes = checks.integer("trial_episodes", trial_episodes, 1, MAX_TRIAL_EPISODES)
    options = checked_options({**_table(agent, "text_options"), **(text or {})})

    def wanted(row: Row) -> bool:
        return bool(row["task_index"] < count and row["sample"] < samples)

    async with AsyncExitStack() as cleanup:
        if hasattr(agent, "aclose"):
            cleanup.push_async_callback(agent.aclose)
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()) if out is None else out)
        results = Results(folder)
        games = Games(tasks, agent, checks.integer("seed", seed), options, wrap, trial_episodes)
        sources = {} if out is None else games.sources()
        notes = {"task_count": len(tasks), "suite": _suite_of(tasks), "sources": sources}
        settings = _settings(games)
        cleanup.enter_context(results.claimed(settings, notes))

        done = {key_of(row) for row in results.episodes() if wanted(row) and not failed(row)}
        tick = _counter(len(done), count * samples, progress)
        if len(done) < count * samples:
            results.run.check_can_go_on()
            results.forget_errors(wanted)
            every = (divmod(number, samples) for number in range(count * samples))
            await _play(games, (k for k in every if k not in done), results, concurrency, tick)

        summary = summarize(results.episodes())
        if len(done) < count * samples or not results.is_summed_up_as(summary):
            shown = settings | {"suite": notes["suite"]}
            write_report(results.report, shown, summary, results.episodes())
            write_json(results.summary, summary)
        if summary["episodes"] > count * samples:
            return summarize(filter(wanted, results.episodes()))
        return summary


async def _play(
    games: Games,
    missing: Iterator[Key],
    results: Results,
    concurrency: int,
    tick: Callable[[], None],
) -> None:
    errors_in_a_row = 0

    async def work() -> None:
        nonlocal errors_in_a_row
        for index, sample in missing:
            row = await games.play(index, sample)
            results.journal.append(row)
            tick()
            errors_in_a_row = errors_in_a_row + 1 if row["error"] else 0
            if errors_in_a_row >= _ERRORS_IN_A_ROW + concurrency:
                raise AgentUnavailableError(
                    f"{errors_in_a_row} episodes in a row ended in an error, the last with "
                    f"{row['error']}. Run again to resume"
                )
            await asyncio.sleep(0)  # An agent that never waits would keep Ctrl-C out.

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _counter(finished: int, total: int, progress: Progress | None) -> Callable[[], None]:
    numbers = itertools.count(finished)

    def tick() -> None:
        if progress:
            progress(next(numbers), total)

    tick()
    return tick


def _settings(games: Games) -> dict[str, Any]:
    """What must stay the same for episodes to belong together."""
    agent, env = games.agent, games.make_env(0)
    env.reset(seed=games.tasks[0].seed)
    name = agent if isinstance(agent, str) else getattr(agent, "__name__", type(agent).__name__)
    return {
        "tasks": fingerprint(games.tasks),
        "agent": {"name": name} | _table(agent, "settings"),
        "seed": games.seed,
        "trial_episodes": env.trial_episodes,
        "text": {name: value for name, value in games.text.items() if not callable(value)},
        "layers": [layer.name for layer in core_of(env).layers],
        "first_system_prompt": env.system_prompt,
        "wrap": games.added_wrappers(),
    }


def _suite_of(tasks: list[Task]) -> int | None:
    """The suite's version, if every task is one of its own."""
    return SUITE_VERSION if all(map(tier_of, tasks)) else None


def fingerprint(tasks: Iterable[Task]) -> str:
    digest = hashlib.sha256()
    for task in tasks:
        defining = task.board, task.max_steps, task.seed, task.settings, task.blueprint
        digest.update(json.dumps(defining, sort_keys=True).encode())
    return digest.hexdigest()[:16]


def _table(agent: object, name: str) -> dict[str, Any]:
    table = getattr(agent, name, None)
    return dict(table) if isinstance(table, Mapping) else {}
