"""Scores from played episodes, for whatever cannot be scored exactly."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from pfl.core.model.grid import GOAL, Array
from pfl.core.model.view import STOOD, View
from pfl.core.play.luck import directions_by
from pfl.core.play.step import extend_trails, step
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World
from pfl.oracle._policies import Player

_NOBODY = np.zeros(0, np.intp)


class Episodes(Protocol):
    """A batch of episodes that have just begun. `playing` picks those that go on, in order."""

    def observe(self, playing: Array) -> Any: ...

    def step(self, playing: Array, actions: Array) -> tuple[Array, Array, Array]:
        """The rewards, who is on a goal, and whose episode has ended."""


class LayerEpisodes:
    """One episode on each of `rows`, through the layers' own hooks. They share their lakes."""

    def __init__(
        self, world: World, lakes: CompiledLakes, generator: np.random.Generator, rows: Array
    ) -> None:
        self._stack, self._tables, self._rows = world.stack, lakes.tables, rows
        self._generator, count = generator, len(rows)
        self._state = lakes.starts[rows, generator.integers(lakes.start_counts[rows])]
        self._last_action, self._last_reward = np.full(count, -1), np.zeros(count)
        self._trail = None
        if world.stack.observes_hidden:
            self._trail = np.zeros((count, world.tiles), np.uint8)
            self._trail[np.arange(count), self._state] = STOOD

    def observe(self, playing: Array) -> Array:
        trail = None if self._trail is None else self._trail[playing]
        view = View(self._tables, self._rows[playing], self._state[playing], trail)
        view.last_action, view.last_reward = self._last_action[playing], self._last_reward[playing]
        return self._stack.observe(view)

    def step(self, playing: Array, actions: Array) -> tuple[Array, Array, Array]:
        tables, before = self._tables, self._state[playing]
        origin = self._rows[playing] * tables.tiles.shape[1]
        luck = partial(directions_by, self._generator.random(len(playing)))
        moved = step(tables, origin, before, actions, luck, _NOBODY)
        if self._trail is not None:
            movers = np.arange(len(playing))
            extend_trails(self._trail, playing, tables.shape, before, moved, movers)
        self._state[playing] = moved.state
        self._last_action[playing], self._last_reward[playing] = actions, moved.reward
        return moved.reward, tables.tiles.take(origin + moved.state) == GOAL, moved.terminated


def sampled_scores(
    begin: Callable[[Array], Episodes],
    new_player: Callable[[int], Player],
    generator: np.random.Generator,
    *,
    lakes: int,
    episodes: int,
    horizon: int,
    side_by_side: int,
) -> Array:
    """(3, lake) means of success, of the return, and of its square."""
    totals = np.zeros((3, lakes))
    for first in range(0, lakes * episodes, side_by_side):
        rows = np.arange(first, min(first + side_by_side, lakes * episodes)) // episodes
        batch, player = begin(rows), new_player(len(rows))
        playing, won, returns = np.arange(len(rows)), np.zeros(len(rows), bool), np.zeros(len(rows))
        for _ in range(horizon):
            cuts = player(batch.observe(playing), playing).cumsum(axis=1)[:, :3]
            actions = (generator.random((len(cuts), 1)) >= cuts).sum(axis=1)
            rewards, on_goal, ended = batch.step(playing, actions)
            returns[playing] += rewards
            won[playing] |= on_goal
            if not len(playing := playing[~ended]):
                break
        totals += [np.bincount(rows, scores, lakes) for scores in (won, returns, returns**2)]
    return totals / episodes
