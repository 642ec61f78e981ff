"""Procedurally generated Frozen Lake: a minimal core, and one composable layer per feature."""

import importlib
from typing import TYPE_CHECKING, Any

from pfl import authoring, rendering, wrappers
from pfl.core.env import LakeEnv
from pfl.core.model.grid import DOWN, LEFT, RIGHT, UP
from pfl.core.model.lake import Lake
from pfl.core.model.lakes import Lakes
from pfl.core.model.moves import Moves
from pfl.core.model.noise import Noise
from pfl.core.model.scene import Look, Scene
from pfl.core.model.tables import Tables
from pfl.core.model.view import View
from pfl.core.stack.layer import Layer
from pfl.core.world import World
from pfl.preset import PROCEDURAL_FROZENLAKE_ENV_ID, ProceduralFrozenLakeEnv, ensure_registered

if TYPE_CHECKING:
    from pfl._io.maps import load_map, save_map
    from pfl.vector import vectorize

__version__ = "0.2.0"

__all__ = [
    "DOWN",
    "LEFT",
    "PROCEDURAL_FROZENLAKE_ENV_ID",
    "RIGHT",
    "UP",
    "Lake",
    "LakeEnv",
    "Lakes",
    "Layer",
    "Look",
    "Moves",
    "Noise",
    "ProceduralFrozenLakeEnv",
    "Scene",
    "Tables",
    "View",
    "World",
    "__version__",
    "authoring",
    "ensure_registered",
    "load_map",
    "rendering",
    "save_map",
    "vectorize",
    "wrappers",
]

ensure_registered()


_LAZY_MODULES = (
    "experiments",
    "jax",
    "llm",
    "oracle",
    "sb3",
    "shared_lake_v0",
    "testing",
    "vector",
)
_LAZY_FUNCTIONS = {"load_map": "_io.maps", "save_map": "_io.maps", "vectorize": "vector"}


def __getattr__(name: str) -> Any:
    """Loads what a single env does not need on first use, to keep `import pfl` light."""
    if name in _LAZY_MODULES:
        return importlib.import_module(f"pfl.{name}")
    if name in _LAZY_FUNCTIONS:
        return getattr(importlib.import_module(f"pfl.{_LAZY_FUNCTIONS[name]}"), name)
    raise AttributeError(f"module 'pfl' has no attribute {name!r}")
