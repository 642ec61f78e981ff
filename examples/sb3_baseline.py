"""Train PPO on some lakes, and score it exactly on others: sb3_baseline.py [STEPS]"""

import sys

import gymnasium as gym
from stable_baselines3 import PPO

import pfl.sb3
from pfl.oracle import evaluate

steps = int(sys.argv[1]) if sys.argv[1:] else 200_000
lake = {"map_seed": 0, "observation": "egocentric"}

envs = pfl.sb3.make_vec_env(16, seed=0, split="train", regenerate_on_reset=True, **lake)
model = PPO("MlpPolicy", envs, 1e-3, n_steps=128, batch_size=256, n_epochs=4, gamma=0.95, seed=0)
model.learn(steps)
print(evaluate(model, gym.make("Procedural-FrozenLake-v1", split="test", **lake), maps=200))
