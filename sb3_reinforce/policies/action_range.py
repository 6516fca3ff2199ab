"""The range of a Gaussian policy's Box actions, in whose units it starts and learns."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from torch import nn

INITIAL_STD = 0.6  # in half ranges
MAX_RANGE = 1e9  # from here on, bounds stand for "unbounded"
PLACEHOLDER_BOUNDS = 1e6, 1e7, 1e8  # and so does ± one of these
MAX_SCALED_BOUND = 3.2


class ActionRange(NamedTuple):
    """
    Each tensor has an entry for each action. An unbounded one has a half range of 1.

    :param is_natural: True for bounded actions in natural units, whose bounds are limits and say little about
        the useful part
    """

    center: th.Tensor
    half_range: th.Tensor
    is_natural: th.Tensor


def find_scaled_actions(space: spaces.Box) -> np.ndarray:
    """Return True for each action with a small symmetric range such as ±1, which is scaled for learning."""
    return ((space.low == -space.high) & (space.high <= MAX_SCALED_BOUND)).ravel()


def find_natural_actions(space: spaces.Box) -> np.ndarray:
    """Return True for each action that is bounded and isn't scaled."""
    return _read_bounds(space)[2] & ~find_scaled_actions(space)


def get_action_range(policy: Any) -> ActionRange | None:
    """Return None for a policy without a plain Gaussian head."""
    space, head = policy.action_space, policy.action_net
    is_plain = type(policy.action_dist) is DiagGaussianDistribution and type(head) is nn.Linear
    if not (is_plain and head.bias is not None and isinstance(space, spaces.Box)):
        return None
    low, high, is_bounded = _read_bounds(space)
    return ActionRange(
        head.bias.new_tensor(np.where(is_bounded, (low + high) / 2, np.clip(0, low, high))),
        head.bias.new_tensor(np.where(is_bounded, (high - low) / 2, 1)),
        th.as_tensor(find_natural_actions(space), device=head.bias.device),
    )


def _read_bounds(space: spaces.Box) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the flat bounds, and True for each action whose bounds don't stand for infinity."""
    low, high = (bound.astype(np.float64).ravel().clip(-1e30, 1e30) for bound in (space.low, space.high))
    is_placeholder = (high - low >= MAX_RANGE) | (low == -high) & (high[:, None] == PLACEHOLDER_BOUNDS).any(1)
    return low, high, (high > low) & ~is_placeholder
