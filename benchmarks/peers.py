"""The peers that need an environment of their own: `python -m benchmarks.peers NAME JSON`."""

import itertools
import json
import sys
from typing import Any

import numpy as np

from benchmarks.timing import playing, random_actions, rate, stepping

EMPTY_ROOM = "MiniGrid-Empty-8x8"  # the simplest task of this size, with a 7x7 view


def envpool(count: int) -> float:
    import envpool

    rates = []
    for threads in (1, 2, 4):
        envs = envpool.make("FrozenLake8x8-v1", "gymnasium", num_envs=count, num_threads=threads)
        envs.reset()
        rates.append(stepping(envs, count, np.int32))
    return max(rates)


def gymnax(count: int) -> float:
    import gymnax
    import jax

    env, params = gymnax.make("FrozenLake-misc", map_name="8x8")
    key, actions = jax.random.key(0), jax.numpy.asarray(random_actions(100, count))
    _, state = jax.vmap(env.reset, (0, None))(jax.random.split(key, count), params)

    def step(carry: Any, action: Any) -> Any:
        key, step_key = jax.random.split(carry[0])
        keys = jax.random.split(step_key, count)
        seen, state, *outcome, _ = jax.vmap(env.step, (0, 0, 0, None))(
            keys, carry[1], action, params
        )
        return (key, state), (seen, outcome)

    rollout = jax.jit(lambda state: jax.lax.scan(step, (key, state), actions))
    jax.block_until_ready(rollout(state))
    return rate(lambda: jax.block_until_ready(rollout(state)) and actions.size)


def xland(count: int) -> float:
    import jax
    import xminigrid
    from xminigrid.wrappers import GymAutoResetWrapper

    env, params = xminigrid.make(EMPTY_ROOM, view_size=7)
    env, actions = GymAutoResetWrapper(env), jax.numpy.asarray(random_actions(50, count, among=3))
    first = jax.vmap(env.reset, (None, 0))(params, jax.random.split(jax.random.key(0), count))

    def step(moment: Any, action: Any) -> Any:
        moment = jax.vmap(env.step, (None, 0, 0))(params, moment, action)
        return moment, (moment.observation, moment.reward, moment.step_type)

    rollout = jax.jit(lambda moment: jax.lax.scan(step, moment, actions))
    jax.block_until_ready(rollout(first))
    return rate(lambda: jax.block_until_ready(rollout(first)) and actions.size)


def minigrid(task: str = EMPTY_ROOM) -> float:
    import gymnasium as gym

    return playing(gym.make(f"minigrid:{task}-v0"), actions=3 if task == EMPTY_ROOM else 7)


def pogema(agents: int) -> float:
    """Steps per second of the agents that are still playing."""
    from pogema import GridConfig, pogema_v0

    env = pogema_v0(GridConfig(num_agents=agents, size=8, obs_radius=2, max_episode_steps=200))
    batches = itertools.cycle(random_actions(11, 200, agents, among=5).tolist())

    def work() -> int:
        env.reset()
        steps = 0
        for actions in next(batches):
            steps += sum(env.grid.is_active.values())
            if all(env.step(actions)[2]):
                break
        return steps

    return rate(work)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
