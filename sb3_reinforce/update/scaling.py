"""Advantage normalisation, under ``normalize_advantage``."""

from collections.abc import Callable

import numpy as np

from sb3_reinforce.statistics import RunningStatistics
from sb3_reinforce.update.baselines import Baseline, compute_errors
from sb3_reinforce.update.context import Update

DECAY = 0.9  # per batch
MIN_RELATIVE_STD = 1e-3  # a running std this far below the batch's own RMS counts as 0


class AdvantageScaler(RunningStatistics):
    """Uses earlier batches where possible: a batch's own statistics would erase a single episode's signal."""

    def make_scale(
        self, update: Update, baseline: Baseline, normalize: bool
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function that normalises this update's advantages, or the identity."""
        if not normalize:
            return np.asarray
        running = self.get()
        # Centring is itself a baseline.
        center, scale = (0, running.rms) if type(baseline) is Baseline else (running.mean, running.std)
        # The returns are available, while the errors cost a pass over the batch.
        if running.std <= MIN_RELATIVE_STD * update.return_statistics.rms:
            batch_rms = update.ranks.compute_statistics(compute_errors(update, baseline)).rms
            if running.std <= MIN_RELATIVE_STD * batch_rms:
                center, scale = 0, batch_rms or 1.0
        return lambda advantages: (advantages - center) / scale

    def fit(self, update: Update) -> None:
        self.add(update.error_statistics, DECAY)
