"""Two agents share their rewards, and each goal pays once, so they should spread out.

Usage: cooperate.py [STEPS [LAKES]]
"""

import sys

from pfl.experiments import train

score = train(
    "runs/cooperate",
    {"goal_pos_prob": 0.12, "hole_prob": 0.1, "min_hops": 2, "max_episode_steps": 30},
    shared={"n_agents": 2, "goals": "consumed", "rewards": "team"},
    steps=int(sys.argv[1]) if sys.argv[1:] else 1_000_000,
    test_maps=int(sys.argv[2]) if sys.argv[2:] else 1000,
)
print("Return per agent (1 if each gets a goal of its own), and what one could gain by deviating.")
print(f"Sampled on {score['lakes']} unseen lakes, and exact on {score['solved_lakes']} of them:")
print(f"{'':>12} sampled   exact  exploitability")
for name, prefix in (("random", "random_"), ("solo expert", "expert_"), ("PPO", "")):
    sampled, exact, gain = (
        score[prefix + key] for key in ("returns", "exact_returns", "exploitability")
    )
    print(f"{name:>12} {sampled:7.3f} {exact:7.3f} {gain:15.3f}")
print(f"team optimum {score['team_optimum']:15.3f}")
