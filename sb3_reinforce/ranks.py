"""The processes that share an update."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np
import torch as th
from torch import nn

from sb3_reinforce.statistics import Statistics

Value = TypeVar("Value")


class Ranks:
    """
    A single process. `distributed.TorchRanks` implements the same interface for several.

    Every method is a collective operation, so all ranks must call it in the same order. A ``defer_`` method
    passes its result to a callback: at once here, and with the next exchange under several ranks.
    """

    count, is_first = 1, True

    def defer_gather(self, value: Value, callback: Callable[[list[Value]], Any]) -> None:
        """Call `callback` with the result of `gather`."""
        callback([value])

    def flush(self) -> None:
        """Complete all deferred operations."""

    def gather(self, value: Value) -> list[Value]:
        """Return every rank's `value`, in the order of the ranks."""
        values: list[Value] = []
        self.defer_gather(value, values.extend)
        self.flush()
        return values

    def sum(self, *numbers: float) -> list[float]:
        """Return the sum of each of `numbers` over the ranks."""
        return _sum_columns(self.gather(numbers))

    def compute_statistics(self, samples: np.ndarray) -> Statistics:
        """Return the statistics of the `samples` of all ranks."""
        return Statistics(*self.sum(*map(float, Statistics.from_samples(samples))))

    def defer_sum(self, values: Sequence[Any], callback: Callable[..., Any]) -> None:
        """Call `callback` with the sum over the ranks of each number or array in `values`."""
        self.defer_gather(values, lambda rows: callback(*_sum_columns(rows)))

    def defer_statistics(self, samples: np.ndarray, callback: Callable[[Statistics], Any]) -> None:
        """Call `callback` with the result of `compute_statistics`."""
        self.defer_sum(
            [*map(float, Statistics.from_samples(samples))], lambda *sums: callback(Statistics(*sums))
        )

    def sum_gradients(self, parameters: Iterable[th.Tensor]) -> None:
        """Replace each gradient by its sum over the ranks."""
        self.defer_gradient_sum(parameters, lambda: None)
        self.flush()

    def defer_gradient_sum(self, parameters: Iterable[th.Tensor], callback: Callable[[], Any]) -> None:
        """Call `callback` after `sum_gradients`."""
        callback()

    def propagate_errors(self) -> AbstractContextManager[None]:
        """Return a context in which an error on one rank is raised on all of them."""
        return nullcontext()

    def average_buffers(self, module: nn.Module) -> None:
        """Replace running statistics, which have seen one rank's steps, by their mean over the ranks."""


def _sum_columns(rows: list[Any]) -> list[Any]:
    return [sum(others, first) for first, *others in zip(*rows, strict=True)]
