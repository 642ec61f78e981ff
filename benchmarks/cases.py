"""The measurements. Each runs in a process of its own: `python -m benchmarks.cases NAME JSON`."""

import importlib
import itertools
import json
import subprocess
import sys
import tempfile
import time
import tomllib
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import (
    peak_megabytes,
    playing,
    random_actions,
    rate,
    seconds,
    stepping,
    sustained_rate,
)

PRESET = "Procedural-FrozenLake-v1"


def make(package: str, **settings: Any) -> Any:
    import gymnasium as gym

    if package == "gymnasium":
        return gym.make("FrozenLake8x8-v1", **settings)
    importlib.import_module(package)
    return gym.make(PRESET, **{"map_seed": 0, **settings})


def single(package: str, fresh: bool = False, **settings: Any) -> float:
    """Steps per second. With `fresh`, every reset asks for a new lake."""
    options = {"regenerate_map": True} if fresh else None
    in_batches = package == "pfl" and (fresh or settings.get("regenerate_on_reset", False))
    return playing(make(package, **settings), options, sustained=in_batches)


def vector(count: int, **settings: Any) -> float:
    import gymnasium as gym

    envs = gym.make_vec(f"pfl:{PRESET}", count, **settings)
    envs.reset(seed=0)
    return stepping(envs, count, sustained=settings.get("regenerate_on_reset", False))


def new_lakes(count: int, **settings: Any) -> float:
    """Lakes per second, made `count` at a time."""
    world, firsts = make("pfl", **settings).unwrapped.world, itertools.count(0, count)
    return rate(lambda: sum(len(n) for n, _ in world.batches(next(firsts) + np.arange(count))))


def drawing(count: int | None, listed: int | None, blueprints: bool = False) -> float:
    """Steps per second with a lake drawn for each episode, from a list or from the catalogue."""
    import pfl

    env = make("pfl", mirror_prob=0.3, regenerate_on_reset=True)
    if listed:
        world, maps = env.unwrapped.world, np.arange(0, 7 * listed, 7)
        if blueprints:
            batches = (lakes for _, lakes in world.batches(maps))
            maps = [lakes.lake(row) for lakes in batches for row in range(len(lakes))]
        env.get_wrapper_attr("set_maps")(maps, np.arange(1, listed + 1))
    if count is None:
        return playing(env, sustained=True)
    envs = pfl.vectorize(env, count)
    envs.reset(seed=0)
    return stepping(envs, count, sustained=True)


def seeing(layer: str, count: int = 1024, radius: int | None = 3, **settings: Any) -> float:
    """Steps per second of a vector env under an observation layer."""
    import pfl

    arguments = {"fog": settings.pop("fog", False)} | ({} if radius is None else {"radius": radius})
    # Without a map_seed, each env has a lake of its own.
    env = getattr(pfl.wrappers, layer)(make("pfl", map_seed=None, **settings), **arguments)
    envs = pfl.vectorize(env, count)
    envs.reset(seed=0)
    return stepping(envs, count, sustained=settings.get("regenerate_on_reset", False))


def generate(package: str, side: int, lakes: int) -> float:
    """Lakes per second, each from a new env, so that nothing is generated ahead."""
    make(package).reset()
    settings = {"width": side, "height": side, "mirror_prob": 0.3}
    return lakes / seconds(
        lambda: [make(package, map_seed=k, **settings).reset() for k in range(lakes)]
    )


def frames(package: str, **settings: Any) -> float:
    env = make(package, render_mode="rgb_array", **settings)
    env.reset(seed=0)
    assert env.render().shape == (512, 512, 3)
    actions = itertools.cycle(random_actions(1000).tolist())

    def work() -> int:
        if any(env.step(next(actions))[2:4]):
            env.reset()
        env.render()
        return 1

    return rate(work)


def sb3(native: bool, **settings: Any) -> float:
    from stable_baselines3.common.env_util import make_vec_env

    import pfl.sb3

    if native:
        envs = pfl.sb3.make_vec_env(16, 0, **settings)
    else:
        envs = make_vec_env(PRESET, 16, 0, env_kwargs=settings)
    envs.reset()
    return stepping(envs, 16)


def shared(agents: int, **settings: Any) -> float:
    """Steps per second of the agents that are still playing."""
    from pfl import shared_lake_v0

    env = shared_lake_v0.parallel_env(agents, map_seed=0, **settings)
    env.reset(seed=0)
    batches = itertools.cycle(random_actions(11, 50, agents).tolist())

    def work() -> int:
        steps = 0
        for actions in next(batches):
            steps += len(env.agents)
            env.step(dict(zip(env.agents, actions)))  # noqa: B905
            if not env.agents:
                env.reset()
        return steps

    return rate(work)


def shared_vector(agents: int, count: int = 1024, **settings: Any) -> float:
    """Steps per second of the agents that are still playing, on a lake for each env."""
    from pfl import shared_lake_v0

    envs = shared_lake_v0.vector_env(count, agents, observation="window", **settings)
    batches = itertools.cycle(random_actions(11, count, agents))
    info = envs.reset(seed=0)[1]

    def work() -> int:
        nonlocal info
        steps = np.count_nonzero(info["playing"])
        info = envs.step(next(batches))[4]
        return int(steps)

    # More agents play at first than later on, so the warm-up lasts as long as an episode can.
    return sustained_rate(work, envs.max_cycles, 3 * envs.max_cycles)


def scoring(exact: bool, **settings: Any) -> float:
    """Lakes per second on which an untrained PPO is scored: by the oracle, or in 100 episodes."""
    import torch
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    import pfl.oracle
    import pfl.sb3

    torch.set_num_threads(1)
    env, envs = make("pfl", **settings), pfl.sb3.make_vec_env(100, 0, map_seed=0, **settings)
    model = PPO("MlpPolicy", env, seed=0)
    if exact:
        return rate(lambda: len(pfl.oracle.evaluate(model, env, 1000).success))
    return rate(lambda: len(evaluate_policy(model, envs, 100, False)) and 1)


def scoring_memory(radius: int, fog: bool) -> float:
    import pfl.oracle

    env = pfl.wrappers.EgocentricObservation(make("pfl"), radius, fog)
    pfl.oracle.evaluate(lambda _: 1, env, 1000, horizon=2 if fog else None)
    return peak_megabytes()


def scoring_time(side: int) -> float:
    import pfl.oracle

    env = make("pfl", width=side, height=side, observation="egocentric")
    pfl.oracle.evaluate(lambda _: 1, make("pfl"))  # so that imports are not counted
    return seconds(lambda: pfl.oracle.evaluate(lambda _: 1, env))


def collecting(**options: Any) -> float:
    """Steps per second written, for a tenth of the manual's dataset."""
    from pfl.experiments import collect

    lake = tomllib.loads((Path(__file__).parents[1] / "examples" / "in_context.toml").read_text())
    with tempfile.TemporaryDirectory() as root:
        write = partial(collect, lake=lake, root=root, progress=False, **options)
        write("first-v0", steps=10)  # so that imports are not counted
        return 150_000 / seconds(lambda: write("timed-v0", streams=3, steps=50_000))


def games(lakes: int, **settings: Any) -> float:
    """Seconds to make and solve so many lakes that have two goals, for a team of two."""
    from pfl import oracle, shared_lake_v0

    rules = {"goals": "consumed", "rewards": "team"}
    env = shared_lake_v0.parallel_env(2, **rules, map_seed=0, goal_pos_prob=0.05, **settings)
    numbers = (k for k in itertools.count() if len(env.world.lake(k).states("G")) == 2)
    chosen = list(itertools.islice(numbers, lakes))

    def solve(number: int) -> float:
        env.reset(options={"map_index": number})
        return oracle.team_optimum(env)

    solve(0)  # so that imports are not counted
    return seconds(lambda: list(map(solve, chosen)))


def large_lake(side: int, corridor: bool = False, **settings: Any) -> list[float]:
    """Seconds and added megabytes for the first reset."""
    import scipy.ndimage  # loaded now, so that imports are not counted
    import scipy.sparse.csgraph  # noqa: F401

    make("pfl").reset()
    settings |= {"width": side, "height": side, "mirror_prob": 0.3}
    if corridor:
        walls = itertools.cycle(["T" * (side - 1) + "F", "F" + "T" * (side - 1)])
        rows = [next(walls) if row % 2 else "F" * side for row in range(side - 1)]
        rows[0] = "S" + rows[0][1:]
        settings = {"fixed_map": [*rows, "G" + "T" * (side - 1)]}
    before = peak_megabytes()
    spent = seconds(lambda: make("pfl", **settings).reset())
    return [spent, peak_megabytes() - before]


def q_star(side: int) -> list[float]:
    env = make("pfl", width=side, height=side, is_slippery=True)
    env.reset()
    return [seconds(env.unwrapped.compute_q_table), peak_megabytes()]


def solving(lakes: int, **settings: Any) -> list[float]:
    """The mean and the most milliseconds for one lake's Q*, and the peak megabytes."""
    import scipy.sparse.linalg  # noqa: F401 (so that imports are not counted)

    env, spent = make("pfl", **settings), []
    for number in range(lakes):
        env.reset(options={"map_index": number})
        spent.append(1000 * seconds(env.unwrapped.compute_q_table))
    return [sum(spent) / lakes, max(spent), peak_megabytes()]


def many_envs(count: int, **settings: Any) -> float:
    vector(count, **settings)
    return peak_megabytes()


def regenerations(count: int, **settings: Any) -> list[float]:
    """Peak megabytes after a tenth of the regenerations, and after all of them."""
    env, peaks = make("pfl", mirror_prob=0.3, regenerate_on_reset=True, **settings), []
    for share in (count // 10, count - count // 10):
        for _ in range(share):
            env.reset()
        peaks.append(peak_megabytes())
    return peaks


def startup(env_id: str) -> float:
    command = [sys.executable, "-c", f"import gymnasium; gymnasium.make({env_id!r}).reset()"]
    start = partial(subprocess.run, command, check=True)
    return min(seconds(start, time.perf_counter) for _ in range(9))


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
