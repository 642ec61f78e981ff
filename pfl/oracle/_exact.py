"""Whether a policy can be scored exactly, and if so, what it does in each state."""

from typing import Any

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.observations import one_by_one, values_in
from pfl.core.model.tables import Tables
from pfl.core.model.view import View
from pfl.core.world import World
from pfl.oracle._expert import Expert
from pfl.oracle._policies import Chances, as_chances, has_memory
from pfl.oracle._purity import NotMemoryless as NotMemoryless

_BATCH_VALUES = 2**20  # of observations, held at once
_FIRST_REPEATS, _REPEAT_EVERY = 256, 32


def memoryless_chances(policy: Any, world: World, deterministic: bool = False) -> Chances:
    """The policy as a function of the observation, where that is in turn one of the state.

    Otherwise `NotMemoryless` is raised: here, or by the function once the policy contradicts
    itself. An `Expert` reads the state itself, so it needs no such function.
    """
    space = world.space()
    if has_memory(policy, space):
        raise NotMemoryless("the policy has memory")
    if world.stack.observes_hidden:
        raise NotMemoryless("the observation has memory (fog)")
    if world.stack.reads_last_step:
        raise NotMemoryless("the observation has memory (the last step)")
    chances, is_model = as_chances(policy, space, deterministic), hasattr(policy, "predict")
    if not (is_model or callable(policy)):
        return chances
    asked, disagreement, size = 0, 0.0, batch_size(values_in(space))

    def asked_twice(seen: Array) -> Array:
        nonlocal asked, disagreement
        answers = chances(seen)
        count = max(min(_FIRST_REPEATS - asked, size), len(seen) // _REPEAT_EVERY)
        if count:
            again = np.linspace(len(seen), 0, count + 1)[1:].astype(np.intp)
            disagreement += np.abs(
                chances([seen[row] for row in again] if isinstance(seen, list) else seen[again])
                - answers[again]
            ).sum()
            asked += count
        # A network's near-ties can round either way in a batch of another size.
        if disagreement > max(asked, _FIRST_REPEATS) * (0.01 if is_model else 1e-7):
            raise NotMemoryless(
                "the policy gave different answers to one observation (taken as chance: "
                "if it remembers, pass it as oracle.WithMemory)"
            )
        return answers

    return asked_twice


def policy_table(player: Expert | Chances, world: World, tables: Tables) -> Array:
    """(lake, state, canonical action) probabilities."""
    if isinstance(player, Expert):
        return tables.by_canonical_action(np.eye(4)[player._table(tables)])
    table = np.zeros((*tables.tiles.shape, 4))
    lakes, states = np.nonzero(~tables.terminal)
    if not world.stack.observes:
        seen = states if tables.observation is None else tables.observation[lakes, states]
        distinct, inverse = np.unique(seen, return_inverse=True)
        table[lakes, states] = player(distinct).take(inverse, axis=0)
    else:
        size = batch_size(values_per_view(world, tables))
        for first in range(0, len(lakes), size):
            rows, at = lakes[first : first + size], states[first : first + size]
            table[rows, at] = player(one_by_one(world.stack.observe(View(tables, rows, at))))
    return tables.by_canonical_action(table)


def values_per_view(world: World, tables: Tables) -> int:
    """What observing one agent holds in memory: the observation, and any board read for it."""
    return values_in(world.space()) + reads_boards(world, tables) * world.tiles


def reads_boards(world: World, tables: Tables) -> bool:
    """Whether an observation is made from all of the agent's board."""
    if world.stack.observes_hidden or not world.stack.observes:
        return world.stack.observes_hidden
    view = View(tables, np.zeros(1, np.intp), tables.starts[:1].argmax(axis=1))
    view.last_action, view.last_reward = np.full(1, -1), np.zeros(1)
    world.stack.observe(view)
    return "tiles" in vars(view)


def batch_size(values_each: int) -> int:
    return max(1, _BATCH_VALUES // values_each)
