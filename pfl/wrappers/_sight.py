from typing import Any

import gymnasium as gym

from pfl.authoring import Array, Layer, View, checks, painted

UNSEEN = ord("?")


class Sight(Layer):
    """What the observations of the board share: `fog=True` hides what `FogOfWar` hides."""

    priority = 90

    def __init__(self, env: gym.Env[Any, Any], **arguments: Any) -> None:
        self.reads_hidden = arguments["fog"] = checks.flag("fog", arguments["fog"])
        super().__init__(env, **arguments)

    def _seen(self, view: View, what: str, radius: int | None = None) -> Any:
        """An array of `view` less what is hidden: whole, or in the window within `radius`."""
        values: Array | None = _read(view, what, radius)
        return None if values is None else self._fogged(view, values, radius)

    def _fogged(self, view: View, values: Array, radius: int | None) -> Array:
        """Letters with `?` on what is hidden, or a mask without it."""
        if not self.fog:
            return values
        if view.hidden is None:
            raise ValueError(f"{self.name}(fog=True) needs the FogOfWar layer in the stack")
        hidden = _read(view, "hidden", radius)
        return values & ~hidden if values.dtype == bool else painted(values, hidden, UNSEEN)


def _read(view: View, name: str, radius: int | None) -> Any:
    return getattr(view, name) if radius is None else view.window(radius, name)
