"""Compiled lakes as arrays on the device.

Their shapes follow from the stack and the number of lakes, and not from what is on those lakes, so
another pool of the same size needs no new compilation.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.lake_list import map_indices
from pfl.core.model.tables import Tables
from pfl.core.stack.compiled import CompiledLakes
from pfl.core.world import World
from pfl.jax._packing import NotBits, for_device
from pfl.jax._sights import Sights, SightsMaker

LUCK_BITS = 31  # so that a certainty fits in a uint32
ENDS, WINS, FLAG_BITS = 1, 2, 2
_NO_LIMIT = 2**31 - 1
_ALIGNMENT = 64


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Params:
    """A pool of lakes. Pass it to jitted functions as an argument: a closure would compile it in.

    Attributes:
        max_steps_in_episode: The time limit. For `Trials`, the most steps of a whole trial.
        map_index: (lake,) each one's number.
    """

    max_steps_in_episode: Any
    episodes_per_lake: Any
    map_index: Any
    lake_cuts: Any  # (lake - 1,), or None for even odds
    starts: Any  # (lake, 1 + tile): how many there are, then each of them
    moves: Any  # (lake, state, word): see `_words`
    slip_cuts: Any  # (lake, mode, letter, action, direction - 1)
    event_cuts: Any  # (lake, state, direction, event - 1)
    infos: dict[str, Any]  # (lake, state, ...)
    sights: Sights | None  # None where the observation is the state
    trial_episodes: int | None = field(metadata={"static": True})

    def replace(self, **changes: Any) -> "Params":
        return replace(self, **changes)

    def __repr__(self) -> str:
        return f"Params({np.size(self.map_index):,} lakes)"


def pool_of(world: World, numbers: Array, weights: Any, max_bytes: int) -> Params:
    indices, first = for_device(map_indices(numbers), "map_index"), world.compile(numbers[:1])
    shows_more = world.stack.observes or first.tables.observation is not None
    sights, one_lake = SightsMaker(world) if shows_more else None, _tables_of(first, 0)
    while True:
        pool = _blank(one_lake | {"sights": sights and sights.plan()}, len(numbers), max_bytes)
        with suppress(NotBits):  # `sights` now has a wider plan, so start again
            _fill(pool, world, numbers, sights)
            break
    odds = None if weights is None else np.divide(weights, max(weights))
    pool |= {"map_index": indices, "lake_cuts": None if odds is None else _cuts(odds)}
    episodes, chooser = world.trial_episodes or 1, world.stack.chooser
    return Params(
        max_steps_in_episode=min(episodes * ((world.time_limit or _NO_LIMIT) + 1) - 1, _NO_LIMIT),
        episodes_per_lake=min(chooser.episodes_per_lake if chooser else 1, _NO_LIMIT),
        trial_episodes=world.trial_episodes,
        **jax.device_put(pool),
    )


def _blank(one_lake: dict[str, Any], lakes: int, max_bytes: int) -> dict[str, Any]:
    each = sum(table.size * table.dtype.itemsize for table in jax.tree.leaves(one_lake))
    if lakes * each > max_bytes:
        raise ValueError(
            f"a pool of {lakes:,} lakes would take {lakes * each:,} bytes, and max_bytes is "
            f"{max_bytes:,}, which fits {max_bytes // each:,} lakes. Give fewer maps, a smaller "
            "observation, or a larger max_bytes"
        )
    return jax.tree.map(lambda table: _zeros((lakes, *table.shape[1:]), table.dtype), one_lake)


def _fill(pool: dict[str, Any], world: World, numbers: Array, sights: SightsMaker | None) -> None:
    def put(part: Array, whole: Array) -> None:
        whole[first : first + len(lakes)] = part

    first = 0
    for _, lakes in world.batches(numbers):
        for name, part in _tables_of(lakes, first).items():
            jax.tree.map(put, part, pool[name])
        if sights:
            sights.fill(pool["sights"], first, lakes.tables)
        first += len(lakes)


def _zeros(shape: tuple[int, ...], dtype: Any) -> Array:
    """Aligned, so that JAX on the CPU takes it without a copy, and keeps NumPy's huge pages."""
    size = math.prod(shape) * dtype.itemsize
    spare = np.zeros(size + _ALIGNMENT, np.uint8)
    return spare[-spare.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(shape)


def _tables_of(lakes: CompiledLakes, first_lake: int) -> dict[str, Any]:
    tables = lakes.tables
    no_events = np.zeros((*tables.next_state.shape, 0), np.uint32)
    starts = np.zeros((len(lakes), 1 + tables.area), np.min_scalar_type(tables.area))
    starts[:, 0], starts[:, 1 : 1 + lakes.starts.shape[1]] = lakes.start_counts, lakes.starts
    slip_cuts, slip_rows = _slips(tables, first_lake)
    return {
        "starts": starts,
        "moves": _words(tables, slip_rows),
        "slip_cuts": slip_cuts,
        "event_cuts": _cuts(tables.event_chance) if tables.events > 1 else no_events,
        "infos": {key: for_device(info, f"info[{key!r}]") for key, info in lakes.infos.items()},
    }


def _words(tables: Tables, slip_rows: Array) -> Array:
    """All that a step reads of a state, side by side: on a large pool, cache misses are its cost.

    First the state's row in the flat `slip_cuts`. Then for each outcome, the next state above the
    flags `ENDS` and `WINS`, and the bits of the float32 reward.
    """
    moves = tables.outcomes(np.arange(tables.tiles.size))
    ends, wins = ~moves.at_arrival(~tables.terminal), moves.at_arrival(tables.success)
    words = np.empty((tables.tiles.size, 1 + 2 * moves.pay.shape[1]), np.int32)
    words[:, 0] = slip_rows.ravel()
    words[:, 1::2] = moves.arrival % tables.tiles.shape[1] << FLAG_BITS | ends * ENDS | wins * WINS
    words[:, 2::2] = moves.pay.astype(np.float32).view(np.int32)
    return words.reshape(*tables.tiles.shape, -1)


def _slips(tables: Tables, first_lake: int) -> tuple[Array, Array]:
    """`slip_cuts`, and each state's row in those. Lakes that slip alike read the same rows."""
    codes = np.frombuffer(tables.letters.encode(), np.uint8)
    if undeclared := set(tables.tiles.tobytes().translate(None, codes.tobytes()).decode()):
        raise ValueError(f"a layer paints {sorted(undeclared)}, which its `letters` does not list")
    lakes = len(tables.tiles) if tables.slip.varies or tables.action is not None else 1
    boards = np.arange(lakes * tables.modes).reshape(lakes, -1, 1)
    chances = tables.slip.at(np.broadcast_to(codes, (lakes, tables.modes, len(codes))), boards)
    if tables.action is not None:
        chances = np.take_along_axis(chances, tables.action[:, None, None, :, None], axis=3)
    places = np.zeros(128, np.intp)
    places[codes] = np.arange(len(codes))
    letters = places[tables.tiles].reshape(-1, tables.modes, tables.area)
    return _cuts(chances), (first_lake * tables.modes + boards) * len(codes) + letters


def _cuts(odds: Array) -> Array:
    """(..., n) odds as (..., n - 1) bounds. The outcome is how many of them some luck reaches."""
    passed = odds.cumsum(axis=-1)
    return np.rint(passed[..., :-1] / passed[..., -1:] * 2**LUCK_BITS).astype(np.uint32)
