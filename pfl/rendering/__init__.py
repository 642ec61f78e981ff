"""Views of a `pfl.Scene`: text, pixels and a window."""

from pfl.core.model.scene import VIEWERS
from pfl.rendering._ansi import AnsiViewer, to_ansi
from pfl.rendering._pixels import PixelViewer, to_rgb
from pfl.rendering._thumbnails import thumbnails
from pfl.rendering.window import WindowViewer

__all__ = ["thumbnails", "to_ansi", "to_rgb"]

VIEWERS.update(ansi=AnsiViewer, rgb_array=PixelViewer, human=WindowViewer)
