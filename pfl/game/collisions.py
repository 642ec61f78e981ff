"""Who gets to move when agents are in each other's way."""

from collections.abc import Callable

import numpy as np

from pfl.core.model.grid import Array, headcount

# For each contested tile, its env and its number of rivals -> the winner's rank among those.
# Contests come in the order of their first rivals.
TieBreak = Callable[[Array, Array], Array]


def blocked_agents(
    here: Array, there: Array, roomy: Array, envs: int, area: int, tie_break: TieBreak
) -> Array:
    """(agent,) mask of those that must stay although they would move, among all that are playing.

    `here` and `there` are `env * area + tile`, before the move and after its slips and warps.
    `roomy` says whether the tile there holds any number of agents.
    """
    moving = here != there
    blocked = np.zeros(len(here), bool)
    blocked[_swappers(moving.nonzero()[0], here, there, envs * area, area)] = True

    claimants = (moving & ~(blocked | roomy)).nonzero()[0]
    rivals, winners = _contests(claimants, there, envs * area, area, tie_break)
    blocked[rivals], blocked[winners] = True, False

    # Whoever stays keeps their tile, which stops its winner, who keeps theirs, and so on.
    kept = np.zeros(envs * area, bool)
    kept[here.compress(~moving | blocked)] = True
    winners = claimants.compress(~blocked.take(claimants))
    while len(stopped := winners.compress(hit := kept.take(there.take(winners)))):
        blocked[stopped] = kept[here.take(stopped)] = True
        winners = winners.compress(~hit)
    return blocked


def _swappers(movers: Array, here: Array, there: Array, places: int, area: int) -> Array:
    left = np.zeros(places, bool)
    left[here.take(movers)] = True
    followers = movers.compress(left.take(there.take(movers)))
    if not len(followers):
        return followers
    origin, end = here[followers], there[followers]
    moves, back = np.sort(origin * area + end % area), end * area + origin % area
    return followers[moves.take(moves.searchsorted(back), mode="clip") == back]


def _contests(
    claimants: Array, there: Array, places: int, area: int, tie_break: TieBreak
) -> tuple[Array, Array]:
    """All that want a tile which another wants too, and the winners among them."""
    wanted = there.take(claimants)
    counts = headcount(wanted, places)
    rivals = claimants.compress(counts.take(wanted) > 1)
    if not len(rivals):
        return rivals, rivals
    rivals = rivals[there[rivals].argsort(kind="stable")]
    wanted = there[rivals]
    firsts = np.concatenate(([True], wanted[1:] != wanted[:-1])).nonzero()[0]
    firsts = firsts[rivals[firsts].argsort()]
    ranks = tie_break(wanted[firsts] // area, counts[wanted[firsts]].astype(np.intp))
    return rivals, rivals[firsts + ranks]
