"""Learning within a trial, as in RL²: python examples/memory.py [steps] [test lakes]

Each lake permutes the four actions, and nothing shows how. The agent sees where the goal lies and
what it last did. Six steps are too few to find the actions out and reach the goal, but a trial has
three episodes on one lake. The runs and the picture go to runs/.
"""

import sys
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from pfl import oracle
from pfl.experiments import train
from pfl.wrappers import Trials

steps = int(sys.argv[1]) if len(sys.argv) > 1 else 2_000_000
test_maps = int(sys.argv[2]) if len(sys.argv) > 2 else 1000
folder, episodes = Path(f"runs/memory-{steps}-{test_maps}"), 3
open_ice = {"min_border": 0, "max_border": 0, "shoreline_jaggedness": 0, "hole_prob": 0}
sight = {"observation": "egocentric", "view_radius": 0, "observe_last_step": True}
lake = {"width": 5, "height": 5, "map_seed": 0, **open_ice, **sight}
lake |= {"permute_actions": True, "max_episode_steps": 6}

curves = {}
for name, algorithm in (("RecurrentPPO", "recurrent-ppo"), ("PPO", "ppo")):
    began = time.process_time()
    options = {"algorithm": algorithm, "steps": steps, "test_maps": test_maps}
    score = train(folder / algorithm, lake, trial_episodes=episodes, **options)
    curves[name] = score["by_episode"]
    print(f"{algorithm} took {time.process_time() - began:.0f} CPU seconds")
curves["Random play"] = [score["random_success"]] * episodes

# Only the goal pays, so an episode's expected return is its chance of success.
env = Trials(gym.make("Procedural-FrozenLake-v1", split=score["split"], **lake), episodes)
by_lake = []
for number in range(test_maps):
    env.reset(options={"map_index": number})
    by_lake.append(oracle.bayes_optimal(env).episode_returns)
ceiling = np.mean(by_lake, axis=0)
curves = {"Full knowledge": [score["best_success"]] * episodes, "Bayes-optimal": ceiling, **curves}

figure = Figure((6, 3.6), dpi=130, layout="constrained")
axes = figure.subplots()
styles = (
    ("--", "#8a93a3"),
    ("o-", "#2f855a"),
    ("o-", "#2b6cb0"),
    ("o-", "#dd6b20"),
    (":", "#8a93a3"),
)
for (name, curve), (line, colour) in zip(curves.items(), styles, strict=True):
    shares = " ".join(f"{success:6.1%}" for success in curve)
    print(f"{name:<15}{shares}   {sum(curve) / ceiling.sum():4.0%} of the ceiling")
    axes.plot(range(1, episodes + 1), 100 * np.array(curve), line, color=colour, label=name)
axes.set(xlabel="Episode of the trial", ylabel="Success, %", ylim=(0, 100))
axes.set(xticks=range(1, episodes + 1), title="Finding out what the four actions do")
axes.spines[["top", "right"]].set_visible(False)
figure.legend(loc="outside right center", frameon=False)
figure.savefig(folder / "trials.png")
