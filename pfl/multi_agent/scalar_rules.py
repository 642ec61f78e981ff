"""The rules of `pfl.game` for one lake without modes, as Python loops, which are faster there.

The tests hold the two equal.
"""

from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence


def blocked_agents(
    positions: Sequence[int],
    targets: Mapping[int, int],
    holds_many: Callable[[int], bool],
    uniform: Callable[[], float],
) -> set[int]:
    """The agents that must stay although they would move, in time linear in their number.

    `targets` says where each playing agent's move would end, after slips and warps.
    """
    origins, ends = [positions[agent] for agent in targets], targets.values()
    moves = set(zip(origins, ends))
    swaps = {move for move in moves.intersection(zip(ends, origins)) if move[0] != move[1]}
    blocked = (
        {a for a, move in zip(targets, zip(origins, ends)) if move in swaps} if swaps else set()
    )
    if len(set(ends)) == len(targets):
        return blocked  # nobody else wants the tile that a blocked agent keeps

    stayers: list[int] = []
    claims: dict[int, list[int]] = {}
    for agent, origin, end in zip(targets, origins, ends):
        if end == origin or agent in blocked:
            stayers.append(agent)
        elif end in claims:
            claims[end].append(agent)
        elif not holds_many(end):
            claims[end] = [agent]

    for rivals in claims.values():
        if len(rivals) > 1:
            winner = rivals.pop(int(uniform() * len(rivals)))
            blocked.update(rivals)
            stayers += rivals
            rivals[:] = [winner]

    # Whoever stays keeps their tile, which stops its winner, who keeps theirs, and so on.
    while stayers:
        for winner in claims.pop(positions[stayers.pop()], ()):
            blocked.add(winner)
            stayers.append(winner)
    return blocked


def start_positions(starts: list[int], agents: int, uniform: Callable[[], float]) -> list[int]:
    """Spreads the agents over the starts as evenly as possible, favouring no id."""
    positions: list[int] = []
    free: list[int] = []
    for _ in range(agents):
        free = free or starts.copy()
        positions.append(free.pop(int(uniform() * len(free))))
    if agents > len(starts) > 1:  # otherwise the last ids would always be the ones to share
        positions.sort(key=lambda _: uniform())
    return positions


def consume_goals(earned: dict[int, float], arrivals: Mapping[int, int], claimed: set[int]) -> None:
    """Splits each unclaimed goal among its `arrivals` (agent -> goal), and claims it."""
    ties = Counter(arrivals.values())
    for agent, goal in arrivals.items():
        earned[agent] = 0.0 if goal in claimed else earned[agent] / ties[goal]
    claimed.update(ties)


def shared_out(earned: Collection[float], mode: str) -> Collection[float]:
    if mode == "individual":
        return earned
    total, count = sum(earned), len(earned)
    if mode == "team":
        return [total / count] * count
    if count == 1:  # the others have left, so there is nobody to win from
        return [0.0]
    return [own - (total - own) / (count - 1) for own in earned]
