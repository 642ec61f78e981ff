"""Stacks to test on, and slow, plain implementations of the rules to test against."""

import json
import subprocess
import sys
from collections import deque
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import strategies as st

import pfl
from examples.custom_layer import Wind
from pfl import wrappers as w

ROOT = Path(__file__).parent.parent
FIXTURES = ROOT / "tests" / "fixtures"
PRESET = "Procedural-FrozenLake-v1"
EVERYTHING = {
    "map_seed": 0,
    "tree_prob": 0.05,
    "mirror_prob": 0.3,
    "sleigh_pair_count": 1,
    "goal_reward_low": 0.2,
    "step_reward": -0.01,
    "hole_reward": -0.5,
    "permute_obs": True,
    "permute_actions": True,
    "emit_map": True,
    "emit_q_star": True,
}
LAYERS = {
    "MirrorIce": partial(w.MirrorIce, prob=0.3, success_rate=0.6),
    "Sleighs": partial(w.Sleighs, pairs=2),
    "GoalRewards": partial(w.GoalRewards, low=-0.5, high=2.0),
    "StepRewards": partial(w.StepRewards, step=-0.01, hole=-1.0),
    "FogOfWar": partial(w.FogOfWar, radius=1),
    "PermuteObservations": w.PermuteObservations,
    "PermuteActions": w.PermuteActions,
    "EmitMap": w.EmitMap,
    "EmitQStar": partial(w.EmitQStar, gamma=0.95),
    "RegenerateOnReset": partial(w.RegenerateOnReset, every=2),
    "Wind": partial(Wind, prob=0.2),
    "KeyAndDoor": w.KeyAndDoor,
    "Coins": partial(w.Coins, count=1, reward=0.3),
    "ThinIce": partial(w.ThinIce, count=1),
}
OBSERVERS = {
    "Grid": w.GridObservation,
    "Egocentric": w.EgocentricObservation,
    "Window": w.WindowObservation,
    "Pixels": w.PixelObservation,
}
layer_names = st.lists(st.sampled_from(list(LAYERS)), unique=True)
lake_numbers = st.sampled_from([0, 1, 10_000]) | st.integers(0, 2**40)


def make(**settings):
    return gym.make(PRESET, **settings)


def stack(names, **core):
    env = gym.make("pfl/Lake-v1", **{"map_seed": 0, **core})
    for name in names:
        env = {**LAYERS, **OBSERVERS}[name](env)
    return env


def lakes(env, count):
    for number in range(count):
        env.reset(options={"map_index": number})
        yield env.unwrapped.lake


def play(env, steps=60, seed=0, reset=True):
    """Everything that random play returns and shows."""
    history = [env.reset(seed=seed)] if reset else []
    for action in np.random.default_rng(seed).integers(4, size=steps):
        history.append(env.step(action))
        ended = any(history[-1][2:4])
        if env.render_mode:
            history.append(env.render())
        if ended:
            history.append(env.reset())
    return history


def reference(name):
    path = ROOT.parent / "shared" / "reference" / name
    if not path.exists():
        pytest.skip(f"the reference file {name} is not beside this clone")
    return [json.loads(line) for line in path.read_text().splitlines()]


def command(*arguments):
    return [sys.executable, "-m", "pfl", *map(str, arguments)]


def run_pfl(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def plain_move(board, state, direction):
    width, letters = len(board[0]), "".join(board)
    row, col = divmod(state, width)
    row, col = [(row, col - 1), (row + 1, col), (row, col + 1), (row - 1, col)][direction]
    if not (0 <= row < len(board) and 0 <= col < width) or board[row][col] == "T":
        return state
    sleighs = [s for s, letter in enumerate(letters) if letter == "W"]
    entered = row * width + col
    return sleighs[sleighs.index(entered) ^ 1] if entered in sleighs else entered


def plain_hops(board):
    """From each start, the fewest moves to a goal, or None."""
    letters, found = "".join(board), []
    for start in (s for s, letter in enumerate(letters) if letter == "S"):
        hops, queue = {start: 0}, deque([start])
        while queue and letters[queue[0]] != "G":
            state = queue.popleft()
            for after in (plain_move(board, state, direction) for direction in range(4)):
                if after not in hops and letters[after] != "H":
                    hops[after] = hops[state] + 1
                    queue.append(after)
        found.append(hops[queue[0]] if queue else None)
    return found


def plain_backup(P, values, gamma):
    return np.array(
        [
            [
                sum(p * (r + gamma * values[n] * (not end)) for p, n, r, end in P[s][a])
                for a in range(4)
            ]
            for s in range(len(P))
        ]
    )


def linear_program_q(P, gamma):
    """Q* by another method altogether: the least values that no action can improve on."""
    from scipy.optimize import linprog

    count = len(P)
    rows, pay = np.zeros((count, 4, count)), np.zeros((count, 4))
    for state, action in np.ndindex(count, 4):
        rows[state, action, state] -= 1
        for p, after, reward, ends in P[state][action]:
            rows[state, action, after] += gamma * p * (not ends)
            pay[state, action] += p * reward
    tight = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}
    solution = linprog(
        np.ones(count), rows.reshape(-1, count), -pay.ravel(), bounds=(None, None), options=tight
    )
    return plain_backup(P, solution.x, gamma)


class Lava(pfl.Layer):
    """Deadly tiles, which can cut a lake in two."""

    letters = "L"

    def __init__(self, env, prob=0.3):
        super().__init__(env, prob=prob)

    def place(self, lakes, noise):
        return lakes.paint(lakes.where("F") & noise.chance(self.prob), "L")

    def dynamics(self, lakes, tables):
        tables.terminal[lakes.where("L")] = True
        tables.reward[lakes.where("L")] = -2.0
