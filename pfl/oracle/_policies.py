"""Whatever a user calls a policy, as a function from observations to action probabilities."""

from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.grid import Array

Chances = Callable[[Array], Array]  # (n, ...) observations -> (n, 4), in the agent's action order
_ONE_HOT = np.eye(4)


def as_chances(policy: Any, space: gym.Space[Any], deterministic: bool) -> Chances:
    if hasattr(policy, "predict"):
        chances = _from_model(policy, deterministic)
    elif callable(policy):
        chances = _from_callable(policy)
    else:
        chances = _from_table(policy, space)
    return (lambda seen: _ONE_HOT[chances(seen).argmax(axis=1)]) if deterministic else chances


def _from_model(model: Any, deterministic: bool) -> Chances:
    network = getattr(model, "policy", model)
    if deterministic or not hasattr(network, "get_distribution"):
        return lambda seen: _ONE_HOT[model.predict(seen, deterministic=True)[0]]

    def chances(seen: Array) -> Array:
        import torch

        network.set_training_mode(False)
        with torch.no_grad():
            distribution = network.get_distribution(network.obs_to_tensor(seen)[0]).distribution
        return distribution.logits.double().softmax(-1).cpu().numpy()

    return chances


def _from_callable(policy: Callable[[Any], Any]) -> Chances:
    def one(observation: Any) -> Array:
        answer = policy(observation)
        if np.ndim(answer) == 0:
            return _ONE_HOT[checks.action(answer, "the policy's action")]
        return _probabilities(np.asarray(answer), (4,), "an action, or 4 probabilities")

    return lambda seen: np.array([one(o) for o in (seen.tolist() if seen.ndim == 1 else seen)])


def _from_table(policy: Any, space: gym.Space[Any]) -> Chances:
    if not isinstance(space, gym.spaces.Discrete):
        raise ValueError(f"a table needs index observations, but the env's are {space}")
    table, count = np.asarray(policy), int(space.n)
    if table.shape == (count,) and table.dtype.kind in "iu" and not (table.astype(int) & ~3).any():
        table = _ONE_HOT[table]
    allowed = f"{count} actions, ({count}, 4) probabilities, a callable or an SB3 model"
    table = _probabilities(table, (count, 4), allowed + " (for Q values, pass their argmax)")
    return lambda seen: table[seen]


def _probabilities(array: Array, shape: tuple[int, ...], allowed: str) -> Array:
    if not (
        array.shape == shape
        and array.dtype.kind in "iuf"
        and array.min() >= 0
        and np.allclose(array.sum(axis=-1), 1, atol=1e-5)
    ):
        checks.refuse("the policy", array, allowed)
    array = array.astype(np.float64)
    return array / array.sum(axis=-1, keepdims=True)
