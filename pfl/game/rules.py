"""A game's settings, and the way from what each agent earned to what each receives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.limits import MAX_AGENTS
from pfl.core.model.grid import Array
from pfl.core.stack.stack import Stack

# (env, agent) earnings, and a mask of the agents that share in them -> (env, agent) rewards.
Payoff = Callable[[Array, Array], Array]


def _team(earned: Array, sharing: Array) -> Array:
    mean = earned.sum(axis=1, keepdims=True) / np.maximum(sharing.sum(axis=1, keepdims=True), 1)
    return np.broadcast_to(mean, earned.shape)


def _zero_sum(earned: Array, sharing: Array) -> Array:
    others = sharing.sum(axis=1, keepdims=True) - 1
    lead = earned - (earned.sum(axis=1, keepdims=True) - earned) / np.maximum(others, 1)
    return np.where(others > 0, lead, 0.0)  # else there is nobody to win from


_PAYOFFS: dict[str, Payoff | None] = {"individual": None, "team": _team, "zero_sum": _zero_sum}


@dataclass(frozen=True)
class Rules:
    """`parallel_env`'s arguments for the game, checked."""

    agents: int
    blocking: bool
    consuming: bool
    rewards: str | Payoff
    parking: bool
    share_fog: bool

    @classmethod
    def of(
        cls, n_agents: Any, collisions: Any, goals: Any, rewards: Any, finished: Any, share_fog: Any
    ) -> "Rules":
        count = checks.integer("n_agents", n_agents, 1, MAX_AGENTS)
        blocking = checks.choice("collisions", collisions, ("block", "none")) == "block"
        consuming = checks.choice("goals", goals, ("shared", "consumed")) == "consumed"
        if not callable(rewards) and not (isinstance(rewards, str) and rewards in _PAYOFFS):
            names = ", ".join(map(repr, _PAYOFFS))
            checks.refuse("rewards", rewards, f"one of {names}, or a function (earned, sharing)")
        if rewards == "zero_sum" and count < 2:
            checks.refuse("n_agents", n_agents, "at least 2 with rewards='zero_sum'")
        finished = checks.choice("finished", finished, (None, "leave", "park"))
        parking = finished == "park" if finished else rewards != "individual"
        return cls(
            count, blocking, consuming, rewards, parking, checks.flag("share_fog", share_fog)
        )

    @property
    def pays_the_finished(self) -> bool:
        return self.parking and self.rewards != "individual"

    def paid(self, earned: Array, playing: Array) -> Array:
        """(env, agent) rewards for one step, given who was playing when it began."""
        payoff = _PAYOFFS[self.rewards] if isinstance(self.rewards, str) else self.rewards
        if payoff is None:
            return earned
        sharing = np.ones_like(playing) if self.parking else playing.copy()
        paid = np.asarray(payoff(earned.copy(), sharing))
        if paid.shape != earned.shape or paid.dtype.kind not in "biuf":
            allowed = f"numbers in the shape of `earned`, {earned.shape}"
            checks.refuse("what the rewards function returns", paid, allowed)
        paid = np.where(playing | self.parking, paid, 0.0).astype(np.float64, copy=False)
        if not np.isfinite(paid).all():
            checks.refuse("what the rewards function returns", paid, "finite")
        return paid


def check_shareable(stack: Stack) -> None:
    for layer in stack.stateful:
        if not layer.implements("shared_mode"):
            raise ValueError(
                f"{layer.name} has modes, but does not say what becomes of them when agents share "
                "the lake; give it a shared_mode hook, which may just return moves.alone"
            )
