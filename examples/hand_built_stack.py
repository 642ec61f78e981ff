"""Compose a stack of your own, then use it alone, vectorised and with several agents."""

import gymnasium as gym

import pfl
from pfl import shared_lake_v0
from pfl.oracle import Expert, evaluate
from pfl.wrappers import FogOfWar, GoalRewards, MirrorIce, RegenerateOnReset, Sleighs

env = pfl.LakeEnv(map_seed=0, width=12, height=10, goal_pos_prob=0.03)
env = MirrorIce(env, prob=0.3, success_rate=0.8)
env = Sleighs(env, pairs=2)
env = GoalRewards(env, low=0.2, high=1.0)
env = FogOfWar(env, radius=1)
env = RegenerateOnReset(env)
env = gym.wrappers.TimeLimit(env, 100)

print("Expert:", evaluate(Expert(env), env, maps=100))

envs = pfl.vectorize(env, 256)
envs.reset(seed=0)
paid = sum(envs.step(envs.action_space.sample())[1].sum() for _ in range(100))
print(f"256 random players earned {paid:.0f} in 100 steps")

shared = shared_lake_v0.parallel_env(n_agents=3, stack=env)
print("Three agents start on", shared.reset(seed=0)[0])
