"""Scores from episodes that are played side by side, for whatever cannot be scored exactly."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.observations import one_by_one
from pfl.core.play.luck import luck_drawn
from pfl.core.play.state import ALL, EpisodeState, endings, observe, reset, step, within_trial
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World
from pfl.oracle._policies import Player
from pfl.oracle._runs import Runs


class Episodes(Protocol):
    """A batch of episodes, or of trials, that only ever shrinks to those that go on.

    Attributes:
        wins: (run, episode of a trial) counts so far.
    """

    wins: Array

    def begin(self, forget: Array) -> None: ...

    def observe(self) -> Any: ...

    def masks(self) -> Array: ...

    def step(self, playing: Array, actions: Array) -> tuple[Array, Array]:
        """The rewards of the runs `playing`, and a mask of those that have ended, and drop out."""


class LayerEpisodes:
    """A run on each of `rows`, through the layers' own hooks. They share their lakes."""

    def __init__(
        self, world: World, lakes: CompiledLakes, generator: np.random.Generator, rows: Array
    ) -> None:
        self._world, self._lakes, self._generator, self._all_rows = world, lakes, generator, rows
        blank = EpisodeState.blank(world, len(rows))
        self._at_end = blank._replace(won=np.zeros(len(rows), bool))  # for its trails
        self.wins = np.zeros((len(rows), world.trial_episodes or 1))

    def begin(self, forget: Array) -> None:
        self._rows = self._all_rows
        self._now = reset(self._at_end, ALL, self._starts(ALL), forget)

    def observe(self) -> Any:
        return one_by_one(observe(self._world, self._lakes.tables, self._rows, self._now))

    def masks(self) -> Array:
        return self._lakes.infos["action_mask"][self._rows, self._now.state]

    def step(self, playing: Array, actions: Array) -> tuple[Array, Array]:
        world, before, luck = self._world, self._now, partial(luck_drawn, self._generator)
        now, rewards = step(self._lakes.tables, self._rows * world.states, before, actions, luck)
        if world.trial_episodes:
            now = within_trial(world, before, now, self._starts)
            ended = endings(world, now)[0]
            self.wins[playing, now.in_trial] += now.won & now.over
        else:
            ended = now.over | (now.time >= world.time_limit)
            self.wins[playing, 0] += now.won & ended
        self._now = now
        if ended.any():
            if now.trail is not None:
                self._at_end.trail[playing[ended]] = now.trail[ended]
            self._now, self._rows = now.take(~ended), self._rows[~ended]
        return rewards, ended

    def _starts(self, which: Any) -> Array:
        rows = self._rows[which]
        return self._lakes.starts[rows, self._generator.integers(self._lakes.start_counts[rows])]


def play_runs(
    batch: Episodes,
    new_player: Callable[[int], Player],
    with_masks: Callable[[Array, Array], Array] | None,
    runs: Runs,
    gamma: float,
    generator: np.random.Generator,
) -> Array:
    """(run,) total returns. The wins are then in `batch`."""
    count = len(batch.wins)
    returns = np.zeros(count)
    for episode in range(runs.length):
        batch.begin(runs.forgets(episode, count, generator))
        playing, player, weight = np.arange(count), new_player(count), 1.0
        while len(playing):
            chances = player(batch.observe(), playing)
            if with_masks:
                chances = with_masks(chances, batch.masks())
            actions = (generator.random((len(chances), 1)) >= chances.cumsum(axis=1)[:, :3]).sum(1)
            rewards, ended = batch.step(playing, actions)
            returns[playing] += weight * rewards
            playing, weight = playing[~ended], weight * gamma
    return returns
