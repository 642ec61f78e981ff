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
print(f"Return per agent on {score['lakes']} unseen lakes (1 if each gets a goal of its own):")
for name, key in (
    ("random", "random_returns"),
    ("solo expert", "expert_returns"),
    ("PPO", "returns"),
):
    print(f"{name:>12} {score[key]:.3f}")
