"""What turns the window of letters into a network's input."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from pfl.core import checks
from pfl.core.limits import MAX_WINDOW_RADIUS
from pfl.core.model.grid import Array

_CODES = 128
_WINDOW_CELLS = (2 * np.arange(MAX_WINDOW_RADIUS + 1) + 1) ** 2


class WindowExtractor(BaseFeaturesExtractor):
    """Reads the letters of a `WindowObservation` as names, by a learnt vector for each.

    Any letter works, a user's too. Values that other layers add to the window, such as the last
    step, are passed on unchanged.

    Args:
        observation_space: SB3 passes it.
        letter_size: The length of each letter's vector.
        frames: Under `VecFrameStack`, its `n_stack`.
    """

    def __init__(
        self, observation_space: gym.Space[Any], letter_size: int = 8, frames: int = 1
    ) -> None:
        letter_size = checks.integer("letter_size", letter_size, 1, _CODES)
        mask = _letter_mask(observation_space, checks.integer("frames", frames, 1))
        super().__init__(observation_space, int(mask.sum() * letter_size + (~mask).sum()))
        self._letters, self._rest = np.flatnonzero(mask), np.flatnonzero(~mask)
        self.vectors = torch.nn.Parameter(torch.randn(_CODES, letter_size) / letter_size**0.5)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        values = observations.flatten(1)
        letters = values[:, self._letters].flatten()
        if ((letters < ord(" ")) & (letters != 0)).any():  # a stack starts with frames of zeros
            raise ValueError(
                "WindowExtractor got other values where it expects letters. Give VecNormalize "
                "norm_obs=False, and under VecFrameStack give WindowExtractor its frames"
            )
        seen = self.vectors.index_select(0, letters.long()).view(len(values), -1)
        return torch.cat([seen, values[:, self._rest]], dim=1)


def _letter_mask(space: gym.Space[Any], frames: int) -> Array:
    """Which values of a flattened observation are letters: those that range over ASCII."""
    mask = np.zeros(1, bool)
    if isinstance(space, gym.spaces.Box):
        mask = ((space.low == 0) & (space.high == _CODES - 1)).ravel()
    if not mask.any():
        raise ValueError(f"WindowExtractor needs observation='window'; got the space {space}")
    if mask.size % frames or mask.sum() / frames not in _WINDOW_CELLS:
        checks.refuse("frames", frames, "the n_stack of VecFrameStack, or 1 without it")
    # VecFrameStack repeats each bound, though it puts whole frames one after the other.
    return np.tile(mask[::frames], frames)
