"""Several agents on one lake: where they are, how they move, and what they see.

Agents are numbers here. The per-step loops use no NumPy, which would be slower for small crowds.
"""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core.model.grid import GOAL, START, Array
from pfl.core.model.scene import Scene
from pfl.core.model.view import STOOD, TOUCHED, Company, View
from pfl.core.play.luck import directions_by
from pfl.core.play.scalar import ScalarLake
from pfl.core.world import World
from pfl.game.rules import Rules
from pfl.game.transition import Game, joint_step
from pfl.multi_agent.episodes import with_claimed_goals
from pfl.multi_agent.scalar_rules import blocked_agents, consume_goals, shared_out, start_positions


class Agents:
    """They take their lakes and their uniforms exactly as a single env does."""

    def __init__(self, world: World, rules: Rules) -> None:
        self.count, self.rules = rules.agents, rules
        self._trails = [0] * self.count if rules.share_fog else list(range(self.count))
        self.play = ScalarLake(world, max(self._trails) + 1)
        self.play.draw_from(np.random.default_rng(), ahead=True)
        self.positions: list[int] = []
        self.done: list[bool] = []
        self._last_actions: list[int | None] = []
        self._last_step = np.zeros(self.count, np.int64), np.zeros(self.count)
        self._claimed: set[int] = set()

    def reset(self, seed: int | None, options: Any) -> None:
        play = self.play
        starts = play.begin_episode(seed, options).tolist()
        if seed is not None:
            play.draw_from(np.random.default_rng(seed), ahead=True)
        self.positions = start_positions(starts, self.count, play.uniform)
        self.done, self._last_actions = [False] * self.count, [None] * self.count
        self._claimed, stack = set(), play.world.stack
        if stack.reads_last_step:
            self._last_step = np.full(self.count, -1), np.zeros(self.count)
        plain = play.tables.lakes.tables.blocked_state is None and not stack.shares_rewards
        self._by_loops = plain and isinstance(self.rules.rewards, str)
        for trail, state in zip(self._trails, self.positions):
            play.mark(state, trail=trail)

    def move(self, agents: list[int], actions: list[int]) -> Any:
        """Moves those of the listed `agents` that are still playing, and returns their rewards."""
        if not self.play.world.stack.reads_last_step:
            return (self._move_by_loops if self._by_loops else self._move)(agents, actions)
        chosen = np.where(np.take(self.done, agents), self._last_step[0][agents], actions)
        paid = list((self._move_by_loops if self._by_loops else self._move)(agents, actions))
        self._last_step[0][agents], self._last_step[1][agents] = chosen, paid
        return paid

    def _move(self, agents: list[int], actions: list[int]) -> list[float]:
        play, playing = self.play, ~np.array([self.done])
        chosen = np.zeros((1, self.count), np.int64)
        chosen[0, agents] = actions
        uniforms = np.array([play.uniform() for _ in range(playing.sum())])

        def tie_break(envs: Array, rivals: Array) -> Array:
            return np.array([int(play.uniform() * count) for count in rivals.tolist()])

        claimed = self._claimed_mask() if self.rules.consuming else None
        game = Game(np.array([self.positions]), playing, claimed)
        rows, luck = np.array([play.row]), partial(directions_by, uniforms)
        outcome = joint_step(self.rules, play.tables.lakes, rows, game, chosen, luck, tie_break)
        action, direction, blocked, state, reward, ends, wins = (a[0].tolist() for a in outcome)
        for agent in np.flatnonzero(playing).tolist():
            went = -1 if blocked[agent] else direction[agent]
            play.mark(state[agent], self.positions[agent], went, self._trails[agent])
            self._last_actions[agent], self.done[agent] = action[agent], ends[agent]
            if wins[agent] and self.rules.consuming:
                self._claimed.add(state[agent] % play.world.tiles)
        self.positions = state
        return [reward[agent] for agent in agents]

    def _move_by_loops(self, agents: list[int], actions: list[int]) -> Any:
        rules: Any = self.rules
        play, positions, done = self.play, self.positions, self.done
        origin, tables, aim, last = play.origin, play.tables, play.aim, self._last_actions
        tiles, terminal = tables.tiles, tables.terminal
        directions, targets = {}, {}
        for agent, action in zip(agents, actions):
            if not done[agent]:
                last[agent], directions[agent], targets[agent] = aim(positions[agent], action)

        def holds_many(state: int) -> bool:
            return terminal[origin + state] or tiles[origin + state] == START

        if rules.blocking and len(targets) > 1:
            for agent in blocked_agents(positions, targets, holds_many, play.uniform):
                targets[agent], directions[agent] = positions[agent], -1

        earned, reward, trail, ahead = {}, tables.reward, play.trail, tables.ahead
        for agent, state in targets.items():
            if trail is not None and directions[agent] >= 0:  # `mark`, without a call per agent
                first = self._trails[agent] * tables.area
                trail[first + ahead[4 * positions[agent] + directions[agent]]] |= TOUCHED
                trail[first + state] = STOOD
            positions[agent], done[agent] = state, terminal[origin + state]
            earned[agent] = reward[origin + state]
        if rules.consuming:
            arrivals = {agent: state for agent, state in targets.items() if self.won(agent)}
            consume_goals(earned, arrivals, self._claimed)
        own = [earned.get(agent, 0.0) for agent in agents] if rules.parking else earned.values()
        return shared_out(own, rules.rewards)

    def won(self, agent: int) -> bool:
        return self.play.tables.tiles[self.play.origin + self.positions[agent]] == GOAL

    def report(self, agents: list[int]) -> tuple[Any, list[dict[str, Any]]]:
        """The observations and the infos of `agents`."""
        play, tables = self.play, self.play.tables
        states = list(map(self.positions.__getitem__, agents))
        if (stack := play.world.stack).observes:
            view = self.view(agents)
            if stack.reads_last_step:
                view.last_action, view.last_reward = (last[agents] for last in self._last_step)
            seen: Any = stack.observe(view)
        elif tables.observation is not None:
            seen = [np.int64(tables.observation[play.origin + state]) for state in states]
        else:
            seen = np.array(states, np.int64).flat  # PettingZoo's tests want NumPy integers
        informed = tables.infos or stack.lake_informers
        return seen, list(map(play.info, states)) if informed else [{} for _ in states]

    def view(self, agents: list[int]) -> View:
        if self.play.number is None:
            raise gym.error.ResetNeeded("call reset() first")
        watchers, positions = np.array(agents), np.array([self.positions])
        tiles = positions if self._by_loops else positions % self.play.world.tiles
        claimed = self._claimed_mask() if self._claimed else None
        company = Company(tiles, ~np.array([self.done]), claimed, 0 * watchers, watchers)
        return self.play.view(positions[0, watchers], np.take(self._trails, watchers), company)

    def scene(self) -> Scene:
        hidden: Any = self.play.world.stack.hidden(self.view(list(range(self.count))))
        agents = tuple(zip(self.positions, self._last_actions))
        scene = self.play.lake.scene(agents, None if hidden is None else hidden.all(axis=0))
        return with_claimed_goals(scene, list(self._claimed))

    def _claimed_mask(self) -> Array:
        claimed = np.zeros((1, self.play.world.tiles), bool)
        claimed[0, list(self._claimed)] = True
        return claimed
