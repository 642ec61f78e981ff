"""What `render` gives for a batch of envs."""

from collections.abc import Callable
from functools import partial
from typing import Any

from pfl.core import checks
from pfl.core.model.grid import Array
from pfl.core.model.scene import RENDER_MODES, Scene, Screen

_MODES = (None, *RENDER_MODES, "ansi_list", "rgb_array_list")


class Pictures:
    """In a `_list` mode, each env collects its episode's frames, as under `RenderCollection`."""

    def __init__(self, mode: str | None, count: int) -> None:
        self.mode, self._count = checks.choice("render_mode", mode, _MODES), count
        self._drawn_as = mode and mode.removesuffix("_list")
        self._screens: dict[int, Screen] = {}
        self._frames: list[list[Any]] = [[] for _ in range(count * (mode != self._drawn_as))]

    def begin(self, envs: Array) -> None:
        for env in envs.tolist() if self._frames else ():
            self._frames[env] = []

    def note(self, scene: Callable[[int], Scene], mask: Array | None = None) -> None:
        """After a step, or a reset of the envs in `mask`."""
        if self.mode == "human":
            self._draw(scene, 0)
        for env, frames in enumerate(self._frames):
            if mask is None or mask[env]:
                frames.append(self._draw(scene, env))

    def render(self, scene: Callable[[int], Scene]) -> tuple[Any, ...]:
        if self._frames:
            collected, self._frames = self._frames, [[] for _ in self._frames]
            return tuple(collected)
        shown = range(1 if self.mode in ("human", None) else self._count)
        return tuple(self._draw(scene, env) for env in shown)

    def close(self) -> None:
        for screen in self._screens.values():
            screen.close()

    def _draw(self, scene: Callable[[int], Scene], env: int) -> Any:
        return self._screens.setdefault(env, Screen(self._drawn_as)).show(partial(scene, env))
