"""The task as the agent faces it: hidden nodes, and the signals that moves between them give."""

from functools import cached_property

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.tables import Tables
from pfl.core.play.state import ALL, EpisodeState, Move, after, reset
from pfl.core.solve.q_star import q_star
from pfl.core.world import World
from pfl.oracle._exact import batch_size
from pfl.oracle.bayes._arrays import Growing, Numbering, Ragged, key_of
from pfl.oracle.bayes._signals import Eyes, Signals

_HASTE = 0.95  # the discount of `hunches`


class Model:
    """A node is a lake, a state and, under observed fog, a trail. They are made on demand.

    Between episodes a lake is in one more state, at rest, whose only move (action 0) is to a
    start. The first `lakes x (states + 1)` nodes are bare: they have no trail. Under fog, their
    signals tell at least as much as those of any trail would.

    Attributes:
        prior: (lake,) chances.
        moves: A row for each node. `node` and `signal` are an outcome's, and `last_node` and
            `last_signal` those on the move with which time runs out.
    """

    def __init__(self, world: World, tables: Tables, prior: Array) -> None:
        self.prior, self.has_fog = prior, world.stack.observes_hidden
        self.is_random = tables.slip.is_random or tables.events > 1
        self.eyes, self.signals = Eyes(world, tables), Signals()
        self.moves = Ragged(
            **dict.fromkeys(("node", "signal", "last_node", "last_signal"), np.int32),
            action=np.int8,
            chance=np.float64,
            pay=np.float64,
        )
        self._world, self._tables, self._rest = world, tables, world.states
        self._bare_count = len(prior) * (world.states + 1)
        self._bare = Growing(np.arange(self._bare_count))
        self._trails, self._trailed = Growing(np.zeros((0, world.tiles), np.uint8)), Numbering()

    def __len__(self) -> int:
        return len(self._bare)

    @property
    def trails(self) -> int:
        """How many nodes have one."""
        return len(self._trails)

    @property
    def trail_size(self) -> int:
        """Such a node takes about as much memory as so many particles."""
        return 4 + self._world.tiles // 16

    def first_nodes(self) -> Array:
        """(lake,) at rest, in full fog."""
        bare = np.arange(len(self.prior)) * (self._rest + 1) + self._rest
        blank = np.zeros((len(bare), 1, self._world.tiles), np.uint8) if self.has_fog else None
        return self._nodes(bare, blank, np.ones(len(bare), bool))

    def bare(self, nodes: Array) -> Array:
        return self._bare.all.take(nodes) if self.has_fog else nodes

    def lake(self, nodes: Array) -> Array:
        return self.bare(nodes) // (self._rest + 1)

    def state(self, nodes: Array) -> Array:
        return self.bare(nodes) % (self._rest + 1)

    def rests(self, nodes: Array) -> Array:
        return np.asarray(self.state(nodes) == self._rest)

    def bearings(self, nodes: Array) -> Array:
        """What the signals of bare nodes tell of the state, under fog. It is 0 at rest."""
        return self.eyes.bearings(self.lake(nodes), self.state(nodes)) * ~self.rests(nodes)

    def entries(self, nodes: Array) -> tuple[Array, Array]:
        """As `moves.entries`, once it has those rows."""
        missing, size = self.moves.missing(nodes), batch_size(4 * self._world.stack.events)
        size = max(1, size // (self._world.tiles if self.has_fog else 16))
        for first in range(0, len(missing), size):
            resting = self.rests(batch := missing[first : first + size])
            if resting.any():
                self._add_starts(batch[resting])
            if not resting.all():
                self._add_moves(batch[~resting])
        return self.moves.entries(nodes)

    def hunches(self, nodes: Array) -> Array:
        """(node, action): how good each is for an agent in a hurry, who knows the node."""
        return self._q_star[self.lake(nodes), self.state(nodes)]

    @cached_property
    def least_return(self) -> float:
        """Of any part of an episode."""
        terminal = self._tables.terminal
        outcomes = self._tables.outcomes(np.flatnonzero(~terminal))
        on_the_way = outcomes.pay.min(initial=0, where=outcomes.at_arrival(~terminal))
        assert self._world.time_limit is not None
        return float((self._world.time_limit - 1) * on_the_way + outcomes.pay.min(initial=0))

    @cached_property
    def _q_star(self) -> Array:
        return self._tables.by_agent_action(q_star(self._tables, _HASTE))

    def _add_starts(self, nodes: Array) -> None:
        owner, starts = np.nonzero(self._tables.starts[self.lake(nodes)])
        now, zeros = reset(self._moment(nodes[owner]), ALL, starts), np.zeros(len(owner))
        self._add(nodes, owner, now, zeros, 1 / np.bincount(owner)[owner], zeros)

    def _add_moves(self, nodes: Array) -> None:
        tables, lakes = self._tables, self.lake(nodes)
        places = lakes * self._rest + self.state(nodes)
        outcomes, by_direction = tables.outcomes(places), tables.chances(places)
        if tables.action is not None:
            by_direction = by_direction[np.arange(len(nodes))[:, None], tables.action[lakes]]
        chances = outcomes.chances(by_direction.swapaxes(0, 1)).swapaxes(0, 1)
        owner, action, outcome = np.nonzero(chances)
        stuck = tables.terminal.take(places)[owner]  # a layer may make a start terminal
        arrival = np.where(stuck, places[owner], outcomes.arrival[owner, outcome])
        pay = outcomes.pay[owner, outcome] * ~stuck + 0.0
        cut = None if outcomes.cut is None else outcomes.cut[owner, outcome]
        ends = tables.terminal.take(arrival)
        move = Move(outcome // tables.events, arrival % self._rest, pay, ends, cut)
        now = after(tables, self._moment(nodes[owner])._replace(over=stuck), action, move, None)
        self._add(nodes, owner, now, action, chances[owner, action, outcome], pay)

    def _moment(self, nodes: Array) -> EpisodeState:
        now = EpisodeState.blank(self._world, len(nodes))._replace(in_trial=None)
        if self.has_fog:
            trailed = nodes >= self._bare_count
            now.trail[trailed, 0] = self._trails.all[nodes[trailed] - self._bare_count]
        return now._replace(state=self.state(nodes))

    def _add(
        self,
        nodes: Array,
        owner: Array,
        now: EpisodeState,
        action: Array,
        chance: Array,
        pay: Array,
    ) -> None:
        """Fills the rows of `nodes` with outcomes, which lead to the moments `now`."""
        lakes, trailed = self.lake(nodes)[owner], nodes[owner] >= self._bare_count
        sights, origins = self.eyes.sights(lakes, now), lakes * (self._rest + 1)
        if self.has_fog and len(bare := np.flatnonzero(~trailed)):
            told = self.eyes.all_that_fog_could_show(lakes[bare], now.take(bare))
            sights[bare] = key_of(sights[bare], told)
        states = np.where(now.over, self._rest, now.state)
        node = last_node = self._nodes(origins + states, now.trail, trailed)
        if (self._world.trial_episodes or 1) > 1:
            last_node = self._nodes(origins + self._rest, now.trail, trailed)
        self.moves.fill(
            nodes,
            owner,
            action=action,
            chance=chance,
            pay=pay,
            node=node,
            signal=self.signals.number(sights, pay, now.over),
            last_node=last_node,
            last_signal=self.signals.number(sights, pay, np.ones_like(now.over)),
        )

    def _nodes(self, bare: Array, trails: Array | None, trailed: Array) -> Array:
        """Some bare nodes, with their trails where the mask `trailed` says so."""
        if trails is None or not trailed.any():
            return bare
        nodes, bare, trails = bare.copy(), bare[trailed], trails[trailed, 0]
        numbers, new = self._trailed.number(key_of(bare, trails))
        self._bare.add(bare[new])
        self._trails.add(trails[new])
        nodes[trailed] = self._bare_count + numbers
        return nodes
