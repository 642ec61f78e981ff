"""Two agents race for one goal that pays once. PPO learns against itself, then meets others.

Usage: race.py [STEPS [LAKES]]
"""

import sys

from pfl import shared_lake_v0
from pfl.experiments import evaluate_shared, load_model, train

steps = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
lakes = int(sys.argv[2]) if sys.argv[2:] else 1000
game = {"n_agents": 2, "goals": "consumed", "rewards": "zero_sum", "max_cycles": 30}
lake = {"map_seed": 0, "hole_prob": 0.1, "observation": "egocentric"}

train("runs/race", lake, shared=game, steps=steps, test_maps=lakes)
players = {"random": "random", "solo expert": "expert", "PPO": load_model("runs/race")}
env = shared_lake_v0.parallel_env(**game, **lake, split="test")
print(f"Wins less losses per race, on {lakes} unseen lakes:")
for first, second in (("PPO", "random"), ("solo expert", "random"), ("PPO", "solo expert")):
    score = evaluate_shared({"agent_0": players[first], "agent_1": players[second]}, env, lakes)
    print(f"{first:>12} against {second:<12} {score['returns_by_agent']['agent_0']:+.3f}")
