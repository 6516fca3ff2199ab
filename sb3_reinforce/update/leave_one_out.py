"""The leave-one-out baseline (RLOO) among episodes with one seed, under ``group_size``."""

import numpy as np
import torch as th

from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.policies.evaluator import Chunk
from sb3_reinforce.update.baselines import Baseline, compute_errors
from sb3_reinforce.update.context import Update

ROUNDING_ERROR = 1e-7  # relative to the returns, in float32


def compute_leave_one_out_means(errors: np.ndarray, batch: EpisodeBatch) -> np.ndarray:
    """Return each step's mean of `errors` at the same t in the rest of its group, with 0 after an end."""
    groups, lengths = batch.episode_groups, batch.episode_lengths
    assert groups is not None
    max_lengths = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(max_lengths, groups, lengths)
    indices = (max_lengths.cumsum() - max_lengths)[groups].repeat(lengths) + batch.times
    return (np.bincount(indices, errors)[indices] - errors) / (len(groups) // len(max_lengths) - 1)


class LeaveOneOutBaseline(Baseline):
    """`inner`, plus its errors in the group's other episodes, which don't depend on this one's actions."""

    def __init__(self, inner: Baseline) -> None:
        super().__init__()
        self.inner, self.needs_values = inner, inner.needs_values

    def begin(self, update: Update) -> None:
        self.inner.begin(update)
        errors = compute_errors(update, self.inner)
        errors -= compute_leave_one_out_means(errors, update.batch)
        # Where a group's episodes are all alike, scaling would amplify rounding errors to a full step.
        is_significant = (
            update.ranks.compute_statistics(errors).rms > ROUNDING_ERROR * update.return_statistics.rms
        )
        self._predictions, self.value_scale = update.returns - is_significant * errors, self.inner.value_scale

    def predict(self, chunk: Chunk) -> np.ndarray:
        return self._predictions[chunk.rows]

    def loss(self, chunk: Chunk, update: Update) -> th.Tensor | float:
        return self.inner.loss(chunk, update)

    def fit(self, update: Update) -> None:
        self.inner.fit(update)


class SharedBaseline(Baseline):
    """
    POMO's baseline for undiscounted returns: the other episodes' mean total, less this one's rewards so far.

    A route's remaining length says little without its first part, so totals vary less than returns from t on.
    """

    def begin(self, update: Update) -> None:
        batch, groups = update.batch, update.batch.episode_groups
        assert groups is not None
        totals, sizes = update.returns[batch.first_steps], np.bincount(groups)[groups]
        errors = totals - (np.bincount(groups, totals)[groups] - totals) / (sizes - 1)
        errors *= abs(errors) > ROUNDING_ERROR * abs(totals)
        self._predictions = update.returns - errors.repeat(batch.episode_lengths)

    def predict(self, chunk: Chunk) -> np.ndarray:
        return self._predictions[chunk.rows]
