"""Beliefs in batches: Bayes' rule, and two ways to tell the agent a little more than it sees."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.noise import mix
from pfl.oracle.bayes._arrays import begins, distinct, spread
from pfl.oracle.bayes._model import Model

_ROUNDING = 1e-13  # shares that differ by less are equal
_DROPPED_BITS = 16  # of the 52 in a chance, for the same reason
_MOST_PARTICLES = 2**25  # made at once


class Outgrown(Exception):
    """The beliefs do not fit."""


class Beliefs(NamedTuple):
    """A belief is a run of particles. Its masses sum to the chance of coming to hold it.

    Attributes:
        first: (belief,) where each run begins.
        owner: (particle,) its belief.
        node: (particle,) of the model. None occurs twice in a belief.
        mass: (particle,) above 0.
    """

    first: Array
    owner: Array
    node: Array
    mass: Array

    @classmethod
    def of(cls, labels: Array, node: Array, mass: Array) -> Beliefs:
        """From particles that stand in order, with one label for each belief."""
        is_first = begins(labels)
        return cls(np.flatnonzero(is_first), is_first.cumsum() - 1, node, mass)

    @property
    def sizes(self) -> Array:
        return np.bincount(self.owner, minlength=len(self.first))

    @property
    def totals(self) -> Array:
        return np.bincount(self.owner, self.mass, len(self.first))

    def take(self, which: Array) -> Beliefs:
        owner, places = spread(self.first[which], self.sizes[which])
        return Beliefs.of(owner, self.node[places], self.mass[places])

    def keys(self, lean: float = 0.5) -> Array:
        """A hash of each belief's nodes and their chances, which `lean` rounds down (0) or up."""
        bits = (self.mass / self.totals.take(self.owner)).view(np.int64)
        rounded = (bits + int(lean * 2**_DROPPED_BITS)) >> _DROPPED_BITS
        return self.hash_with(rounded.view(np.uint64))

    def hash_with(self, values: Array) -> Array:
        """Of each belief's nodes, each with a uint64 value."""
        return np.add.reduceat(mix(mix(self.node.astype(np.uint64)) + values), self.first)


def grouped(labels: Array, node: Array, mass: Array) -> tuple[Array, Beliefs]:
    """The distinct labels in order, and for each the belief that holds its particles."""
    if not mass.all():  # after an underflow
        labels, node, mass = labels[mass > 0], node[mass > 0], mass[mass > 0]
    span = int(node.max(initial=0)) + 1
    fits = int(labels.max(initial=0)) < 2**62 // span
    keys = (labels if fits else distinct(labels)[1]).astype(np.int64, copy=False) * span + node
    places, ranks = distinct(keys)
    labels = labels.take(places)
    beliefs = Beliefs.of(labels, node.take(places), np.bincount(ranks, mass))
    return labels.take(beliefs.first), beliefs


class Moves(NamedTuple):
    """Each outcome of each particle of some beliefs."""

    choice: Array  # 4 * belief + action
    entry: Array  # in the model's moves
    mass: Array

    @classmethod
    def of(cls, model: Model, beliefs: Beliefs, actions: Array | None = None) -> Moves:
        """Under all four actions, or only under each belief's own."""
        particle, entry = model.entries(beliefs.node)
        owner, action = beliefs.owner.take(particle), model.moves["action"].take(entry)
        mass = beliefs.mass.take(particle) * model.moves["chance"].take(entry)
        moves = cls(4 * owner + action, entry, mass)
        return moves if actions is None else moves.where(action == actions.take(owner))

    def where(self, mask: Array) -> Moves:
        return Moves(self.choice[mask], self.entry[mask], self.mass[mask])

    def pay(self, model: Model) -> Array:
        return np.asarray(self.mass * model.moves["pay"].take(self.entry))

    def posteriors(self, model: Model, is_last: bool) -> tuple[Array, Array, Beliefs]:
        """For each choice and each signal that may follow it: those two, and the new belief."""
        prefix, count = "last_" * is_last, len(model.signals)
        labels = self.choice * count + model.moves[f"{prefix}signal"].take(self.entry)
        labels, beliefs = grouped(labels, model.moves[f"{prefix}node"].take(self.entry), self.mass)
        return labels // count, labels % count, beliefs


class Hints(NamedTuple):
    """What the agent is told, so that it has fewer beliefs. It can only gain by that.

    Attributes:
        grades: If not 0, a hint leaves each node's share, relative to the prior and to the largest
            share, at a multiple of `1 / grades`. Then there are only finitely many beliefs.
        lakes: Under fog, an agent with at most so many lakes in mind is told its bearings, and
            goes on from bare nodes.
    """

    grades: int = 0
    lakes: int = 0

    def apply(self, model: Model, beliefs: Beliefs) -> tuple[Array, Beliefs]:
        """Where each belief after the hints came from, and those: `beliefs` if none is due."""
        parent = np.arange(len(beliefs.first))
        if self.lakes and model.has_fog:
            parent, beliefs = _without_trails(model, beliefs, self.lakes)
        if self.grades:
            pieces, beliefs = graded(beliefs, model.prior[model.lake(beliefs.node)], self.grades)
            parent = parent.take(pieces)
        return parent, beliefs


def _without_trails(model: Model, beliefs: Beliefs, most_lakes: int) -> tuple[Array, Beliefs]:
    owner, bare = beliefs.owner, model.bare(beliefs.node)
    lakes = np.bincount(owner[distinct(owner * len(model.prior) + model.lake(bare))[0]])
    told = (lakes <= most_lakes)[owner]
    if not (told & (bare != beliefs.node)).any():
        return np.arange(len(lakes)), beliefs
    span = int((bearings := told * model.bearings(bare)).max()) + 1
    nodes = np.where(told, bare, beliefs.node)
    labels, parts = grouped(owner * span + bearings, nodes, beliefs.mass)
    return labels // span, parts


def graded(beliefs: Beliefs, unit: Array, grades: int) -> tuple[Array, Beliefs]:
    """Splits beliefs into pieces that add up to them, and says where each piece came from.

    In a piece, `mass / unit` is a whole number of grades, and the largest is `grades`. A cut drawn
    uniformly rounds every share up if its remainder reaches the cut, and else down: that is fair
    to each share. With one grade, the pieces are nested subsets.
    """
    share, whole = beliefs.mass / unit, np.arange(len(beliefs.first))
    grade = np.maximum.reduceat(share, beliefs.first).take(beliefs.owner) / grades
    share /= grade
    below = np.maximum(np.ceil(share - _ROUNDING * grades) - 1, 0)
    remainder = share - below
    if not len(odd := np.flatnonzero(remainder < 1 - _ROUNDING * grades)):
        return whole, beliefs
    parent, cut = np.r_[beliefs.owner[odd], whole], np.r_[remainder[odd], np.ones(len(whole))]
    order = np.lexsort((cut, parent))
    parent, cut = parent[order], cut[order]
    is_new = begins(parent) | (np.diff(cut, prepend=0) > _ROUNDING * grades * cut)
    parent, cut = parent[is_new], cut[is_new]
    width = np.where(begins(parent), cut, np.diff(cut, prepend=0))
    if (sizes := beliefs.sizes[parent]).sum() > _MOST_PARTICLES:
        raise Outgrown
    piece, particle = spread(beliefs.first[parent], sizes)
    remainder[remainder >= 1 - _ROUNDING * grades] = 1
    mass = below.take(particle) + (remainder.take(particle) >= cut.take(piece))
    mass *= (grade * unit).take(particle) * width.take(piece)
    piece, particle = piece[kept := mass > 0], particle[kept]
    pieces = Beliefs.of(piece, beliefs.node.take(particle), mass[kept])
    return parent[piece[pieces.first]], pieces
