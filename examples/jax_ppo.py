"""Train rejax's PPO in JAX, and score it exactly on unseen lakes: jax_ppo.py [STEPS [MAPS [SEED]]]

It needs `pip install rejax`.
"""

import sys

import gymnasium as gym
import jax
import optax
from gymnax.environments import spaces
from rejax import PPO

import pfl.jax
from pfl.oracle import evaluate

given = [int(argument) for argument in sys.argv[1:]]
steps, maps, seed = given + [4_500_000, 100_000, 0][len(given) :]
lake = {"map_seed": 0, "mirror_prob": 0.3, "sleigh_pair_count": 1, "observation": "egocentric"}
train, test = (gym.make("Procedural-FrozenLake-v1", split=s, **lake) for s in ("train", "test"))

env, params = pfl.jax.export(train, maps, spaces=spaces)  # rejax checks the spaces' classes
envs, rollout, epochs, minibatches = 256, 32, 3, 16
updates = steps / (envs * rollout) * epochs * minibatches
ppo = PPO.create(
    env=env,
    total_timesteps=steps,
    eval_freq=steps,
    num_envs=envs,
    num_steps=rollout,
    num_epochs=epochs,
    num_minibatches=minibatches,
    learning_rate=optax.linear_schedule(3e-3, 0, updates),
    gamma=0.99,
    gae_lambda=0.8,
    ent_coef=0.01,
    agent_kwargs={"activation": "relu"},
).replace(eval_callback=lambda *_: ())  # the oracle does the scoring


@jax.jit
def learn(key, params):  # the pool is an argument, so that it is not compiled in
    return ppo.replace(env_params=params).train(key)[0].actor_ts.params


@jax.jit
def policy(observation):
    seen = observation[None].repeat(4, axis=0)
    log_chances, _ = ppo.actor.apply(weights, seen, jax.numpy.arange(4), method="log_prob_entropy")
    return jax.numpy.exp(log_chances)


weights = learn(jax.random.key(seed), params)
print("PPO:", evaluate(policy, test, maps=min(maps, 1000)))
print("random:", evaluate(lambda _: [0.25] * 4, test, maps=min(maps, 1000)))
