"""A scene in a pygame window."""

import os
import sys
from typing import Any

from pfl.core.model.scene import RENDER_FPS, Scene
from pfl.rendering._pixels import PixelViewer

_MAX_WINDOW_SIDE = 1024


def load_pygame() -> Any:
    """pygame with its display started, on SDL's dummy driver if there is no screen."""
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    if sys.platform == "linux" and not {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys():
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")  # or SDL complains as it looks for one
    import pygame

    try:
        pygame.display.init()
    except pygame.error:
        os.environ["SDL_VIDEODRIVER"] = "dummy"
        pygame.display.init()
    return pygame


def has_screen(pygame: Any) -> bool:
    return pygame.display.get_driver() not in ("dummy", "offscreen")


class WindowViewer:
    def __init__(self, fps: int = RENDER_FPS) -> None:
        self._pixels = PixelViewer()
        self._fps = fps
        self._pygame = load_pygame()
        self._clock = self._pygame.time.Clock()

    def show(self, scene: Scene) -> None:
        pygame = load_pygame()  # another env may have closed the display
        frame = self._pixels.show(scene)
        height, width = frame.shape[:2]
        shrink = max(1.0, max(height, width) / _MAX_WINDOW_SIDE)
        size = max(1, int(width / shrink)), max(1, int(height / shrink))
        window = pygame.display.get_surface()
        if window is None or window.get_size() != size:
            window = pygame.display.set_mode(size)
            pygame.display.set_caption("Frozen Lake")
        picture = pygame.image.frombuffer(frame.data, (width, height), "RGB")
        window.blit(pygame.transform.scale(picture, size), (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        if has_screen(pygame):
            self._clock.tick(self._fps)

    def close(self) -> None:
        self._pygame.display.quit()
