"""Many exported envs at once, under `jit`, `vmap` and `scan`."""

from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np


class Step(NamedTuple):
    before: Any
    seen_before: Any
    action: Any
    seen: Any
    state: Any
    reward: Any
    done: Any
    info: Any


def episode(env, steps, key, params, policy=None):
    """`policy` is a table of actions by (row of the pool, canonical state). Else play is random."""

    def step(carry, keys):
        seen, state = carry
        # The bits of a key, as sampling would take as long to compile as the env.
        action = keys[0, 0] % 4 if policy is None else policy[state.lake, state.s]
        after = env.step(keys[1], state, action, params)
        return after[:2], Step(state, seen, action, *after)

    keys = jax.random.split(key, (steps + 1, 2))
    return jax.lax.scan(step, env.reset(keys[0, 0], params), keys[1:])[1]


def played(env, params, envs, steps, policy=None):
    """A `Step` of NumPy arrays that begin with the axes (env, step)."""
    run = jax.jit(jax.vmap(partial(episode, env, steps), (0, None, None)))
    keys = np.stack([np.zeros(envs), np.arange(envs)], axis=1).astype(np.uint32)
    return jax.tree.map(np.asarray, run(keys, params, policy))


def at(tree, *index):
    return jax.tree.map(lambda array: array[index], tree)
