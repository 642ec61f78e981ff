"""Several agents on one lake: where they are, how they move, and what they see.

Agents are numbers here. The per-step loops use no NumPy, which would be slower for small crowds.
"""

from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core.grid import GOAL, START
from pfl.core.scalar import ScalarLake
from pfl.core.scene import Scene
from pfl.core.view import Company, View
from pfl.core.world import World
from pfl.multi_agent.collisions import blocked_agents, start_positions
from pfl.multi_agent.payoffs import consume_goals


class Agents:
    """They take their lakes and their uniforms exactly as a single env does."""

    def __init__(
        self, world: World, count: int, blocking: bool, consuming: bool, share_fog: bool
    ) -> None:
        self.count, self.stack = count, world.stack
        self._blocking, self._consuming = blocking, consuming
        self._trails = [0] * count if share_fog else list(range(count))
        self.play = ScalarLake(world, max(self._trails) + 1)
        self.play.draw_from(np.random.default_rng())
        self.positions: list[int] = []
        self.done: list[bool] = []
        self._last_actions: list[int | None] = []
        self._claimed: set[int] = set()

    def reset(self, seed: int | None, options: Any) -> None:
        play = self.play
        starts = play.begin_episode(seed, options).tolist()
        if seed is not None:
            play.draw_from(np.random.default_rng(seed))
        self.positions = start_positions(starts, self.count, play.uniform)
        self.done, self._last_actions = [False] * self.count, [None] * self.count
        self._claimed = set()
        for trail, state in zip(self._trails, self.positions):
            play.mark(state, trail=trail)

    def move(self, agents: list[int], actions: list[int]) -> dict[int, float]:
        """Moves those of `agents` that are still playing, and returns what each of them earned."""
        play, positions, done = self.play, self.positions, self.done
        origin, tables, aim, last = play.origin, play.tables, play.aim, self._last_actions
        tiles, terminal = tables.tiles, tables.terminal
        directions, targets = {}, {}
        for agent, action in zip(agents, actions):
            if not done[agent]:
                last[agent], directions[agent], targets[agent] = aim(positions[agent], action)

        def holds_many(state: int) -> bool:
            return terminal[origin + state] or tiles[origin + state] == START

        if self._blocking and len(targets) > 1:
            for agent in blocked_agents(positions, targets, holds_many, play.uniform):
                targets[agent], directions[agent] = positions[agent], -1

        earned, mark, trails = {}, play.mark, self._trails
        for agent, state in targets.items():
            mark(state, positions[agent], directions[agent], trails[agent])
            positions[agent], done[agent] = state, terminal[origin + state]
            earned[agent] = tables.reward[origin + state]
        if self._consuming:
            arrivals = {agent: state for agent, state in targets.items() if self.won(agent)}
            consume_goals(earned, arrivals, self._claimed)
        return earned

    def won(self, agent: int) -> bool:
        return self.play.tables.tiles[self.play.origin + self.positions[agent]] == GOAL

    def report(self, agents: list[int]) -> tuple[Any, list[dict[str, Any]]]:
        """The observations and the infos of `agents`."""
        play, tables = self.play, self.play.tables
        states = list(map(self.positions.__getitem__, agents))
        if self.stack.observes:
            seen: Any = self.stack.observe(self.view(agents))
        elif tables.observation is not None:
            seen = [np.int64(tables.observation[play.origin + state]) for state in states]
        else:
            seen = np.array(states, np.int64).flat  # PettingZoo's tests want NumPy integers
        informed = tables.infos or self.stack.lake_informers
        return seen, list(map(play.info, states)) if informed else [{} for _ in states]

    def view(self, agents: list[int]) -> View:
        if self.play.number is None:
            raise gym.error.ResetNeeded("call reset() first")
        watchers, positions = np.array(agents), np.array([self.positions])
        claimed = np.zeros((1, self.play.world.tiles), bool)
        claimed[0, list(self._claimed)] = True
        company = Company(positions, ~np.array([self.done]), claimed, 0 * watchers, watchers)
        return self.play.view(positions[0, watchers], np.take(self._trails, watchers), company)

    def scene(self) -> Scene:
        hidden: Any = self.stack.hidden(self.view(list(range(self.count))))
        agents = tuple(zip(self.positions, self._last_actions))
        scene = self.play.lake.scene(agents, None if hidden is None else hidden.all(axis=0))
        if not self._claimed:
            return scene
        low, high = scene.goal_range
        values = {**scene.goal_values, **dict.fromkeys(self._claimed, 0.0)}
        return replace(scene, goal_values=values, goal_range=(min(low, 0.0), max(high, 0.0)))
