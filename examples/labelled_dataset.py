"""Collect a small Minari dataset, and rebuild the lake of one episode."""

import gymnasium as gym
import minari

from pfl.experiments import collect, episode_blueprint

lake = {"mirror_prob": 0.2, "regenerate_on_reset": 20, "max_episode_steps": 30}
folder = collect("lake/example-v0", lake, behaviour="ramp", streams=2, steps=1000, root="runs")

dataset = minari.MinariDataset(folder / "data")
episode = dataset[-1]
print(f"{len(dataset)} episodes. The last one starts with the labels {episode.infos['q_star'][0]}")
env = gym.make("Procedural-FrozenLake-v1", fixed_map=episode_blueprint(dataset, -1))
print(*env.unwrapped.lake.board, sep="\n")
