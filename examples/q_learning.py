"""Tabular Q-learning as a study's learner, with no SB3: q_learning.py [STEPS [SEEDS]]

From the command line: pfl ablate --learner examples/q_learning.py:q_learning --vary rate=0.02,0.1
"""

import sys
from collections import defaultdict

import numpy as np

from pfl.experiments import ablate


def situation(observation):
    """The four tiles next to the agent and the goal's direction, from the egocentric view."""
    planes = observation[:-4].reshape(-1, 5, 5)
    return planes[:, [2, 3, 2, 1], [1, 2, 3, 2]].tobytes() + observation[-4:-2].tobytes()


def q_learning(make_env, seed, steps, rate=0.05, gamma=0.9, epsilon=0.1):
    env, random = make_env(), np.random.default_rng(seed)
    q = defaultdict(lambda: np.full(4, 0.5))

    def policy(state):
        values = q.get(state, np.zeros(4))  # adding no entry, so that it can be scored exactly
        return (best := values == values.max()) / best.sum()

    state = situation(env.reset()[0])
    for _ in range(steps):
        action = random.integers(4) if random.random() < epsilon else q[state].argmax()
        observation, reward, terminated, truncated, _ = env.step(action)
        after = situation(observation)
        target = reward + (0 if terminated else gamma * q[after].max())
        q[state][action] += rate * (target - q[state][action])
        state = situation(env.reset()[0]) if terminated or truncated else after
    # A little chance breaks the loops that a greedy policy without memory falls into.
    return lambda observation: 0.96 * policy(situation(observation)) + 0.01


if __name__ == "__main__":
    rows = ablate(
        "runs/q-learning",
        vary={"mirror_prob": [0, 0.3, 0.6]},
        learner=q_learning,
        steps=int(sys.argv[1]) if sys.argv[1:] else 200_000,
        seeds=int(sys.argv[2]) if sys.argv[2:] else 3,
        test_maps=200,
    )
    for row in rows:
        print(
            "{variant}: {success:.1%}, random {random_success:.1%}, best {best_success:.1%}".format(
                **row
            )
        )
