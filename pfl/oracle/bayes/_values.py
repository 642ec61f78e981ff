"""The best values on a graph of beliefs, by backward induction over the time and the episodes."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from pfl.core.model.grid import Array
from pfl.oracle.bayes._arrays import Ragged
from pfl.oracle.bayes._graph import Graph

_KEPT_VALUES = 2**24  # beyond which some sweeps are done again rather than kept
_HASTE = 0.99


class Values:
    """`best` is the value of the prior. Those of one episode at a time are at hand."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._resting, self._pay = np.flatnonzero(graph.rests.all), graph.pay.all.T.copy()
        self._moves, self._last_moves = (
            _matrix(edges, len(graph)) for edges in (graph.edges, graph.last_edges)
        )
        steps = graph.steps
        self._stride = 1 if steps * len(graph) <= _KEPT_VALUES else math.isqrt(steps)
        self._at_rest = [np.zeros(len(self._resting))]  # by the number of episodes to come
        for later in range(graph.episodes):
            self._solve(later)
            starts = self._moves @ self._with(steps)
            self._at_rest.append(starts[self._resting])  # which have only action 0
        self.best = float(self._at_rest[-1][0])

    def of_actions(self, beliefs: Array, later: int, steps: int) -> tuple[Array, Array]:
        """(belief, action) values with so many episodes to come and steps left, and tie-breaks.

        The tie-breaks are higher where the same value would be had with less time.
        """
        if later != self._later:
            self._solve(later)
        graph = self.graph
        edges = graph.edges if steps > 1 else graph.last_edges
        owner, places = edges.entries(beliefs)
        choice, target = 4 * owner + edges["choice"][places] % 4, edges["target"][places]

        def backed_up(values: Array) -> Array:
            sums = np.bincount(choice, edges["chance"][places] * values, 4 * len(beliefs))
            return graph.pay.all[beliefs] + sums.reshape(-1, 4)

        return backed_up(self._with(steps - 1)[target]), backed_up(_HASTE * self._mean[target])

    def _solve(self, later: int) -> None:
        """Sweeps over one episode, and keeps some of the sweeps."""
        values = np.zeros(len(self.graph))
        values[self._resting] = self._at_rest[later]
        self._later, self._kept, self._mean = later, [values], np.zeros(len(values))
        self._block: tuple[int, list[Array]] = (-1, [])
        for steps, values in enumerate(islice(self._sweeps(0), 1, self.graph.steps + 1), 1):
            self._mean += (values - self._mean) / steps
            self._settled = steps
            if steps % self._stride == 0:
                self._kept.append(values)

    def _with(self, steps: int) -> Array:
        """(belief,) values with so many steps left."""
        block, place = divmod(min(steps, self._settled), self._stride)
        if block != self._block[0]:
            self._block = block, list(islice(self._sweeps(block), self._stride))
        return self._block[1][place]

    def _sweeps(self, block: int) -> Iterator[Array]:
        """The values with ever more steps left, from some that were kept, until they settle."""
        yield (values := self._kept[block])
        moves = self._moves if block else self._last_moves
        while True:
            before, by_action = values, (moves @ values).reshape(4, -1)
            by_action += self._pay
            values = by_action.max(axis=0)
            values[self._resting] = self._at_rest[self._later]
            if moves is self._moves and np.array_equal(values, before):
                return
            moves = self._moves
            yield values


def _matrix(edges: Ragged, beliefs: int) -> Any:
    """Sparse (action x belief, belief) chances."""
    from scipy.sparse import coo_array

    source, action = np.divmod(edges["choice"], 4)
    places = action * beliefs + source, edges["target"]
    return coo_array((edges["chance"], places), (4 * beliefs, beliefs))
