"""Means and variances, stored as sums so that those of batches and of ranks can be added."""

from typing import Any, NamedTuple

import torch as th
from torch import nn


class Statistics(NamedTuple):
    """
    Sums over samples. Each is a number, or an array or tensor with one entry for each feature.

    :param weight: The number of samples, or the sum of their weights
    :param total: The sum of the samples
    :param squares: The sum of their squares
    """

    weight: Any = 0.0
    total: Any = 0.0
    squares: Any = 0.0

    @classmethod
    def from_samples(cls, samples: Any) -> "Statistics":
        """
        Sum up samples.

        :param samples: An array or a tensor of floats, with one sample in each row
        :return: Their statistics
        """
        total = samples.sum(0)
        return cls(0 * total + len(samples), total, (samples * samples).sum(0))

    def merge(self, other: "Statistics", decay: float = 1.0) -> "Statistics":
        """
        Combine two sets of samples.

        :param other: The statistics to add
        :param decay: A factor on the weight of this object's samples
        :return: The statistics of both sets
        """
        return Statistics(*(decay * old + new for old, new in zip(self, other, strict=True)))

    def shift(self, offset: Any) -> "Statistics":
        """
        Add a constant to each sample.

        :param offset: The constant
        :return: The statistics of the shifted samples
        """
        total = self.total + offset * self.weight
        return Statistics(self.weight, total, self.squares + offset * (self.total + total))

    @property
    def mean(self) -> Any:
        """The mean, or 0 without samples."""
        return self.total / (self.weight + (self.weight == 0))

    @property
    def mean_square(self) -> Any:
        """The mean of the squares, or 0 without samples."""
        return self.squares / (self.weight + (self.weight == 0))

    @property
    def variance(self) -> Any:
        """The population variance."""
        variance = self.mean_square - self.mean**2
        return variance * (variance > 0)

    @property
    def rms(self) -> Any:
        """The root mean square."""
        return abs(self.mean_square) ** 0.5  # `shift` can round it to just under 0

    @property
    def std(self) -> Any:
        """The population standard deviation."""
        return self.variance**0.5


class RunningStatistics(nn.Module):
    """The `Statistics` of one scalar over the batches so far, stored in a state dict."""

    sums: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("sums", th.zeros(3, dtype=th.float64))

    def get(self) -> Statistics:
        return Statistics(*self.sums.tolist())

    def add(self, batch_statistics: Statistics, decay: float) -> None:
        self.sums.numpy()[:] = self.get().merge(batch_statistics, decay)
