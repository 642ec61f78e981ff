from typing import Any

from pfl.authoring import Array, View
from pfl.wrappers._sight import Sight

# These always get a plane, so that a model fits the same lake with or without their layers.
_STANDARD_LETTERS = "SFHGTMW"


class PlaneObservation(Sight):
    """What the two plane observations share: which letters and masks have a plane."""

    @property
    def planes(self) -> str:
        """The letter of each one-hot plane, in order."""
        core: Any = self.unwrapped
        return self._plane_letters(core.world.stack.letters)

    def _plane_letters(self, letters: str) -> str:
        extra = "".join(sorted(set(letters) - set(_STANDARD_LETTERS)))
        return _STANDARD_LETTERS + extra + "?" * self.fog

    def _company(self, view: View, radius: int | None = None) -> list[Array]:
        """On a shared lake, masks of the other agents and the unclaimed goals."""
        if view.agent is None:
            return []
        return [self._seen(view, what, radius) for what in ("others", "goals")]
