"""What a layer may use besides `pfl.Layer` and its arguments. The built-in layers use no more."""

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.generate.flood import flood
from pfl.core.generate.lake_list import LakeList
from pfl.core.grid import Array, Shape
from pfl.core.lake import Lake
from pfl.core.lakes import Lakes, painted
from pfl.core.layer import Layer, chain
from pfl.core.limits import MAX_LAKE_NUMBER, MAX_SIDE, MAX_WINDOW_RADIUS
from pfl.core.moves import Moves
from pfl.core.noise import Noise
from pfl.core.scene import Look
from pfl.core.solve.q_star import q_star
from pfl.core.tables import Tables
from pfl.core.view import View
from pfl.rendering import thumbnails

__all__ = [
    "MAX_LAKE_NUMBER",
    "MAX_SIDE",
    "MAX_WINDOW_RADIUS",
    "Array",
    "Lake",
    "LakeEnv",
    "LakeList",
    "Lakes",
    "Layer",
    "Look",
    "Moves",
    "Noise",
    "Shape",
    "Tables",
    "View",
    "chain",
    "checks",
    "flood",
    "painted",
    "q_star",
    "thumbnails",
]
