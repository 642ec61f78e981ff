"""Stable-Baselines3 `VecEnv`s over the native vector env and over shared lakes."""

from pfl._io.extras import require

require("sb3", "stable_baselines3")

from pfl.sb3._curriculum import RegretCallback  # noqa: E402
from pfl.sb3._extractors import WindowExtractor  # noqa: E402
from pfl.sb3._idle_slots import SkipIdleSlots  # noqa: E402
from pfl.sb3._shared import make_shared_vec_env  # noqa: E402
from pfl.sb3._single import make_vec_env  # noqa: E402

__all__ = [
    "RegretCallback",
    "SkipIdleSlots",
    "WindowExtractor",
    "make_shared_vec_env",
    "make_vec_env",
]
