"""Slow scores to test the oracle against. They use nothing but `step`, `reset` and `P`."""

import numpy as np

from tests.support import plain_backup


def monte_carlo(env, new_agent, number, episodes):
    """Success and return. An agent answers with an action or with four probabilities."""
    env.reset(options=None if number is None else {"map_index": number})
    outcomes, generator = [], np.random.default_rng(0)
    for episode in range(episodes):
        agent, total, ended = new_agent(), 0, False
        observation, _ = env.reset(seed=episode)
        while not ended:
            action = agent(observation)
            if np.ndim(action):
                action = int(np.searchsorted(np.cumsum(action)[:3], generator.random(), "right"))
            observation, reward, terminated, truncated, _ = env.step(action)
            total, ended = total + reward, terminated or truncated
        outcomes.append((env.unwrapped.desc.flat[env.unwrapped.tile] == b"G", total))
    return np.mean(outcomes, axis=0)


def by_induction(env, table, horizon):
    """Success, return, best success and best return of a (state, action) table, on this lake."""
    core = env.unwrapped
    is_goal = (core.desc.ravel() == b"G").tolist()

    def won(state, after):
        return is_goal[after % len(is_goal)] and not is_goal[state % len(is_goal)]

    paying = {s: [core.P[s][a] for a in range(4)] for s in range(len(core.P))}
    winning = {
        s: [[(p, n, won(s, n), end) for p, n, _, end in move] for move in moves]
        for s, moves in paying.items()
    }
    scores = []
    for choose in (lambda q: (q * table).sum(axis=1), lambda q: q.max(axis=1)):
        for model in (winning, paying):
            values = np.zeros(len(model))
            for _ in range(horizon):
                values = choose(plain_backup(model, values, 1))
            scores.append(values @ core.initial_state_distrib)
    return scores
