"""What the phases of a training run share, and how they record their progress."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from accelerate import Accelerator
from accelerate.utils import gather_object

from pfl._io.atomic import write_json_lines
from pfl._io.journal import Journal
from pfl._io.migrations.llm_training import TRAINING
from pfl.llm.tasks._task import Task
from pfl.llm.text._lake import TextLake
from pfl.llm.training._chat import conversation_of
from pfl.llm.training._lanes import Play, play_all
from pfl.llm.training._plot import save_plot
from pfl.llm.training._policy import Policy

Progress = Callable[[Mapping[str, Any], int], None]
METRICS, CURVE = "metrics.jsonl", "curve.png"


@dataclass
class Run:
    """Steps count from 1 through the warm start and on. Step 0 is the untrained model."""

    config: Any  # A resolved `TrainConfig`.
    out: Path
    accelerator: Accelerator
    policy: Policy
    train_tasks: Sequence[Task]
    test_tasks: Sequence[Task]
    references: Mapping[str, float]  # The success of players without a model, for the plot.
    progress: Progress
    rows: list[dict[str, Any]] = field(default_factory=list)
    _started: float = field(default_factory=time.monotonic)

    @property
    def last_step(self) -> int:
        return int(self.config.warm_start_steps + self.config.steps)

    @property
    def journal(self) -> Journal:
        return Journal(self.out / METRICS)

    def generator(self, step: int, *parts: int) -> np.random.Generator:
        """Randomness that depends on the step alone, so that a resumed run repeats it."""
        high, low = divmod(self.config.seed, 2**32)  # Or a long seed would run into the step.
        return np.random.default_rng([low, step, self.accelerator.process_index, high, *parts])

    def draw_tasks(self, generator: np.random.Generator) -> list[Task]:
        picks = generator.integers(len(self.train_tasks), size=self.config.batch_size)
        return [self.train_tasks[pick] for pick in picks]

    def resume_at(self, step: int) -> None:
        """Forgets the metrics of steps that the checkpoint does not hold."""
        self.rows = [row for row in self.journal if row["step"] <= step]
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            write_json_lines(self.journal.path, self.rows)
        if self.rows:
            self._started -= self.rows[-1]["seconds"]
            if self.accelerator.is_main_process:
                self.progress(self.rows[-1], self.last_step)
        else:
            self.record(0, "start", {})

    def record(self, step: int, phase: str, figures: Mapping[str, float]) -> dict[str, float]:
        """Averages `figures` over the processes, and adds held-out success when it is due."""
        everyone = gather_object([dict(figures)])
        means = {name: fmean(theirs[name] for theirs in everyone) for name in figures}
        milestones = self.config.warm_start_steps, self.last_step
        if evaluated := step % self.config.eval_every == 0 or step in milestones:
            means["held_out_success"] = self._held_out_success()
        seconds = round(time.monotonic() - self._started, 1)
        row = {"version": TRAINING.version, "step": step, "phase": phase, "seconds": seconds}
        row |= means
        self.rows.append(row)
        if self.accelerator.is_main_process:
            self.journal.append(row)
            if evaluated and step:
                save_plot(self.rows, self.references, self.out / CURVE)
            self.progress(row, self.last_step)
        return means

    def _held_out_success(self) -> float:
        mine = self.test_tasks[self.accelerator.process_index :: self.accelerator.num_processes]
        plays = [Play(task, task.seed) for task in mine]
        known: dict[Any, str] = {}  # Greedy play repeats itself, for one when it walks into a wall.

        def respond(waiting: Sequence[tuple[Play, TextLake]]) -> list[str]:
            asked = [conversation_of(env.messages) for _, env in waiting]
            if new := sorted(set(asked) - known.keys()):
                replies = self.policy.draw([self.policy.prompt(talk) for talk in new], 0.0)
                known.update(zip(new, map(self.policy.text_of, replies), strict=True))
            return [known[talk] for talk in asked]

        with self.policy.playing():
            play_all([[play] for play in plays], self.config.text, respond, lanes=1)
        return fmean(gather_object([play.won for play in plays]))


def outcome_figures(plays: Sequence[Play]) -> dict[str, float]:
    return {
        "reward": fmean(sum(play.rewards) for play in plays),
        "success": fmean(play.won for play in plays),
        "turns": fmean(len(play.rewards) for play in plays),
    }
