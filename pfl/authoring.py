"""What a layer may use besides `pfl.Layer` and its arguments. The built-in layers use no more."""

from pfl.core import checks
from pfl.core.env import LakeEnv
from pfl.core.generate.flood import flood
from pfl.core.limits import MAX_LAKE_NUMBER, MAX_SIDE, MAX_TRIAL_EPISODES, MAX_WINDOW_RADIUS
from pfl.core.model.grid import Array, Shape
from pfl.core.model.lake import Lake
from pfl.core.model.lake_list import LakeList
from pfl.core.model.lakes import Lakes, painted
from pfl.core.model.moves import Moves
from pfl.core.model.noise import Noise
from pfl.core.model.observations import appended, appended_space
from pfl.core.model.scene import Look
from pfl.core.model.tables import Tables
from pfl.core.model.view import View
from pfl.core.solve.q_star import q_star
from pfl.core.stack.layer import Layer
from pfl.core.stack.wrapping import TrialWrapper, chain
from pfl.rendering import thumbnails

__all__ = [
    "MAX_LAKE_NUMBER",
    "MAX_SIDE",
    "MAX_TRIAL_EPISODES",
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
    "TrialWrapper",
    "View",
    "appended",
    "appended_space",
    "chain",
    "checks",
    "flood",
    "painted",
    "q_star",
    "thumbnails",
]
