from typing import Any

import gymnasium as gym

from pfl.authoring import Array, Lake, Layer, View, checks


class FogOfWar(Layer):
    """Hides the tiles that the agent has not seen. Probes exploration, and changes no dynamics.

    Seen are the tiles stood on and the square within `radius` of them, the tree actually bumped,
    and both ends of a warp. A new lake brings the fog back; so does every reset, unless `persist`.

    >>> env = FogOfWar(pfl.LakeEnv(fixed_map=["SFFG"]), radius=1)
    >>> _ = env.reset()
    >>> env.unwrapped.scene().board
    ('SF??',)
    """

    def __init__(self, env: gym.Env[Any, Any], radius: int = 0, persist: bool = True) -> None:
        super().__init__(
            env, radius=checks.integer("radius", radius), persist=checks.flag("persist", persist)
        )
        self.forgets_trail = not self.persist

    def hide(self, view: View) -> Array:
        if not self.radius:
            return ~view.touched
        near = view.stood.reshape(-1, *view.shape)
        for _ in range(2):  # along columns, then along rows
            near = _widened(near, self.radius).swapaxes(1, 2)
        return ~(view.touched | near.reshape(len(near), -1))

    def describe(self, lake: Lake) -> str | None:
        reach = f" come within {self.radius} tiles of it or" if self.radius else " stand on it or"
        return f"? is fog. It hides a tile until you{reach} bump into it."


def _widened(mask: Array, radius: int) -> Array:
    """Spreads a (lake, row, col) mask by `radius` rows, doubling the reach each round."""
    mask, reach = mask.copy(), 0
    while (shift := min(reach + 1, radius - reach)) > 0 and shift < mask.shape[1]:
        before = mask.copy()
        mask[:, shift:] |= before[:, :-shift]
        mask[:, :-shift] |= before[:, shift:]
        reach += shift
    return mask
