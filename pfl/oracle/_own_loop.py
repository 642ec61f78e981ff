"""A plain callable, played as its user's own loop would: one episode after another."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np

from pfl.core.model.grid import Array
from pfl.oracle._copies import StackCopy
from pfl.oracle._policies import chances_of
from pfl.oracle._purity import Watch
from pfl.oracle._runs import Runs, Tally

_TRIED_LAKES = 3
_NOTED_STEPS = 64  # of each tried episode, to be asked again
_WATCHED_STEPS = 4  # by the episode's end, it could be back as it was


class OwnLoop:
    """It first tries an episode on a few lakes, which shows whether the callable needs this at all.

    Asking about states in any other order could spoil what it remembers.
    """

    def __init__(
        self,
        policy: Callable[[Any], Any],
        stack: StackCopy,
        deterministic: bool,
        gamma: float,
        generator: np.random.Generator,
    ) -> None:
        self._policy, self._stack, self._deterministic = policy, stack, deterministic
        self._gamma, self._generator = gamma, generator
        self._watch, self._has_changed = Watch(policy), False
        self._noted: list[tuple[Any, Array]] | None = None

    def need(self, indices: Array) -> tuple[str, int, Any] | None:
        """Why it is no function of the observation, and the lake and episode that showed it."""
        for lake in np.linspace(0, len(indices) - 1, _TRIED_LAKES).astype(int).tolist():
            self._noted = noted = list[tuple[Any, Array]]()
            episode = self._episode(indices.item(lake), forget=True)
            self._noted = None
            if self._has_changed or self._watch.has_changed():
                return "being asked changes something in the policy", lake, episode
            if self._watch.has_drawn():
                return "the policy draws lots", lake, episode
            for seen, chances in reversed(noted):
                if not np.allclose(chances_of(self._policy(seen)), chances, rtol=0, atol=1e-6):
                    return "the policy gave different answers to one observation", lake, episode
        return None

    def play(self, indices: Array, runs: Runs, tally: Tally, lake: int, first: Any) -> None:
        """Goes on from the `first` episode, on `lake`."""
        played = [first]
        for row in np.roll(np.arange(len(indices)), -lake).repeat(runs.count):
            while len(played) < runs.length:
                forget = runs.forgets(len(played), 1, self._generator).item()
                played.append(self._episode(indices.item(row), forget))
            wins, returns = zip(*played, strict=True)
            tally.add(np.array([row]), np.sum(wins, axis=0)[None], np.array([sum(returns)]))
            played = []

    def _episode(self, index: int, forget: bool) -> tuple[list[bool], float]:
        stack, total, weight = self._stack, 0.0, 1.0
        with stack.shown():
            seen, ended = stack.reset(index, forget, self._generator), False
            while not ended:
                seen, reward, ended = stack.step(self._act(seen))
                total, weight = total + weight * reward, weight * self._gamma
        return stack.wins, total

    def _act(self, seen: Any) -> int:
        if self._noted is None or len(self._noted) == _NOTED_STEPS:
            answer = self._policy(seen)
        else:
            kept, answer = copy.deepcopy(seen), self._policy(seen)
            self._noted.append((kept, chances_of(answer)))
            if len(self._noted) <= _WATCHED_STEPS:
                self._has_changed |= self._watch.has_changed()
        if isinstance(answer, int | np.integer) and 0 <= answer < 4:
            return int(answer)
        chances = chances_of(answer)
        if self._deterministic:
            return int(chances.argmax())
        return int(chances.cumsum()[:3].searchsorted(self._generator.random(), "right"))
