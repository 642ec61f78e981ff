"""A policy for the task itself, guided by a graph's values, and the return that it is sure of."""

from typing import NamedTuple

import numpy as np

from pfl.core.model.grid import Array
from pfl.oracle.bayes._arrays import begins, distinct
from pfl.oracle.bayes._beliefs import Beliefs, Moves, grouped
from pfl.oracle.bayes._values import Values

_TIE = 1e-12
_NEGLIGIBLE = 1e-15  # a chance
_PARTICLES_A_BELIEF = 64
_TRAIL_SHARE = 64  # a step goes on from that part of the trails that are left, as each makes more
_COARSE_GRADES = 16, 3, 1


class Stage(NamedTuple):
    """One step of a plan. The agent's memory is a number: that of one of the stage's beliefs.

    Attributes:
        action: (memory,) what to do.
        memory, signal, following: (link,) in order of memory: what to remember after each signal.
            That is one of the next stage's beliefs, or if the episode is over, of those at rest.
            It is -1 where the plan gives up.
    """

    action: Array
    memory: Array
    signal: Array
    following: Array


class Plan:
    """Follows the true posterior forward, and acts greedily on what the graph says of it.

    Where a step has more than `width` beliefs, the agent forgets which of several unlikely ones it
    holds. Their masses add up, so the return stays exact. Beliefs that still do not fit are given
    up, and counted at the worst return that there is.

    Attributes:
        stages: For each episode, the step to its start and then its moves.
        returns: (episode,) at least what the agent earns.
        given_up: The chance of that.
    """

    def __init__(self, values: Values, width: int | None) -> None:
        graph = values.graph
        self._values, self._model, self._width = values, graph.model, width
        self.stages: list[list[Stage]] = []
        self.returns, self.given_up = np.zeros(graph.episodes), 0.0
        nodes = graph.model.first_nodes()
        resting = Beliefs.of(np.zeros(len(nodes)), nodes, graph.model.prior)
        for episode in range(graph.episodes):
            resting = self._episode_from(resting, episode)
            if self.given_up:
                self.returns[episode] += self.given_up * graph.model.least_return

    def _episode_from(self, beliefs: Beliefs, episode: int) -> Beliefs:
        """One episode, from the beliefs at rest before it to those after it."""
        model, graph = self._model, self._values.graph
        later, stages, ended = graph.episodes - 1 - episode, list[Stage](), list[Beliefs]()
        for left in range(graph.steps + 1, 0, -1):
            actions = np.zeros(len(beliefs.first), np.int8)
            if stages:
                actions[:] = self._greedy(beliefs, later, left)
            moves = Moves.of(model, beliefs, actions)
            self.returns[episode] += moves.pay(model).sum()
            choice, signal, posteriors = moves.posteriors(model, is_last=left == 1)
            over, following = model.signals.over.all[signal], np.zeros(len(signal), np.int32)
            following[~over], beliefs = self._merged(posteriors.take(np.flatnonzero(~over)))
            ended.append(posteriors.take(np.flatnonzero(over)))
            stages.append(Stage(actions, choice.astype(np.int32) // 4, signal, following))
            if not len(beliefs.first):
                break
        self.stages.append(stages)
        if not later:
            return beliefs
        numbers, resting = self._merged(_joined(ended))
        parts = np.split(numbers, np.cumsum([len(part.first) for part in ended]))
        for stage, part in zip(stages, parts, strict=False):
            stage.following[model.signals.over.all[stage.signal]] = part
        return resting

    def _greedy(self, beliefs: Beliefs, later: int, left: int) -> Array:
        graph, count = self._values.graph, len(beliefs.first)
        parent, pieces = graph.hints.apply(self._model, beliefs)
        numbers = graph.find(pieces)
        # Hints can leave a piece of a true posterior that no run of hints leads to.
        parent, mass = parent[found := numbers >= 0], pieces.totals[found]
        known = np.bincount(parent, mass, count)
        values, haste = (
            _sums(parent, table * (mass / known[parent])[:, None], count)
            for table in self._values.of_actions(numbers[found], later, left)
        )
        if len(lost := np.flatnonzero(known == 0)):
            rest = beliefs.take(lost)
            hunches = self._model.hunches(rest.node) * rest.mass[:, None]
            haste[lost] = _sums(rest.owner, hunches, len(lost))
        best = values.max(axis=1, keepdims=True)
        is_best = values >= best - _TIE * np.abs(values).max(axis=1, keepdims=True)
        return np.where(is_best, haste, -np.inf).argmax(axis=1)

    def _merged(self, beliefs: Beliefs) -> tuple[Array, Beliefs]:
        """Each one's number among the beliefs that the plan keeps, or -1, and those."""
        numbers, beliefs = _added(beliefs, beliefs.keys())
        if self._width is None:
            return numbers, beliefs
        if len(beliefs.first) > self._width:
            fewer, beliefs = _added(beliefs, _coarse_keys(beliefs, self._width))
            numbers = fewer[numbers]
        totals, sizes = beliefs.totals, beliefs.sizes
        order = np.argsort(-totals / sizes)
        room = self._width * _PARTICLES_A_BELIEF
        if self._model.has_fog:
            room = min(
                room, len(self._model.prior) + self._values.graph.spare_trails() // _TRAIL_SHARE
            )
        fits = sizes[order].cumsum() <= room
        kept = order[fits & (totals[order] > _NEGLIGIBLE)]
        places = np.full(len(totals), -1)
        places[kept] = np.arange(len(kept))
        self.given_up += totals[places < 0].sum()
        return places[numbers], beliefs.take(kept)


def _coarse_keys(beliefs: Beliefs, width: int) -> Array:
    """Keys with ever less of each belief until `width` are left, but all of the likeliest ones."""
    likeliest = np.argsort(-beliefs.totals)[: width // 2]
    share = beliefs.mass / np.maximum.reduceat(beliefs.mass, beliefs.first)[beliefs.owner]
    for grades in _COARSE_GRADES:
        level = np.rint(share * grades).astype(np.uint64)
        counted = np.flatnonzero(level)
        coarse = Beliefs.of(beliefs.owner[counted], beliefs.node[counted], share[counted])
        keys = coarse.hash_with(level[counted])
        keys[likeliest] = likeliest
        if len(distinct(keys)[0]) <= width:
            return keys
    tops = np.flatnonzero(share == 1)
    keys = len(keys) + beliefs.node[tops[begins(beliefs.owner[tops])]].astype(np.int64)
    keys[likeliest] = likeliest
    return keys


def _added(beliefs: Beliefs, keys: Array) -> tuple[Array, Beliefs]:
    """Adds up the beliefs that share a key, and says which sum each went into."""
    numbers = distinct(keys)[1]
    return numbers, grouped(numbers[beliefs.owner], beliefs.node, beliefs.mass)[1]


def _joined(batches: list[Beliefs]) -> Beliefs:
    firsts = np.cumsum([0, *(len(batch.first) for batch in batches)])
    parts = [(b.owner + first, b.node, b.mass) for b, first in zip(batches, firsts, strict=False)]
    return Beliefs.of(*map(np.concatenate, zip(*parts, strict=True)))


def _sums(owner: Array, rows: Array, count: int) -> Array:
    """(owner, action) sums of (row, action) values."""
    places = 4 * owner[:, None] + np.arange(4)
    return np.bincount(places.ravel(), rows.ravel(), 4 * count).reshape(-1, 4).astype(np.float64)
