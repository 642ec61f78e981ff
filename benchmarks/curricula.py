"""Whether a curriculum helps: prints the tables of docs/curricula.md."""

import argparse
import csv
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from pfl._io.atomic import write_json
from pfl.experiments import train

LAKE = {"width": 12, "height": 12, "key_and_door": True}
CURRICULA = ("uniform", "regret", "sampled-regret")
HEADER = """| `--curriculum` | Success, % | Worst decile, % | CPU seconds | Of which scoring |
|---|--:|--:|--:|--:|"""


def column(path: Path, name: str) -> np.ndarray:
    rows = csv.DictReader(path.read_text().splitlines()) if path.exists() else ()
    return np.array([float(row[name]) for row in rows])


def measured(curriculum: str, seed: int, steps: int, test_maps: int) -> dict[str, Any]:
    """One unbroken run, so that its CPU time is whole."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.process_time()
        options = {"steps": steps, "seed": seed, "test_maps": test_maps, "progress": False}
        score = train(folder, LAKE, curriculum=curriculum, **options)
        seconds = time.process_time() - began
        success = np.sort(column(Path(folder, "lakes.csv"), "success"))
        return {
            "success": 100 * success.mean(),
            "worst_decile": 100 * success[: max(len(success) // 10, 1)].mean(),
            "cpu_seconds": seconds,
            "scoring_seconds": column(Path(folder, "curriculum.csv"), "cpu_seconds").sum(),
            "random_success": 100 * score["random_success"],
            "best_success": 100 * score["best_success"],
        }


def with_interval(values: np.ndarray, sign: str = "") -> str:
    """The mean over seeds, and its 95% t-interval."""
    reach = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():{sign}.1f} ± {reach:.1f}"


def report(runs: dict[str, list[dict[str, Any]]]) -> str:
    def figures(curriculum: str, name: str) -> np.ndarray:
        return np.array([run[name] for run in runs[curriculum]])

    lines, scores = [HEADER], ("success", "worst_decile")
    for name in CURRICULA:
        seconds, scoring = figures(name, "cpu_seconds"), figures(name, "scoring_seconds")
        cells = [with_interval(figures(name, key)) for key in (*scores, "cpu_seconds")]
        lines.append(f"| `{name}` | {' | '.join(cells)} | {scoring.sum() / seconds.sum():.0%} |")
    for one, other in ((1, 0), (2, 0), (1, 2)):
        one, other = CURRICULA[one], CURRICULA[other]
        cells = [with_interval(figures(one, key) - figures(other, key), "+") for key in scores]
        lines.append(f"| `{one}` − `{other}` | {' | '.join(cells)} | | |")
    ends = "Random play: {random_success:.1f}%. Best possible: {best_success:.1f}%."
    return "\n".join([*lines, "", ends.format(**runs["uniform"][0])])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.curricula", description=__doc__)
    parser.add_argument("out", type=Path, help="a folder, which keeps each finished run's figures")
    parser.add_argument("--steps", type=int, default=2_000_000)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--test-maps", type=int, default=1000)
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error("an interval needs at least 2 seeds")
    options.out.mkdir(parents=True, exist_ok=True)
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in CURRICULA}
    for seed in range(options.seeds):
        for name in CURRICULA:
            path = options.out / f"{name}-{options.steps}-{options.test_maps}-{seed}.json"
            if not path.exists():
                write_json(path, measured(name, seed, options.steps, options.test_maps))
            runs[name].append(json.loads(path.read_text()))
    print(report(runs))


if __name__ == "__main__":
    main()
