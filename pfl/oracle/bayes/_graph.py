"""Every belief that the agent can come to hold, found breadth first. A belief holds no time."""

import math

import numpy as np

from pfl.core.model.grid import Array
from pfl.oracle.bayes._arrays import Growing, Numbering, Ragged, distinct
from pfl.oracle.bayes._beliefs import Beliefs, Hints, Moves, Outgrown
from pfl.oracle.bayes._model import Model

_BATCH_PARTICLES = 2**13
_PARTICLES_A_BELIEF = 16  # allowed on average, where memory matters
_FEW_PARTICLES = 2**20
_JUDGED_IF_ENDLESS, _JUDGED_IF_FINITE = 2_000, 20_000  # growth is not judged on fewer beliefs
_FINITE_FORESIGHT = 3  # steps, as the growth of a finite graph soon slows down


class Graph:
    """Belief 0 is the prior, at rest. Raises `Outgrown` if the beliefs exceed `limit`, or will.

    Attributes:
        edges: For each belief, where its choices lead, and with what chance.
        last_edges: Likewise on the move with which time runs out, if another episode follows.
        pay: (belief, action) expected rewards.
        rests: (belief,) whether it is held between episodes.
        is_hinted: Whether any hint was given. If not, the graph is the task itself.
    """

    def __init__(self, model: Model, hints: Hints, steps: int, episodes: int, limit: int) -> None:
        self.model, self.hints, self.steps, self.episodes = model, hints, steps, episodes
        self.edges, self.last_edges = (
            Ragged(choice=np.int32, target=np.int32, chance=np.float64) for _ in range(2)
        )
        self.pay, self.rests = Growing(np.zeros((0, 4))), Growing(np.zeros(0, bool))
        self._numbering, self.is_hinted, self._limit = Numbering(), False, limit
        self._particles = Ragged(node=np.int32, mass=np.float64)
        self._sizes = Growing(np.zeros(0, np.intp))
        self._earliest = Growing(np.zeros(0, np.intp))  # the least time at which each is held
        nodes = model.first_nodes()
        resting = self._number(Beliefs.of(np.zeros(len(nodes)), nodes, model.prior))[1]
        for later in reversed(range(episodes)):
            if not len(resting := self._explore(resting, later)):
                break

    def __len__(self) -> int:
        return len(self._numbering)

    def find(self, beliefs: Beliefs) -> Array:
        """-1 for those that are not here. Sums in another order may have rounded the other way."""
        numbers = self._numbering.find(beliefs.keys())
        for lean in (0.49, 0.51) if not self.is_hinted and numbers.min(initial=0) < 0 else ():
            numbers = np.where(numbers < 0, self._numbering.find(beliefs.keys(lean)), numbers)
        return numbers

    def spare_trails(self) -> int:
        """How many more the model may make."""
        room = _FEW_PARTICLES + self._limit * _PARTICLES_A_BELIEF // 2
        return room // self.model.trail_size - self.model.trails

    def _explore(self, resting: Array, later: int) -> Array:
        """One episode, with `later` to follow. Returns the new beliefs at rest."""
        known, counts = len(self), list[int]()
        frontier = self._expand(resting, goes_on=True, may_end=False)
        for time in range(self.steps):
            frontier = frontier[(self._earliest.all[frontier] > time) & ~self.rests.all[frontier]]
            if not len(frontier := frontier[distinct(frontier)[0]]):
                break
            self._earliest.all[frontier] = time
            counts.append(len(frontier))
            self._judge_growth(counts, later)
            frontier = self._expand(frontier, goes_on=time < self.steps - 1, may_end=later > 0)
        return known + np.flatnonzero(self.rests.all[known:])

    def _expand(self, which: Array, goes_on: bool, may_end: bool) -> Array:
        """Gives beliefs their pay and the edges that they need, and returns where `edges` lead."""
        todo = self.edges.missing(which)
        ends = self._sizes.all[todo].cumsum() // _BATCH_PARTICLES
        for batch in np.split(todo, np.flatnonzero(np.diff(ends)) + 1) if len(todo) else ():
            owner, places = self._particles.entries(batch)
            beliefs = Beliefs.of(
                owner, *(self._particles[k].take(places) for k in ("node", "mass"))
            )
            moves = Moves.of(self.model, beliefs)
            pay = np.bincount(moves.choice, moves.pay(self.model), 4 * len(batch))
            self.pay.all[batch] = pay.reshape(-1, 4)
            if may_end:
                self._link(batch, moves, is_last=True)
            elif goes_on:  # what the agent believes after the last episode is of no account
                moves = moves.where(~self.model.rests(self.model.moves["node"].take(moves.entry)))
            if goes_on:
                self._link(batch, moves, is_last=False)
        return self.edges["target"].take(self.edges.entries(which)[1])

    def _link(self, batch: Array, moves: Moves, is_last: bool) -> None:
        edges = self.last_edges if is_last else self.edges
        if len(todo := edges.missing(batch)) < len(batch):
            moves = moves.where(np.isin(batch, todo)[moves.choice // 4])
        choice, _, posteriors = moves.posteriors(self.model, is_last)
        parent, target, chance = self._number(posteriors)
        source, action = batch[choice[parent] // 4], choice[parent] % 4
        columns = {"choice": 4 * source + action, "target": target, "chance": chance}
        edges.fill(todo, todo.searchsorted(source), **columns)

    def _number(self, posteriors: Beliefs) -> tuple[Array, Array, Array]:
        """For each belief that the hints leave: its posterior, its number, and its chance."""
        parent, beliefs = self.hints.apply(self.model, posteriors)
        self.is_hinted |= beliefs is not posteriors
        (numbers, new), totals = self._numbering.number(beliefs.keys()), beliefs.totals
        fresh = beliefs.take(new)
        rows, mass = self._particles.missing(numbers[new]), fresh.mass / totals[new][fresh.owner]
        self._particles.fill(rows, fresh.owner, node=fresh.node, mass=mass)
        self._sizes.add(fresh.sizes)
        self._earliest.add(np.full(len(new), self.steps))
        self.pay.add(np.zeros((len(new), 4)))
        self.rests.add(self.model.rests(fresh.node[fresh.first]))
        if self._load() > self._limit:
            raise Outgrown
        return parent, numbers, totals

    def _load(self) -> int:
        """The number of beliefs, or its equal in memory where they are large."""
        bulk = self._particles.size + self.model.trails * self.model.trail_size
        return max(len(self), (bulk - _FEW_PARTICLES) // _PARTICLES_A_BELIEF)

    def _judge_growth(self, counts: list[int], later: int) -> None:
        """Extends the beliefs at each time by a power law, which errs low if they multiply."""
        hints, model, time = self.hints, self.model, len(counts)
        is_endless = model.is_random and not hints.grades
        if time < 3 or len(self) < (_JUDGED_IF_ENDLESS if is_endless else _JUDGED_IF_FINITE):
            return
        power = math.log(counts[-1] / counts[-3]) / math.log(time / (time - 2))
        until = (
            self.steps * (later + 1) if is_endless else min(self.steps, time + _FINITE_FORESIGHT)
        )
        with np.errstate(over="ignore"):
            coming = counts[-1] * ((np.arange(time, until) + 1.0) / time) ** power
            if self._load() * (1 + coming.sum() / len(self)) > self._limit:
                raise Outgrown
