"""A task that needs memory: python examples/memory.py [steps] [test lakes]

Each lake permutes the four actions, and nothing shows how. The agent sees where the goal lies and
what it last did. To learn what an action does, it has to remember where the goal lay before.
"""

import sys
import tempfile

import gymnasium as gym

from pfl.experiments import train
from pfl.wrappers import EgocentricObservation

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 800_000
test_maps = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
open_ice = {"min_border": 0, "max_border": 0, "shoreline_jaggedness": 0, "hole_prob": 0}
lake = gym.make(
    "Procedural-FrozenLake-v1",
    width=5,
    height=5,
    permute_actions=True,
    observe_last_step=True,
    max_episode_steps=16,
    **open_ice,
)
lake = EgocentricObservation(lake, radius=0)

for algorithm in ("ppo", "recurrent-ppo"):
    with tempfile.TemporaryDirectory() as folder:
        score = train(folder, lake, algorithm=algorithm, steps=steps, test_maps=test_maps)
    line = "{success:6.1%} (95% interval {success_low:.1%} to {success_high:.1%})"
    print(f"{algorithm:<14}", line.format(**score))
print(f"random play    {score['random_success']:6.1%}")
print(f"knowing all    {score['best_success']:6.1%}")
