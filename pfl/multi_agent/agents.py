"""Several agents on one lake: where they are, how they move, and what they see.

Agents are numbers here. The per-step loops use no NumPy, which would be slower for small crowds.
"""

from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from pfl.core.model.grid import START, Array
from pfl.core.model.observations import one_by_one
from pfl.core.model.scene import Scene
from pfl.core.model.view import STOOD, TOUCHED, View
from pfl.core.play.luck import luck_of
from pfl.core.play.scalar import ScalarLake
from pfl.core.play.state import EpisodeState, scene_of, view
from pfl.core.world import World
from pfl.game.rules import Rules
from pfl.game.transition import joint_step
from pfl.multi_agent.scalar_rules import blocked_agents, consume_goals, shared_out, start_positions

_NO_TIME = np.zeros(1, np.int64)  # the env keeps it


class Agents:
    """One episode of `EpisodeState`, as lists. It takes lakes and uniforms as a single env does."""

    def __init__(self, world: World, rules: Rules) -> None:
        self.count, self.rules = rules.agents, rules
        self._trails = [0] * self.count if rules.share_fog else list(range(self.count))
        self.play = ScalarLake(world, max(self._trails) + 1)
        self.play.draw_from(np.random.default_rng(), ahead=True)
        self.positions: list[int] = []
        self.done: list[bool] = []
        self.won = [False] * self.count
        self._actions: list[int] = []  # the last ones, in the agents' own terms
        self._rewards: list[float] = []
        self._claimed: set[int] = set()

    def reset(self, seed: int | None, options: Any) -> None:
        play = self.play
        starts = play.begin_episode(seed, options).tolist()
        if seed is not None:
            play.draw_from(np.random.default_rng(seed), ahead=True)
        self.positions = start_positions(starts, self.count, play.uniform)
        self.done, self.won = [False] * self.count, [False] * self.count
        self._actions, self._rewards, self._claimed = [-1] * self.count, [0.0] * self.count, set()
        plain = play.tables.is_plain and not play.world.stack.shares_rewards
        self._by_loops = plain and isinstance(self.rules.rewards, str)
        for trail, state in zip(self._trails, self.positions):
            play.mark(state, trail=trail)

    def move(self, agents: list[int], actions: list[int]) -> Any:
        """Moves those of the listed `agents` that are still playing, and returns their rewards."""
        paid = (self._move_by_loops if self._by_loops else self._move_by_arrays)(agents, actions)
        if self.play.world.stack.reads_last_step:
            for agent, reward in zip(agents, paid):
                self._rewards[agent] = reward
        return paid

    def _move_by_arrays(self, agents: list[int], actions: list[int]) -> list[float]:
        play, chosen = self.play, np.zeros((1, self.count), np.int64)
        chosen[0, agents] = actions
        luck = partial(luck_of, np.array([play.uniform() for done in self.done if not done]))

        def tie_break(envs: Array, rivals: Array) -> Array:
            return np.array([int(play.uniform() * count) for count in rivals.tolist()])

        lakes, rows, now = play.tables.lakes, np.array([play.row]), self._as_arrays(whole=True)
        now, rewards = joint_step(self.rules, lakes, rows, now, chosen, luck, tie_break)
        self.positions, self._actions = now.state[0].tolist(), now.action[0].tolist()
        self.done[:], self.won = now.over[0].tolist(), now.won[0].tolist()
        if now.claimed is not None:
            self._claimed = set(np.flatnonzero(now.claimed).tolist())
        if now.trail is not None:
            play.trail = bytearray(now.trail.data)
        return list(rewards[0, agents].tolist())

    def _move_by_loops(self, agents: list[int], actions: list[int]) -> Any:
        rules: Any = self.rules
        play, positions, done = self.play, self.positions, self.done
        origin, tables, aim, last = play.origin, play.tables, play.aim, self._actions
        tiles, terminal = tables.tiles, tables.terminal
        directions, targets = {}, {}
        for agent, action in zip(agents, actions):
            if not done[agent]:
                last[agent] = action
                _, directions[agent], targets[agent] = aim(positions[agent], action)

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
            if done[agent]:
                self.won[agent] = tables.success[origin + state]
        if rules.consuming:
            arrivals = {
                agent: state for agent, state in targets.items() if done[agent] and self.won[agent]
            }
            consume_goals(earned, arrivals, self._claimed)
        own = [earned.get(agent, 0.0) for agent in agents] if rules.parking else earned.values()
        return shared_out(own, rules.rewards)

    def report(self, agents: list[int]) -> tuple[Any, list[dict[str, Any]]]:
        """The observations and the infos of `agents`."""
        play, tables = self.play, self.play.tables
        states = list(map(self.positions.__getitem__, agents))
        if (stack := play.world.stack).observes:
            seen: Any = one_by_one(stack.observe(self.view(agents)))
        elif tables.observation is not None:
            seen = [np.int64(tables.observation[play.origin + state]) for state in states]
        else:
            seen = np.array(states, np.int64).flat  # PettingZoo's tests want NumPy integers
        if not (tables.infos or stack.lake_informers):
            return seen, [{} for _ in states]
        cut = (self.done[agent] and not tables.is_plain for agent in agents)
        return seen, list(map(play.info, states, cut))

    def view(self, agents: list[int]) -> View:
        if self.play.number is None:
            raise gym.error.ResetNeeded("call reset() first")
        tables, now = self.play.load().lakes.tables, self._as_arrays()
        return view(tables, np.array([self.play.row]), now, np.array(agents))

    def scene(self) -> Scene:
        if self.play.number is None:
            raise gym.error.ResetNeeded("call reset() first")
        return scene_of(self.play.world, self.play.lake, self._as_arrays(whole=True))

    def _as_arrays(self, whole: bool = False) -> EpisodeState:
        """Unless `whole`, only what a view needs."""
        play, action, reward, claimed, trail = self.play, None, None, None, None
        if whole or play.world.stack.reads_last_step:
            action, reward = np.array([self._actions]), np.array([self._rewards])
        if self._claimed or (whole and self.rules.consuming):
            claimed = np.zeros((1, play.world.tiles), bool)
            claimed[0, list(self._claimed)] = True
        if play.trail is not None:
            trail = np.frombuffer(play.trail, np.uint8).reshape(1, -1, play.world.tiles)
        state, over = np.array([self.positions]), np.array([self.done])
        won = np.array([self.won]) if whole else None
        return EpisodeState(state, over, _NO_TIME, action, reward, won, trail, claimed)
