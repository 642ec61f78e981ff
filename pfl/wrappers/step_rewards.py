from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from pfl.authoring import Lake, Lakes, Layer, Tables, checks


def _pay(argument: str) -> Any:
    """Stands for an argument, since `step` is taken by the method."""
    return property(
        lambda self: self._pay[argument],
        lambda self, value: self.unwrapped.change({f"{self.name}.{argument}": value}),
    )


class StepRewards(Layer):
    """Pay for each non-terminal step and for falling. Probes how shaping changes what is best.

    >>> env = StepRewards(pfl.LakeEnv(fixed_map=["HSFG"]), step=-0.01, hole=-1.0)
    >>> env.unwrapped.P[1][pfl.LEFT], env.unwrapped.P[1][pfl.RIGHT]
    ([(1.0, 0, -1.0, True)], [(1.0, 2, -0.01, False)])
    """

    priority = 70  # after users' layers, which may add terminal tiles
    keeps_routes = True

    def __init__(self, env: gym.Env[Any, Any], step: float = 0.0, hole: float = 0.0) -> None:
        self._pay = {"step": checks.number("step", step), "hole": checks.number("hole", hole)}
        super().__init__(env, **self._pay)

    step_reward, hole_reward = _pay("step"), _pay("hole")

    def dynamics(self, lakes: Lakes, tables: Tables) -> None:
        tables.reward += self.step_reward * ~tables.terminal + self.hole_reward * lakes.where("H")

    def pays(self) -> Mapping[str, tuple[float, float]]:
        return {"F": (self.step_reward,) * 2, "H": (self.hole_reward,) * 2}

    def describe(self, lake: Lake) -> str | None:
        pays = (
            ("Each move that does not end the game", self.step_reward),
            ("Falling into a hole", self.hole_reward),
        )
        return " ".join(f"{event} pays {pay:g}." for event, pay in pays if pay) or None
