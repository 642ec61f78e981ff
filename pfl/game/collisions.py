"""Who gets to move when agents are in each other's way."""

from collections.abc import Callable

import numpy as np

from pfl.core.grid import Array

# For each contested tile, its env and its number of rivals -> the winner's rank among those.
# Contests come in the order of their first rivals.
TieBreak = Callable[[Array, Array], Array]


def blocked_agents(
    tiles: Array, targets: Array, playing: Array, roomy: Array, area: int, tie_break: TieBreak
) -> Array:
    """(env, agent) mask of those that must stay although they would move.

    `targets` is where each move would end, after slips and warps, and `roomy` says whether that
    tile holds any number of agents.
    """
    envs, agents = tiles.shape
    first = np.arange(0, envs * area, area)[:, None]
    here, there = (first + tiles).ravel(), (first + targets).ravel()
    moving = playing.ravel() & (here != there)
    blocked = np.zeros(envs * agents, bool)
    blocked[_swappers(np.flatnonzero(moving), here, there, envs, area)] = True

    claimants = np.flatnonzero(moving & ~blocked & ~roomy.ravel())
    blocked[_losers(claimants, there, agents, tie_break)] = True

    # Whoever stays keeps their tile, which stops its winner, who keeps theirs, and so on.
    kept = np.zeros(envs * area, bool)
    kept[here.compress(playing.ravel() & ~moving | blocked)] = True
    winners = claimants.compress(~blocked.take(claimants))
    while (stopped := kept.take(there.take(winners))).any():
        blocked[winners[stopped]] = kept[here[winners[stopped]]] = True
        winners = winners[~stopped]
    return blocked.reshape(envs, agents)


def _swappers(movers: Array, here: Array, there: Array, envs: int, area: int) -> Array:
    left = np.zeros(envs * area, bool)
    left[here.take(movers)] = True
    followers = movers.compress(left.take(there.take(movers)))
    if not len(followers):
        return followers
    origin, end = here[followers], there[followers]
    moves, back = np.sort(origin * area + end % area), end * area + origin % area
    return followers[moves.take(moves.searchsorted(back), mode="clip") == back]


def _losers(claimants: Array, there: Array, agents: int, tie_break: TieBreak) -> Array:
    wanted = there.take(claimants)
    rivals = claimants.compress(np.bincount(wanted).take(wanted) > 1)
    if not len(rivals):
        return rivals
    rivals = rivals[there[rivals].argsort(kind="stable")]
    firsts = np.flatnonzero(np.diff(there[rivals], prepend=-1))
    order = rivals[firsts].argsort()
    firsts, counts = firsts[order], np.diff(firsts, append=len(rivals))[order]
    return np.delete(rivals, firsts + tie_break(rivals[firsts] // agents, counts))
