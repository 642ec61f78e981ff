"""What `oracle.bayes_optimal` costs: prints the table of docs/trials.md."""

import argparse
import time
from contextlib import suppress
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from pfl import oracle
from pfl.wrappers import Trials


class Case(NamedTuple):
    label: str
    settings: dict[str, Any]
    episodes: int
    prior: Any = "actions"
    most_lakes: int = 1


def rooms(goals: list[int], side: int = 9) -> list[list[str]]:
    """Open ice with the start in the middle, once for each goal."""
    letters = np.full((len(goals), side * side), "F")
    letters[:, side * side // 2], letters[np.arange(len(goals)), goals] = "S", "G"
    return [["".join(row) for row in lake.reshape(side, side)] for lake in letters]


ROOM, SHORT = {"width": 9, "height": 9, "max_episode_steps": 20}, {"max_episode_steps": 30}
FOG = {"observation": "window", "observe_fog": True, "max_episode_steps": 20}
RIM, EVERYWHERE = rooms([0, 4, 8, 36, 44, 72, 76, 80]), rooms([*range(40), *range(41, 81)])
MIRRORS, SLIPPERY = {"mirror_prob": 0.3, **SHORT}, {"is_slippery": True, **SHORT}
CASES = [
    Case("8×8, actions, 3 episodes of 200 steps", {}, 3, most_lakes=100),
    Case("8×8, 30% mirrors, actions, 30 steps", MIRRORS, 1, "actions", 100),
    Case("8×8, all slippery, actions, 30 steps", SLIPPERY, 1, most_lakes=5),
    Case("8×8, 100 lakes, a fogged window, 2 episodes of 20 steps", FOG, 2, range(100)),
    Case("9×9 room, 8 goals, 3 episodes of 20 steps", ROOM, 3, RIM),
    Case("9×9 room, 80 goals, 3 episodes of 20 steps", ROOM, 3, EVERYWHERE),
]
HEADER = """| Task | Runs | Exact | `upper` | Gap | Full knowledge | CPU, s | Slowest |
|---|--:|--:|--:|--:|--:|--:|--:|"""


def measured(case: Case, lakes: int) -> str:
    env = gym.make("Procedural-FrozenLake-v1", map_seed=0, **case.settings)
    env, results, seconds, knowing = Trials(env, case.episodes), [], [], []
    for number in range(min(lakes, case.most_lakes)):
        env.reset(options={"map_index": number})
        began = time.process_time()
        with suppress(ValueError):
            results.append(oracle.bayes_optimal(env, case.prior))
        seconds.append(time.process_time() - began)
        knowing.append(case.episodes * oracle.best_success(env))
    bounds = "refused", ""
    if results:
        lower, upper = np.mean([(result.lower, result.upper) for result in results], axis=0)
        bounds = f"{upper:.4f}", f"{upper - lower:.5f}"
    known = f"{np.mean(knowing):.4f}" if case.prior == "actions" else ""
    cells = case.label, len(seconds), sum(result.exact for result in results), *bounds, known
    cells += f"{np.mean(seconds):.2f}", f"{max(seconds):.2f}"
    return "| " + " | ".join(map(str, cells)) + " |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lakes", type=int, default=100, help="at most so many for each row")
    lakes = parser.parse_args().lakes
    measured(CASES[0], 1)  # imports SciPy
    print(HEADER)
    for case in CASES:
        print(measured(case, lakes), flush=True)


if __name__ == "__main__":
    main()
