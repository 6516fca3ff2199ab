"""The format of action masks, which is that of sb3-contrib."""

from itertools import accumulate
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_reinforce.arrays import to_numpy

MASK_KEY, MASK_ATTRIBUTE = "action_mask", "action_masks"


def get_option_counts(space: Any) -> list[int]:
    """Return the number of options in each component of a discrete action."""
    if isinstance(space, spaces.Discrete):
        return [int(space.n)]
    return space.nvec.tolist() if isinstance(space, spaces.MultiDiscrete) else [2] * space.n


def check_masks(masks: Any, space: spaces.Space) -> np.ndarray:
    """Return `masks` as booleans ``[env, option]``, if they leave an option in every component."""
    width = sum(get_option_counts(space))
    masks = np.array(to_numpy(masks), bool, ndmin=1)
    if width not in (masks.size, masks.size // len(masks)):
        raise ValueError(
            f"An action mask for {space} has {width} entries, but the masks' shape is {masks.shape}"
        )
    return check_mask_options(masks.reshape(-1, width), space)


def check_mask_options(masks: Any, space: spaces.Space) -> Any:
    """Return `masks`, an array or a tensor ``[env, option]``, if they leave an option in every component."""
    *offsets, _ = accumulate(get_option_counts(space), initial=0)
    has_option = np.logical_or.reduceat(to_numpy(masks), offsets, axis=1)
    if np.count_nonzero(has_option) < has_option.size:
        raise ValueError(
            f"The action mask of env {has_option.all(axis=1).argmin()} is all false, so no action is valid: "
            "allow at least one, or end the episode"
        )
    return masks


def has_observation_masks(observation_space: spaces.Space, action_space: spaces.Space) -> bool:
    has_key = isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces
    return has_key and not isinstance(action_space, spaces.Box)


def read_observation_masks(values: Any, space: spaces.Space) -> np.ndarray:
    """Return the masks in the ``"action_mask"`` entry of one observation or of a batch."""
    # Under VecNormalize exactly the valid entries are positive. VecFrameStack puts the newest mask last.
    masks, width = np.asarray(to_numpy(values)) > 0, sum(get_option_counts(space))
    return check_masks(masks if masks.shape[-1] % width else masks[..., -width:], space)
