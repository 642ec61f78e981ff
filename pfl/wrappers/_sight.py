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

        def read(name: str) -> Any:
            return getattr(view, name) if radius is None else view.window(radius, name)

        values: Array | None = read(what)
        if not self.fog or values is None:
            return values
        if view.hidden is None:
            raise ValueError(f"{self.name}(fog=True) needs the FogOfWar layer in the stack")
        hidden = read("hidden")
        return painted(values, hidden, UNSEEN) if what == "tiles" else values & ~hidden
