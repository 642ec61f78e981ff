"""Whatever a user calls a policy, as a function from observations to action probabilities."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core import checks
from pfl.core.model.grid import Array
from pfl.oracle._purity import Watch

# Observations are an (n, ...) array, or a list: of dicts, or of what other wrappers made.
Chances = Callable[[Any], Array]  # observations -> (n, 4), in the agent's action order
Player = Callable[[Any, Array], Array]  # the same, given which episodes of a batch they are from
_ONE_HOT = np.eye(4)


@dataclass(frozen=True)
class WithMemory:
    """Says that a policy remembers: `evaluate(WithMemory(MyAgent), env)`.

    Attributes:
        new_agent: Called with no arguments for each episode, or trial. It returns a new callable,
            which gets the observations in order, and answers with an action or 4 probabilities.
    """

    new_agent: Callable[[], Callable[[Any], Any]]

    def __post_init__(self) -> None:
        if not callable(self.new_agent):
            checks.refuse("new_agent", self.new_agent, "a class or function that makes an agent")


def has_memory(policy: Any, space: gym.Space[Any]) -> bool:
    """Whether it says so, or returns a state from `predict`, as SB3's recurrent models do."""
    if not hasattr(policy, "predict"):
        return isinstance(policy, WithMemory)
    if hasattr(_network(policy), "get_distribution"):
        return hasattr(_network(policy), "lstm_actor")
    blank = gym.vector.utils.create_empty_array(space, 1)
    return policy.predict(blank, deterministic=True)[1] is not None


def as_chances(policy: Any, space: gym.Space[Any], deterministic: bool) -> Chances:
    """For a policy without memory."""
    if has_memory(policy, space):
        raise ValueError("this policy has memory, and only a memoryless one can be used here")
    if hasattr(policy, "predict"):
        watch, ask = Watch(policy), _from_model(policy, deterministic)
        return lambda seen: watch.after(ask(seen))
    chances = _from_callable(policy) if callable(policy) else _from_table(policy, space)
    return _likeliest(chances) if deterministic else chances


def is_plain_callable(policy: Any) -> bool:
    return callable(policy) and not hasattr(policy, "predict")


def takes_masks(policy: Any) -> bool:
    """Whether it is a model that is told which actions it may take, as `MaskablePPO` is."""
    predict = getattr(policy, "predict", None)
    return predict is not None and "action_masks" in inspect.signature(predict).parameters


def masked(chances: Array, masks: Array, deterministic: bool) -> Array:
    """What such a model does, given its chances without the masks."""
    allowed = (chances + 1e-300) * masks
    return _ONE_HOT[allowed.argmax(axis=1)] if deterministic else allowed / allowed.sum(1)[:, None]


def chances_of(answer: Any) -> Array:
    """(4,) from one answer of a callable."""
    return _answers([answer], 1)[0]


def as_players(policy: Any, space: gym.Space[Any], deterministic: bool) -> Callable[[int], Player]:
    """Gives a player for so many new episodes. Episodes may drop out of its calls, for good."""
    if not has_memory(policy, space):
        chances = as_chances(policy, space, deterministic)
        return lambda count: lambda seen, episodes: chances(seen)
    if not isinstance(policy, WithMemory) and not hasattr(_network(policy), "lstm_actor"):
        return lambda count: _from_stateful_model(policy, count, deterministic)

    def new_player(count: int) -> Player:
        player = (_from_agents if isinstance(policy, WithMemory) else _from_lstm)(policy, count)
        return _likeliest(player) if deterministic else player

    return new_player


def _likeliest(chances: Callable[..., Array]) -> Callable[..., Array]:
    return lambda *arguments: _ONE_HOT[chances(*arguments).argmax(axis=1)]


def _network(model: Any) -> Any:
    return getattr(model, "policy", model)


def _from_model(model: Any, deterministic: bool) -> Chances:
    network = _network(model)
    if deterministic or not hasattr(network, "get_distribution"):
        return lambda seen: _ONE_HOT[model.predict(_stacked(seen), deterministic=True)[0]]
    network.set_training_mode(False)

    def chances(seen: Any) -> Array:
        import torch

        with torch.no_grad():
            return _softmax(network.get_distribution(network.obs_to_tensor(_stacked(seen))[0]))

    return chances


def _from_lstm(model: Any, count: int) -> Player:
    import torch

    network = _network(model)
    network.set_training_mode(False)
    layers, _, size = network.lstm_hidden_state_shape
    memory = torch.zeros((2, layers, count, size), device=network.device)  # hidden and cell

    def player(seen: Any, episodes: Array) -> Array:
        observations, rows = network.obs_to_tensor(_stacked(seen))[0], torch.tensor(episodes)
        no_resets = torch.zeros(len(rows), device=network.device)
        with torch.no_grad():
            answer, after = network.get_distribution(
                observations, tuple(memory[:, :, rows]), no_resets
            )
        memory[:, :, rows] = torch.stack(after)
        return _softmax(answer)

    return player


def _from_stateful_model(model: Any, count: int, deterministic: bool) -> Player:
    """Only the model knows the axes of its state, so finished episodes stay in the batch."""
    latest: list[Any] = [None] * count
    state = None

    def player(seen: Any, episodes: Array) -> Array:
        nonlocal state
        for episode, observation in zip(episodes.tolist(), seen, strict=True):
            latest[episode] = observation
        starting = np.full(count, state is None)
        actions, state = model.predict(
            _stacked(latest), state=state, episode_start=starting, deterministic=deterministic
        )
        return _ONE_HOT[np.asarray(actions)[episodes]]

    return player


def _softmax(answer: Any) -> Array:
    return answer.distribution.logits.double().softmax(-1).cpu().numpy()


def _stacked(seen: Any) -> Any:
    if isinstance(seen[0], dict):
        return {key: _stacked([one[key] for one in seen]) for key in seen[0]}
    return np.asarray(seen)


def _from_callable(policy: Callable[[Any], Any]) -> Chances:
    watch = Watch(policy)

    def chances(seen: Any) -> Array:
        answers = (watch.now_and_then(policy(one)) for one in _one_by_one(seen))
        return watch.now_and_then(_answers(answers, len(seen)), calls=len(seen))

    return chances


def _from_agents(policy: WithMemory, count: int) -> Player:
    agents = [policy.new_agent() for _ in range(count)]
    if not callable(agents[0]):
        checks.refuse("what new_agent returns", agents[0], "a callable, which takes an observation")
    if len({id(getattr(agent, "__self__", agent)) for agent in agents}) < count:
        raise ValueError(
            "new_agent returned one agent twice, but episodes are played side by side and each "
            "needs its own; return a new one, or a copy.deepcopy of it"
        )

    def player(seen: Any, episodes: Array) -> Array:
        pairs = zip(episodes.tolist(), _one_by_one(seen), strict=True)
        return _answers((agents[episode](one) for episode, one in pairs), len(episodes))

    return player


def _one_by_one(seen: Any) -> Iterable[Any]:
    return seen.tolist() if isinstance(seen, np.ndarray) and seen.ndim == 1 else seen


def _answers(answers: Iterable[Any], count: int) -> Array:
    chances, allowed = np.zeros((count, 4)), "an action, or 4 probabilities"
    for row, answer in enumerate(answers):
        if type(answer) is int or (array := np.asarray(answer)).ndim == 0:
            chances[row, checks.action(answer, "the policy's action")] = 1
        elif array.shape == (4,) and array.dtype.kind in "iuf":
            chances[row] = array
        else:
            checks.refuse("the policy's answer", answer, allowed)
    if not (valid := _are_chances(chances)).all():
        checks.refuse("the policy's answer", chances[valid.argmin()].tolist(), allowed)
    return chances / chances.sum(axis=1, keepdims=True)


def _from_table(policy: Any, space: gym.Space[Any]) -> Chances:
    if not isinstance(space, gym.spaces.Discrete):
        raise ValueError(f"a table needs index observations, but the env's are {space}")
    table, count = np.asarray(policy), int(space.n)
    if table.shape == (count,) and table.dtype.kind in "iu" and not (table.astype(int) & ~3).any():
        table = _ONE_HOT[table]
    if not (table.shape == (count, 4) and table.dtype.kind in "iuf" and _are_chances(table).all()):
        allowed = f"{count} actions, ({count}, 4) probabilities, a callable or an SB3 model"
        checks.refuse("the policy", table, allowed + " (for Q values, pass their argmax)")
    table = table.astype(np.float64)
    table /= table.sum(axis=1, keepdims=True)
    return lambda seen: table.take(seen, axis=0)


def _are_chances(rows: Array) -> Array:
    return (rows.min(axis=1) >= 0) & (np.abs(rows.sum(axis=1) - 1) <= 2e-5)
