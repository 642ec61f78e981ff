"""Evaluates an agent of your own, on tasks with a layer of your own. It needs no server.

python examples/llm_own_agent.py [FOLDER]
"""

import sys

import pfl
from pfl.llm import evaluate, make_tasks


class Toll(pfl.Layer):
    """Stepping here costs 0.1."""  # The system prompt quotes this line.

    letters = "$"

    def __init__(self, env, prob=0.3):
        super().__init__(env, prob=prob)

    def place(self, lakes, noise):
        return lakes.paint(lakes.where("F") & (noise.per_tile() < self.prob), "$")

    def dynamics(self, lakes, tables):
        tables.reward[lakes.where("$")] = -0.1


async def beeline(messages):
    """Heads straight for the goal. Replace its body with a call to your model."""
    rows = [line.split() for line in messages[-1]["content"].splitlines() if "  " in line]
    places = {tile: (r, c) for r, row in enumerate(rows) for c, tile in enumerate(row)}
    (row, column), (goal_row, goal_column) = places["P"], places["G"]
    if row != goal_row:
        return "```Down```" if row < goal_row else "```Up```"
    return "```Right```" if column < goal_column else "```Left```"


if __name__ == "__main__":
    _, tasks = make_tasks(0, 50, size=(4, 6))
    folder = sys.argv[1] if len(sys.argv) > 1 else None
    summary = evaluate(tasks, beeline, folder, wrap=Toll)
    for name in ("success_rate", "best_success", "optimal_move_rate", "mean_reward"):
        print(f"{name}: {summary[name]:.2f}")
