"""Tracking of whether episodes still differ in their returns."""

import numpy as np
import torch as th
from torch import nn

from sb3_reinforce.statistics import Statistics
from sb3_reinforce.update.context import Update

DECAY = 0.9  # per batch
ROUNDING_ERROR = 1e-6  # relative to an outcome


class ReturnVariationTracker(nn.Module):
    """
    Lowers the policy's learning rate while all episodes have the same outcome.

    The advantages are then only the baseline's errors. Their normalisation and the optimiser's would
    amplify those to full steps, and a solved task would be lost again.
    """

    varying_fraction: th.Tensor
    """The fraction of recent batches in which outcomes varied."""
    last_outcome: th.Tensor
    """The last batch's mean outcome, which is all that a single episode can differ from."""

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("varying_fraction", th.tensor(1 - DECAY, dtype=th.float64))
        self.register_buffer("last_outcome", th.zeros((), dtype=th.float64))

    def get_learning_rate_factor(self) -> float:
        """Return a factor from 0 to 1, which depends on earlier batches only."""
        # Adam's step for a single success grows as the root of its rarity, and would overfit to that episode.
        return self.varying_fraction.item() ** 0.5

    def measure_changes(self, update: Update) -> np.ndarray:
        """Return the difference of each episode's outcome from `last_outcome`."""
        # The sum of an episode's returns changes with any of its rewards, and with their timing.
        return np.add.reduceat(update.returns, update.batch.first_steps) - self.last_outcome.item()

    def fit(self, changes: Statistics, is_untrained: bool) -> bool:
        """Add the statistics of a batch's `measure_changes`, and return whether its outcomes varied."""
        is_first_batch = is_untrained and self.varying_fraction == 1 - DECAY
        self.last_outcome.fill_(outcome := self.last_outcome.item() + changes.mean)
        varies = (changes.std if is_first_batch else changes.rms) > ROUNDING_ERROR * abs(outcome)
        # If every step has a cost and no episode has ever differed, steps along the noise are what explores.
        is_exploring = is_untrained and outcome != 0
        self.varying_fraction.fill_(
            DECAY * self.varying_fraction.item() + (1 - DECAY) * (varies or is_exploring)
        )
        return varies
