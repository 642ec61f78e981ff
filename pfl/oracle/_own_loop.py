"""A plain callable, played as its user's own loop would: one episode after another."""

import copy
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np

from pfl.core.model.grid import Array
from pfl.oracle._copies import StackCopy
from pfl.oracle._policies import chances_of
from pfl.oracle._purity import Watch
from pfl.oracle._runs import Runs, Tally

_TRIED_RUNS, _TRIED_STEPS = 3, 64


class OwnLoop:
    """It begins with a few runs, which show whether the callable needs this at all.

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
        self._watch: Watch | None = Watch(policy)
        self._asked: list[tuple[Any, Array]] = []
        self._has_changed = False

    def play(self, indices: Array, runs: Runs, tally: Tally) -> str | None:
        """Returns why it had to play them all, or None for a function of the observation."""
        lakes = np.arange(len(indices)).repeat(runs.count)
        tried = np.unique(np.linspace(0, len(lakes) - 1, _TRIED_RUNS).astype(np.intp))
        played = []
        for run in tried.tolist():
            played.append(self._run(indices.item(lakes[run]), runs))
            if self._has_changed:
                break
        reason = self._why_no_function()
        if reason is not None:
            self._watch, order = None, np.delete(lakes, tried[: len(played)])
            rest = (self._run(indices.item(lake), runs) for lake in order)
            for lake, (wins, returns) in zip(
                (*lakes[tried[: len(played)]], *order), chain(played, rest), strict=True
            ):
                tally.add(np.array([lake]), wins[None], np.array([returns]))
        return reason

    def _why_no_function(self) -> str | None:
        assert self._watch is not None
        if self._has_changed or self._watch.has_changed():
            return "being asked changes something in the policy"
        for seen, chances in reversed(self._asked):
            if not np.allclose(chances_of(self._policy(seen)), chances, rtol=0, atol=1e-6):
                return "the policy gave different answers to one observation"
        return None

    def _run(self, index: int, runs: Runs) -> tuple[Array, float]:
        stack, generator, wins, returns = self._stack, self._generator, [], 0.0
        self._room = _TRIED_STEPS
        with stack.shown():
            for episode in range(runs.length):
                forget = runs.forgets(episode, 1, generator).item()
                seen, ended, weight = stack.reset(index, forget, generator), False, 1.0
                while not ended:
                    seen, reward, ended = stack.step(self._act(seen))
                    returns, weight = returns + weight * reward, weight * self._gamma
                wins.append(stack.wins)
        return np.sum(wins, axis=0), returns

    def _act(self, seen: Any) -> int:
        noting = self._watch is not None and self._room > 0 and not self._has_changed
        kept = copy.deepcopy(seen) if noting else None
        answer = self._policy(seen)
        if noting and self._watch:
            self._asked.append((kept, chances_of(answer)))
            self._room -= 1
            if self._room >= _TRIED_STEPS - 4:  # later it could be back as it was, by chance
                self._has_changed = self._watch.has_changed()
        if isinstance(answer, int | np.integer) and 0 <= answer < 4:
            return int(answer)
        chances = chances_of(answer)
        if self._deterministic:
            return int(chances.argmax())
        return int(chances.cumsum()[:3].searchsorted(self._generator.random(), "right"))
