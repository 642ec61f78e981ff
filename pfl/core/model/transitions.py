"""One lake's tables as Gymnasium's `P`."""

from functools import cache

import numpy as np

from pfl.core.model.read_only import ReadOnlyDict, ReadOnlyList
from pfl.core.model.slips import OUTCOME_DIRECTIONS
from pfl.core.model.tables import Tables

Transitions = dict[int, dict[int, list[tuple[float, int, float, bool]]]]


def transition_lists(tables: Tables) -> Transitions:
    """The first lake's tables as `P[state][action]`, a list of (prob, next, reward, terminated)."""
    letters, events, terminal = (
        tables.tiles[0].tobytes().decode(),
        tables.events,
        tables.terminal[0],
    )
    outcomes = tables.outcomes(np.arange(len(letters)))
    given_direction = outcomes.chances(np.ones((len(letters), 4)))
    columns = given_direction, outcomes.arrival, outcomes.pay, ~outcomes.at_arrival(~terminal)

    @cache
    def slips(letter: str, mode: int) -> list[list[tuple[float, int]]]:
        """Per action, each outcome with the chance of its direction."""
        listed, board = 3 if letter in tables.slip else 0, mode if tables.slip.varies else 0
        chances = tables.slip.per_lake(letter)[board].tolist()
        return [
            [
                (row[direction], direction * events + event)
                for rank, direction in enumerate(order)
                if rank < listed or row[direction] > 0
                for event in range(events)
            ]
            for row, order in zip(chances, OUTCOME_DIRECTIONS.tolist(), strict=True)
        ]

    transitions = {}
    for state, row in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        share, after, pay, ends = row
        lists = [[(1.0, state, 0.0, True)]] * 4
        if not terminal[state]:
            lists = [
                [(p * share[k], after[k], pay[k], ends[k]) for p, k in move if share[k]]
                for move in slips(letters[state], state // tables.area)
            ]
        transitions[state] = ReadOnlyDict(enumerate(map(ReadOnlyList, lists)))
    return ReadOnlyDict(transitions)
