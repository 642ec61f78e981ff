"""Which lake a reset moves to."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pfl.core import checks
from pfl.core.catalogue import Catalogue
from pfl.core.grid import Array
from pfl.core.noise import Noise, fold

RESET_OPTIONS = ("regenerate_map", "map_index")


def read_options(catalogue: Catalogue, options: Mapping[str, Any]) -> tuple[bool, Any]:
    """Returns `regenerate_map`, and the unchecked `map_index` or None."""
    if not isinstance(options, Mapping):
        checks.refuse("options", options, "a dict")
    for key in options:
        if key not in RESET_OPTIONS:
            raise ValueError(checks.unknown_name("reset option", key, RESET_OPTIONS))
    regenerate = checks.flag("regenerate_map", options.get("regenerate_map") or False)
    index = options.get("map_index")
    if regenerate and index is not None:
        raise ValueError("regenerate_map and map_index both choose the lake; give one of them")
    if catalogue.fixed and (regenerate or index is not None):
        name = "regenerate_map" if regenerate else "map_index"
        raise ValueError(f"the reset option {name} cannot be used with a fixed_map")
    return regenerate, index


def drawn_lakes(catalogue: Catalogue, stream_keys: Array, draws: Array) -> Array:
    """The lake number of draw `draws[row]` in the stream with key `stream_keys[row]`."""
    layer = catalogue.stack.chooser
    assert layer is not None
    noise = Noise(fold(stream_keys, draws), layer.name, catalogue.tiles)
    return np.asarray(layer.choose_lakes(noise), np.int64)
