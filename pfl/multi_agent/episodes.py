"""The running episodes of many shared lakes."""

from typing import Any

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.observations import each
from pfl.core.play.state import EpisodeState, observe
from pfl.core.world import World
from pfl.game.rules import Rules
from pfl.game.transition import joint_step
from pfl.vector.batch import Group
from pfl.vector.episodes import Episodes


class SharedEpisodes(Episodes):
    def __init__(self, world: World, count: int, render_mode: str | None, rules: Rules) -> None:
        super().__init__(world, count, render_mode, 1 if rules.share_fog else rules.agents)
        self.rules = rules
        claimed = np.zeros((count, world.tiles), bool) if rules.consuming else None
        self.now = self.now._replace(won=np.zeros_like(self.now.over), claimed=claimed)

    def observe_slots(self, slots: Array) -> Any:
        """(slot, ...) observations, for some places among all (env, agent) slots."""
        lakes = self.lakes
        if lakes.older:
            return each(lambda seen: seen[np.divmod(slots, self.rules.agents)], self.observe())
        return observe(lakes.world, lakes.prefetcher.lakes.tables, lakes.rows, self.now, slots)

    def _starts(self, group: Group) -> Array:
        """Spreads the agents over the starts as evenly as possible, favouring no id."""
        lakes, rows = group.lakes, self.lakes.rows.take(group.envs)
        starts, counts = (
            lakes.starts[rows, : self.most_starts(group)],
            lakes.start_counts[rows, None],
        )
        if starts.shape[1] == 1:
            return starts
        padding = np.arange(starts.shape[1]) >= counts
        shuffled = (self.generator.random(starts.shape) + padding).argsort(axis=1)
        turns = self.generator.random((len(rows), self.rules.agents)).argsort(axis=1) % counts
        return np.take_along_axis(starts, np.take_along_axis(shuffled, turns, axis=1), axis=1)

    def _step(self, actions: Array, group: Group) -> tuple[EpisodeState, Array]:
        def tie_break(envs: Array, rivals: Array) -> Array:
            return (self.generator.random(len(rivals)) * rivals).astype(np.intp)

        envs, luck = group.envs, self.luck(group)
        rows, now = self.lakes.rows[envs], self.now.take(envs)
        return joint_step(self.rules, group.lakes, rows, now, actions[envs], luck, tie_break)
