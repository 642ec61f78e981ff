"""What hooks make of moves, checked."""

import numpy as np

from pfl.core.model.grid import Array
from pfl.core.model.lakes import Lakes
from pfl.core.model.moves import Moves
from pfl.core.stack.layer import Layer


def answer_of(layer: Layer, hook: str, lakes: Lakes, moves: Moves, shape: tuple[int, ...]) -> Array:
    """Modes, rewards or a mask, which broadcast to `shape`."""
    answer = np.asarray(getattr(layer, hook)(lakes, moves))
    if answer.ndim not in (0, len(shape)) or not _broadcasts(answer, shape):
        raise ValueError(
            f"{layer.name}.{hook} must give one value, or an array with the axes of `moves` that "
            f"broadcasts to {shape}; got the shape {answer.shape}"
        )
    if hook.endswith("reward"):
        if answer.dtype.kind not in "biuf" or not np.isfinite(answer).all():
            raise ValueError(f"{layer.name}.{hook} must give finite numbers")
        return answer
    if hook.endswith("ends"):
        if answer.dtype != bool:
            raise ValueError(f"{layer.name}.{hook} must give a boolean mask, got {answer.dtype}")
        return answer
    if answer.dtype.kind not in "biu":
        raise ValueError(f"{layer.name}.{hook} must give integers, got {answer.dtype}")
    for mode in (answer.min(), answer.max()):
        if not 0 <= mode < layer.mode_count:
            raise ValueError(
                f"{layer.name}.{hook} gave the mode {int(mode)}, which is out of range: "
                f"mode_count={layer.mode_count} allows 0 to {layer.mode_count - 1}"
            )
    # Bytes convert several times faster than booleans.
    return (answer.view(np.uint8) if answer.dtype == bool else answer).astype(np.int32, copy=False)


def event_chances_of(layer: Layer, lakes: Lakes, moves: Moves) -> Array:
    """(lake, tile, direction, event), read-only."""
    answer = np.asarray(layer.event_chances(lakes, moves), np.float64)
    shape = (*moves.reached.shape, layer.event_count)
    if not _broadcasts(answer, shape):
        raise ValueError(
            f"{layer.name}.event_chances must give an array that broadcasts to (lake, tile, "
            f"direction, event), here {shape}; got the shape {answer.shape}"
        )
    answer = np.broadcast_to(answer, (*answer.shape[:-1], layer.event_count))
    totals = answer.sum(axis=-1, keepdims=True)
    if not (answer.min() >= 0 and (np.abs(totals - 1) < 1e-6).all()):
        raise ValueError(f"{layer.name}.event_chances must give chances that sum to 1 over events")
    return np.broadcast_to(answer / totals, shape)


def _broadcasts(answer: Array, shape: tuple[int, ...]) -> bool:
    sizes = zip(answer.shape[::-1], shape[::-1], strict=False)
    return answer.ndim <= len(shape) and all(size in (1, full) for size, full in sizes)
