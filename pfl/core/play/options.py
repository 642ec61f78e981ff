"""What a reset may be asked for."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from pfl.core import checks
from pfl.core.world import World

RESET_OPTIONS = ("regenerate_map", "map_index")
SINGLE_ENV_OPTIONS = (*RESET_OPTIONS, "keep_lake", "keep_trail")
_FOR_OTHERS = ("minari_autoseed",)  # Minari's collector passes its own option on


class Options(NamedTuple):
    regenerate: bool = False
    map_index: Any = None  # unchecked
    keep_lake: bool = False  # stay, whatever lake or setting is due, and count no reset
    keep_trail: bool | None = None  # in place of what the layers say


NO_OPTIONS = Options()


def read_options(
    world: World, options: Mapping[str, Any], known: tuple[str, ...] = RESET_OPTIONS
) -> Options:
    if not isinstance(options, (dict, Mapping)):
        checks.refuse("options", options, "a dict")
    for key in options:
        if key not in known and key not in _FOR_OTHERS:
            raise ValueError(checks.unknown_name("reset option", key, known))
    regenerate = checks.flag("regenerate_map", options.get("regenerate_map") or False)
    keep_lake = checks.flag("keep_lake", options.get("keep_lake") or False)
    index, trail = options.get("map_index"), options.get("keep_trail")
    if regenerate + keep_lake + (index is not None) > 1:
        names = " and ".join(name for name in known[:3] if name in options)
        raise ValueError(f"{names} both choose the lake; give one of them")
    if world.fixed and (regenerate or index is not None):
        name = "regenerate_map" if regenerate else "map_index"
        raise ValueError(f"the reset option {name} cannot be used with a fixed_map")
    trail = None if trail is None else checks.flag("keep_trail", trail)
    return Options(regenerate, index, keep_lake, trail)
