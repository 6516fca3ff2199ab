"""
Random restarts of the action head, for a new policy whose rewards are only a cost of effort.

The gradient then leads to doing nothing, and noise that changes at every step averages out. A random function
of the state acts consistently for a whole episode, and leaves the batch on-policy.
"""

import numpy as np
import torch as th

from sb3_reinforce.arrays import to_numpy
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.policies.action_range import get_action_range
from sb3_reinforce.update.context import Update

MAX_RESTARTS = 30
MIN_EPISODE_LENGTH = 100
TOLERANCE = 1e-4  # relative to the rewards


def has_only_effort_costs(batch: EpisodeBatch, low: np.ndarray, high: np.ndarray) -> bool:
    """Return whether the rewards are constant, or only fall with the size of the clipped actions."""
    sizes = abs(to_numpy(batch.actions).clip(low, high).reshape(batch.size(), -1))
    features, rewards = (
        np.hstack([sizes, sizes**2], dtype=float),
        batch.rewards - batch.rewards.mean(dtype=float),
    )
    features -= features.mean(0)
    slopes, limit = np.linalg.lstsq(features, rewards)[0], TOLERANCE * abs(batch.rewards).max()
    return bool(abs(features @ slopes - rewards).max() <= limit and (slopes * features.std(0) <= limit).all())


@th.no_grad()
def restart_action_head(update: Update) -> bool:
    """Redraw a Gaussian head if the batch has long episodes and no signal, and return whether it has."""
    policy, batch = update.evaluator.policy.module, update.batch
    if not ((action_range := get_action_range(policy)) and update.evaluator.policy.has_standard_evaluation):
        return False
    space, is_long = policy.action_space, batch.episode_lengths.min() >= MIN_EPISODE_LENGTH
    if not all(update.ranks.gather(is_long and has_only_effort_costs(batch, space.low, space.high))):
        return False
    head, seed = policy.action_net, update.ranks.gather(int(th.randint(2**62, ())))[0]
    head.weight.copy_(th.randn(head.weight.shape, generator=th.Generator().manual_seed(seed)))
    # Over the states just seen, each mean gets its center, and a std of half its range.
    means = next(update.evaluator.iter_chunks()).outputs.action_means - head.bias
    offset, std = update.ranks.gather((means.mean(0).cpu(), means.std(0).cpu()))[0]
    gain = th.where(std > 1e-3, action_range.half_range.cpu() / std, 0).to(head.weight)
    head.weight *= gain[:, None]
    head.bias.copy_(action_range.center - gain * offset.to(gain))
    return True
