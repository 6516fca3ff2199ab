"""The statistics of the bulk of each input's values, which a heavy tail doesn't move."""

import numpy as np

from sb3_reinforce.statistics import Statistics

MAX_SAMPLES = 64  # of a batch
MAX_DEVIATION = 4  # in median absolute deviations
MAX_GROWTH = 10  # of a deviation, in stds of the bulk so far
MIN_DEVIATION_COUNT = 3  # the median of fewer could be an outlier


def add_bulk_samples(sums: np.ndarray, samples: np.ndarray) -> None:
    """Add winsorised `samples` to the `Statistics` ``[sum, input]`` of the inputs in which enough vary."""
    # An even stride could coincide with the length of the episodes.
    if len(samples) > MAX_SAMPLES:
        samples = samples[(np.arange(MAX_SAMPLES) * (5**0.5 - 1) / 2 % 1 * len(samples)).astype(int)]
    columns = np.sort(samples.T.astype(float, order="C"))
    median = columns[:, len(samples) // 2]
    # Values at the median are left out, since the median deviation of a sparse input is 0.
    deviations = np.sort(abs(columns - median[:, None]))
    count = np.count_nonzero(deviations, 1)
    limit = MAX_DEVIATION * deviations[np.arange(len(count)), -1 - count // 2]
    # In a few batches of a sparse input, most of the values that vary are outliers.
    std = Statistics(*sums).std
    limit = np.where(std > 0, np.minimum(limit, MAX_GROWTH * std), limit)
    batch_sums = Statistics.from_samples(columns.T.clip(median - limit, median + limit))
    sums += np.array(batch_sums) * (count >= MIN_DEVIATION_COUNT)
