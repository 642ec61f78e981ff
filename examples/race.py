"""Two agents race for one goal that pays once. PPO learns against itself, then meets others.

Usage: race.py [STEPS [LAKES]]
"""

import sys

from pfl import oracle, shared_lake_v0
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
    match = {"agent_0": players[first], "agent_1": players[second]}
    score = evaluate_shared(match, env, lakes, solve=0)
    print(f"{first:>12} against {second:<12} {score['returns_by_agent']['agent_0']:+.3f}")

# Against itself a player breaks even, so its exploitability is the best response's lead over it.
solved = min(lakes, 100)
print(f"Exploitability, exact, on {solved} of them (0 if nobody can beat it):")
for name, player in players.items():
    print(f"{name:>12} {oracle.exploitability(player, env, solved).mean():.3f}")
env.reset(options={"map_index": 0})
lead = oracle.best_response(env, "agent_0", players["PPO"])
print(f"On the first lake, the best response to PPO gets {lead:+z.3f}")
