"""From what each agent earned to what each agent receives."""

from collections import Counter
from collections.abc import Collection, Mapping

REWARD_MODES = ("individual", "team", "zero_sum")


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
