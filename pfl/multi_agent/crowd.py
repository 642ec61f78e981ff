"""Several agents on one lake: where they are, how they move, and what they see.

Agents are numbers here. The per-step loops use no NumPy, which would be slower for small crowds.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pfl.core.env import LakeEnv
from pfl.core.grid import GOAL, START
from pfl.core.scalar import ScalarTables
from pfl.core.scene import Scene
from pfl.core.view import STOOD, TOUCHED, View
from pfl.multi_agent.collisions import blocked_agents, start_positions
from pfl.multi_agent.payoffs import consume_goals


class Crowd:
    """Takes its lakes and its uniforms from a core of its own, exactly as a single env does."""

    def __init__(
        self, core: LakeEnv, count: int, blocking: bool, consuming: bool, share_fog: bool
    ) -> None:
        self.core, self.count, self.stack = core, count, core._catalogue.stack
        self._blocking, self._consuming = blocking, consuming
        core._trail_rows = 1 if share_fog else count
        tiles = core._catalogue.tiles
        self._trail_origins = [0 if share_fog else agent * tiles for agent in range(count)]
        self.positions: list[int] = []
        self.done: list[bool] = []
        self._last_actions: list[int | None] = []
        self._claimed: set[int] = set()

    def reset(self, seed: int | None, options: Any) -> None:
        core = self.core
        starts = core._begin_episode(seed, options).all_starts(core._row)
        self.positions = start_positions(starts, self.count, core._uniform)
        self.done, self._last_actions = [False] * self.count, [None] * self.count
        self._claimed = set()
        if core._trail is not None:
            for first, state in zip(self._trail_origins, self.positions):
                core._trail[first + state] = STOOD

    def move(self, agents: list[int], actions: list[int]) -> dict[int, float]:
        """Moves those of `agents` that are still playing, and returns what each of them earned."""
        core, tables, positions, done = self.core, self._tables(), self.positions, self.done
        origin, tiles, terminal = core._origin, tables.tiles, tables.terminal
        if tables.action is not None:
            actions = [tables.action[4 * core._row + action] for action in actions]
        moves, targets, next_state = {}, {}, tables.next_state[4 * origin :]
        for agent, action in zip(agents, actions):
            if not done[agent]:
                self._last_actions[agent], state = action, positions[agent]
                uniform = core._uniforms.pop() if core._uniforms else core._uniform()
                if tiles[origin + state] in tables.cuts:
                    action = tables.direction(origin + state, action, uniform)
                moves[agent] = move = 4 * state + action
                targets[agent] = next_state[move]

        def holds_many(state: int) -> bool:
            return terminal[origin + state] or tiles[origin + state] == START

        if self._blocking and len(targets) > 1:
            for agent in blocked_agents(positions, targets, holds_many, core._uniform):
                targets[agent] = positions[agent]
                del moves[agent]

        earned, trail = {}, core._trail
        for agent, state in targets.items():
            positions[agent], done[agent] = state, terminal[origin + state]
            earned[agent] = tables.reward[origin + state]
            if trail is not None and agent in moves:
                first = self._trail_origins[agent]
                trail[first + tables.ahead[moves[agent]]] |= TOUCHED
                trail[first + state] = STOOD
        if self._consuming:
            arrivals = {agent: state for agent, state in targets.items() if self.won(agent)}
            consume_goals(earned, arrivals, self._claimed)
        return earned

    def won(self, agent: int) -> bool:
        return self._tables().tiles[self.core._origin + self.positions[agent]] == GOAL

    def report(self, agents: list[int]) -> tuple[Any, list[dict[str, Any]]]:
        """The observations and the infos of `agents`."""
        stack, core, tables = self.stack, self.core, self._tables()
        states = list(map(self.positions.__getitem__, agents))
        if stack.observer is not None:
            seen: Any = stack.observe(self.view(agents))
        elif tables.observation is not None:
            seen = [np.int64(tables.observation[core._origin + state]) for state in states]
        else:
            seen = np.array(states, np.int64).flat  # PettingZoo's tests want NumPy integers
        infos = [stack.lake_info(core.lake) if stack.lake_informers else {} for _ in agents]
        for name, table in tables.infos:
            for info, state in zip(infos, states):
                info[name] = table[core._origin + state].copy()
        return seen, infos

    def view(self, agents: list[int]) -> View:
        tables, core, watchers = self._tables(), self.core, np.array(agents)
        positions, playing = np.array(self.positions), ~np.array(self.done)
        occupants = np.bincount(positions[playing], minlength=tables.states)
        states, others = positions[watchers], np.tile(occupants > 0, (len(agents), 1))
        others[np.arange(len(agents)), states] = occupants[states] > playing[watchers]
        unclaimed = np.ones(tables.states, bool)
        unclaimed[list(self._claimed)] = False
        trail = None
        if core._trail is not None:
            trails = np.frombuffer(core._trail, np.uint8).reshape(core._trail_rows, -1)
            trail = trails[watchers % core._trail_rows]
        rows = np.full(len(agents), core._row)
        return View(tables.block.tables, rows, states, trail, unclaimed, others)

    def scene(self) -> Scene:
        hidden: Any = self.stack.hidden(self.view(list(range(self.count))))
        agents = tuple(zip(self.positions, self._last_actions))
        scene = self.core.lake.scene(agents, None if hidden is None else hidden.all(axis=0))
        if not self._claimed:
            return scene
        low, high = scene.goal_range
        values = {**scene.goal_values, **dict.fromkeys(self._claimed, 0.0)}
        return replace(scene, goal_values=values, goal_range=(min(low, 0.0), max(high, 0.0)))

    def _tables(self) -> ScalarTables:
        return self.core._playing or self.core._resume()
