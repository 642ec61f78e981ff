from typing import Any

import gymnasium as gym
import numpy as np

from pfl.authoring import Array, Layer, View, checks, painted

# These always get a plane, so that a model fits the same lake with or without their layers.
_STANDARD_LETTERS = "SFHGTMW"


class PlaneObservation(Layer):
    """What the two plane observations share: which letters have a plane, and what fog hides."""

    priority = 90

    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        self.reads_hidden = arguments["fog"] = checks.flag("fog", arguments["fog"])
        super().__init__(env, **arguments)

    @property
    def planes(self) -> str:
        """The letter of each one-hot plane, in order."""
        core: Any = self.unwrapped
        return self._plane_letters(core.world.stack.letters)

    def _plane_letters(self, letters: str) -> str:
        extra = "".join(sorted(set(letters) - set(_STANDARD_LETTERS)))
        return _STANDARD_LETTERS + extra + "?" * self.fog

    def _seen(self, view: View) -> tuple[Array, Array]:
        """(agent, state) letters and unclaimed goals, less what is hidden."""
        if not self.fog:
            return view.tiles, view.goals
        if view.hidden is None:
            raise ValueError(f"{self.name}(fog=True) needs the FogOfWar layer in the stack")
        return painted(view.tiles, view.hidden, ord("?")), view.goals & ~view.hidden

    def _one_hot(self, tiles: Array, view: View) -> Array:
        """(agent, cell) letters -> (agent, plane, cell)."""
        codes = np.frombuffer(self._plane_letters(view.letters).encode(), np.uint8)
        return tiles[:, None, :] == codes[:, None]

    def _company(self, view: View, goals: Array) -> list[Array]:
        """On a shared lake, (agent, state) masks of the other agents and the unclaimed goals."""
        if view.others is None:
            return []
        return [view.others if view.hidden is None else view.others & ~view.hidden, goals]
