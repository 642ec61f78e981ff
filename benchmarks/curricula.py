"""Whether a curriculum helps: prints the tables of docs/curricula.md."""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from scipy import stats

from pfl._io.atomic import write_json
from pfl._io.tables import read_numbers
from pfl.experiments import load_model, train
from pfl.oracle import evaluate


class Task(NamedTuple):
    lake: dict[str, Any]
    steps: int
    easier: dict[str, Any]  # what the rival "easier" trains on instead, uniformly


TASKS = {
    "far": Task(
        {"width": 16, "height": 16, "min_hops": 14, "hole_prob": 0.25}, 1_000_000, {"min_hops": 3}
    ),
    "key": Task({"width": 12, "height": 12, "key_and_door": True}, 2_000_000, {"hole_prob": 0.1}),
}
WAYS = ("uniform", "learnability", "regret", "easier")
HEADER = """| Training | Seeds | Success, % | Less `uniform` | CPU seconds | Of which choosing |
|---|--:|--:|--:|--:|--:|"""


def measured(task: Task, way: str, seed: int, test_maps: int) -> dict[str, float]:
    """One unbroken run, so that its CPU time is whole."""
    lake, curriculum = (task.lake | task.easier, None) if way == "easier" else (task.lake, way)
    options = {"steps": task.steps, "seed": seed, "test_maps": 1, "progress": False}
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        train(folder, lake, curriculum=curriculum, **options)
        seconds, model = time.process_time() - began, load_model(folder)
        log = Path(folder, "curriculum.csv")
        choosing = sum(row["cpu_seconds"] for row in read_numbers(log)) if log.exists() else 0
    test = {**task.lake, "map_seed": 0, "split": "test", "observation": "egocentric"}
    env = gym.make("Procedural-FrozenLake-v1", **test)
    return {
        "success": 100 * evaluate(model, env, test_maps).success.mean(),
        "random": 100 * evaluate(lambda _: np.full(4, 0.25), env, test_maps).success.mean(),
        "cpu_seconds": seconds,
        "choosing_seconds": choosing,
    }


def with_interval(values: np.ndarray, sign: str = "") -> str:
    """The mean over seeds, and its 95% t-interval if there are several."""
    mean = f"{values.mean():{sign}.1f}"
    if len(values) == 1:
        return mean
    return f"{mean} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.1f}"


def report(runs: dict[str, list[dict[str, float]]]) -> str:
    def figures(way: str, name: str) -> np.ndarray:
        return np.array([run[name] for run in runs[way]])

    lines = [HEADER]
    for way in runs:
        success, seconds = figures(way, "success"), figures(way, "cpu_seconds")
        compared = way != "uniform" and "uniform" in runs
        change = with_interval(success - figures("uniform", "success"), "+") if compared else ""
        share = figures(way, "choosing_seconds").sum() / seconds.sum()
        cells = f"{len(success)} | {with_interval(success)} | {change} | {seconds.mean():.0f}"
        lines.append(f"| `{way}` | {cells} | {share:.0%} |")
    return "\n".join([*lines, "", f"Random play: {figures(way, 'random')[0]:.2f}%."])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.curricula", description=__doc__)
    parser.add_argument("out", type=Path, help="a folder, which keeps each finished run's figures")
    parser.add_argument("--task", choices=TASKS, default="far")
    parser.add_argument("--ways", nargs="+", default=WAYS, help="curricula, or easier")
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--test-maps", type=int, default=1000)
    options = parser.parse_args()
    task = TASKS[options.task]._replace(steps=options.steps or TASKS[options.task].steps)
    runs: dict[str, list[dict[str, float]]] = {way: [] for way in options.ways}
    for seed in range(options.seeds):
        for way in runs:
            name = f"{options.task}-{way}-{task.steps}-{options.test_maps}-{seed}.json"
            if not (path := options.out / name).exists():
                write_json(path, measured(task, way, seed, options.test_maps))
            runs[way].append(json.loads(path.read_text()))
    print(report(runs))


if __name__ == "__main__":
    main()
