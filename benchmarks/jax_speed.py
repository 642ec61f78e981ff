"""The figures of docs/jax.md, on one core and by CPU time: `make bench-jax`.

Arguments name the parts to run, of `pools`, `steps` and `ppo`. By default, all.
"""

import os
import resource
import statistics
import subprocess
import sys
from pathlib import Path

os.environ |= {"PFL_BENCH_CPU_TIME": "1", "JAX_PLATFORMS": "cpu"}
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import gymnasium as gym
import jax

import pfl.jax
from benchmarks import peers
from benchmarks.timing import clock, random_actions, rate

ROOT = Path(__file__).parent.parent
ENVS, MAPS, ROUNDS = 1024, 100_000, 5
STACKS = {
    "index": {},
    "7x7 window": {"observation": "window", "view_radius": 3},
    "egocentric": {"observation": "egocentric"},
    "egocentric and last step": {"observation": "egocentric", "observe_last_step": True},
    "grid": {"observation": "grid"},
}


def exported(name):
    stack = gym.make("Procedural-FrozenLake-v1", map_seed=0, mirror_prob=0.3, **STACKS[name])
    return jax.block_until_ready(pfl.jax.export(stack, MAPS))


def steps_per_second(env, params):
    """As the peers are measured, but each rollout goes on from the last, to meet new lakes."""
    key, actions = jax.random.key(0), jax.numpy.asarray(random_actions(100, ENVS))
    now = key, jax.vmap(env.reset, (0, None))(jax.random.split(key, ENVS), params)[1]

    @jax.jit
    def rollout(now, params):
        def step(carry, action):
            key, step_key = jax.random.split(carry[0])
            seen, state, *outcome, _ = jax.vmap(env.step, (0, 0, 0, None))(
                jax.random.split(step_key, ENVS), carry[1], action, params
            )
            return (key, state), (seen, outcome)

        return jax.lax.scan(step, now, actions)

    def work():
        nonlocal now
        now = jax.block_until_ready(rollout(now, params))[0]
        return actions.size

    return rate(work)


def pools():
    for name in STACKS:
        began = clock()
        env, params = exported(name)
        spent = clock() - began
        size = sum(getattr(array, "nbytes", 0) for array in jax.tree.leaves(params))
        speed = steps_per_second(env, params)
        print(f"{name}: {spent:.1f} s to export, {size / 1e6:,.0f} MB, {speed / 1e6:.1f}M steps/s")


def steps():
    for name, peer in (("index", peers.gymnax), ("7x7 window", peers.xland)):
        env, params = exported(name)
        rounds = [(steps_per_second(env, params), peer(ENVS)) for _ in range(ROUNDS)]
        ours, theirs = (statistics.median(rates) / 1e6 for rates in zip(*rounds, strict=True))
        ratios = [one / other for one, other in rounds]
        print(
            f"{name}: {ours:.1f}M steps/s, {peer.__name__} {theirs:.2f}M: "
            f"{statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        )


def ppo():
    example = [sys.executable, ROOT / "examples" / "jax_ppo.py"]
    subprocess.run(example, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"the whole example: {usage.ru_utime + usage.ru_stime:.0f} CPU seconds")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (pools, steps, ppo)}
    for part in sys.argv[1:] or parts:
        parts[part]()
