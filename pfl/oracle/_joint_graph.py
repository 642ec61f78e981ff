"""All that can happen on one shared lake, found by trying each joint move from the starts on."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.stack.compiled import CompiledLakes
from pfl.game.rules import Rules
from pfl.game.transition import joint_step
from pfl.oracle._joint_states import OVER, JointStates

_BATCH_TILES = 2**21  # joint moves x tiles, stepped at once


class Edges(NamedTuple):
    """One for each joint state, each way that all can go after slips, and each draw."""

    source: Array
    target: Array  # or OVER
    directions: Array  # (edge, agent)
    chance: Array  # of ties and events falling so
    reward: Array  # (edge, agent)


class JointGraph:
    """The game on a batch of one lake. Its nodes are the joint states within the time limit.

    Attributes:
        keys: (node,) in order. `states` reads them.
        starts: The nodes where it begins, all equally likely.
        slips: Per agent, (action, direction, node) chances. Actions are the agent's own.
    """

    def __init__(self, rules: Rules, lakes: CompiledLakes, horizon: int) -> None:
        self.rules, self.lakes, self.horizon = rules, lakes, horizon
        self.states, tables = JointStates(rules, lakes), lakes.tables
        meanings = np.arange(4) if tables.action is None else tables.action[0]
        self._action_for = np.argsort(meanings)
        self._joint = np.indices([4] * rules.agents, np.int8).reshape(rules.agents, -1).T

        first = self.states.at_start(lakes.starts[0, : lakes.start_counts[0]])
        self.keys, frontier, parts = first, first, list[Edges]()
        for _ in range(horizon):
            known = len(parts)
            parts += self._edges_from(frontier)
            reached = np.unique(np.concatenate([part.target for part in parts[known:]]))
            places = self.keys.searchsorted(reached)
            new = (self.keys.take(places, mode="clip") != reached) & (reached != OVER)
            if not len(frontier := reached[new]):
                break
            self.keys = np.insert(self.keys, places[new], frontier)
            self.states.check(len(self.keys))

        for index, part in enumerate(parts):
            parts[index] = part._replace(
                source=self._nodes(part.source), target=self._nodes(part.target)
            )
        self.edges = Edges(*map(np.concatenate, zip(*parts, strict=True)))
        self.starts = self._nodes(first)
        slips = self._slips(self.keys)[:, :, meanings]
        self.slips = np.ascontiguousarray(slips.transpose(1, 2, 3, 0))

    def _nodes(self, keys: Array) -> Array:
        return np.where(keys == OVER, OVER, self.keys.searchsorted(keys)).astype(np.int32)

    def _slips(self, keys: Array) -> Array:
        """(key, agent, canonical action, direction) chances. The finished all go direction 0."""
        state, playing = self.states.agents(keys)
        chances = self.lakes.tables.chances(state)
        chances[~playing] = (1, 0, 0, 0)
        return chances

    def _edges_from(self, keys: Array) -> Iterator[Edges]:
        """With keys in place of nodes."""
        possible: Any = self._slips(keys).any(axis=2)  # (key, agent, direction)
        allowed = np.ones((len(keys), len(self._joint)), bool)
        for agent, directions in enumerate(self._joint.T):
            allowed &= possible[:, agent].take(directions, axis=1)
        sources, moves = np.nonzero(allowed)
        size = max(1, _BATCH_TILES // self.lakes.tables.area)
        for first in range(0, len(sources), size):
            batch = slice(first, first + size)
            source, directions = keys.take(sources[batch]), self._joint.take(moves[batch], axis=0)
            edges, ways = self._step(source, directions, np.zeros(len(source), np.intp))
            yield edges
            if len(again := np.repeat(np.arange(len(ways)), ways - 1)):
                yield self._step(source[again], directions[again], 1 + _places_in_runs(again))[0]

    def _step(self, keys: Array, directions: Array, draws: Array) -> tuple[Edges, Array]:
        """Also gives how many ways each step's ties and events can fall. `draws` picks one."""
        game, ways, chance = self.states.game(keys), np.ones(len(keys), np.intp), np.ones(len(keys))

        def digits(envs: Array, counts: Array) -> Array:
            """Each of an env's contests and events takes a digit of its draw."""
            picks, turns = np.zeros_like(counts), _places_in_runs(envs)
            for turn in range(turns.max() + 1):
                own, count = envs[turns == turn], counts[turns == turn]
                picks[turns == turn] = draws[own] // ways[own] % count
                ways[own] *= count
            return picks

        def tie_break(envs: Array, rivals: Array) -> Array:
            np.divide.at(chance, envs, rivals)
            return digits(envs, rivals)

        def events(chances: Array) -> Array:
            envs = np.nonzero(~game.over)[0]
            picks = digits(envs, np.full(len(envs), chances.shape[1]))
            np.multiply.at(chance, envs, chances[np.arange(len(envs)), picks])
            return picks

        def luck(tables: object, places: Array, actions: Array) -> tuple[Array, Any]:
            return actions, events

        rows, actions = np.zeros(len(keys), np.intp), self._action_for.take(directions)
        now, reward = joint_step(self.rules, self.lakes, rows, game, actions, luck, tie_break)
        targets = np.where(chance > 0, self.states.after(keys, now), OVER)
        return Edges(keys, targets, directions, chance, reward), ways


def _places_in_runs(ordered: Array) -> Array:
    """For each value, how many equal ones come before it."""
    return np.arange(len(ordered)) - ordered.searchsorted(ordered)
