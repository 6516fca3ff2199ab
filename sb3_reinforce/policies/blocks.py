"""Runs of consecutive rows that have the same items, and so share an encoding."""

from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_reinforce.arrays import to_numpy


def find_run_starts(items: Any) -> np.ndarray:
    """Return True for each row of an array or a tensor that differs from the row before it."""
    rows = items.reshape(len(items), -1)
    return np.concatenate([[True], to_numpy((rows[1:] != rows[:-1]).any(1))])


class Blocks(NamedTuple):
    """
    An arrangement of rows as ``[block, slot]``, with padding, in which a block holds rows of one run.

    :param length: The number of slots
    :param rows: The row in each slot, or None if a reshape arranges them
    :param slots: The flat index of each row's slot, or None likewise
    :param runs: The run of each block, or None if each run is one block
    """

    length: int
    rows: th.Tensor | None = None
    slots: th.Tensor | None = None
    runs: th.Tensor | None = None

    @classmethod
    def from_runs(cls, is_run_start: np.ndarray, device: th.device) -> "Blocks":
        starts, row_count = is_run_start.nonzero()[0], len(is_run_start)
        lengths = np.diff(starts, append=row_count)
        if lengths.max() == lengths.min():
            return cls(int(lengths[0]))
        # Splitting the longest runs keeps the padding below twice the number of rows.
        length = int(min(lengths.max(), 2 * lengths.mean()))
        offsets = np.arange(row_count) - starts.repeat(lengths)
        is_block_start = offsets % length == 0
        slots = (is_block_start.cumsum() - 1) * length + offsets % length
        rows = is_block_start.nonzero()[0].repeat(length)
        rows[slots] = np.arange(row_count)
        runs = (is_run_start.cumsum() - 1)[is_block_start]
        tensors = [th.as_tensor(indices, device=device) for indices in (rows, slots, runs)]
        return cls(length, *tensors[: 2 + (len(runs) > len(starts))])

    def arrange(self, values: th.Tensor) -> th.Tensor:
        """Map ``[row, ...]`` to ``[block, slot, ...]``."""
        return (values if self.rows is None else values[self.rows]).unflatten(0, (-1, self.length))

    def flatten(self, values: th.Tensor) -> th.Tensor:
        """Map ``[block, slot, ...]`` to ``[row, ...]``."""
        return values.flatten(0, 1) if self.slots is None else values.flatten(0, 1)[self.slots]

    def expand(self, values: th.Tensor) -> th.Tensor:
        """Map ``[run, ...]`` to ``[block, ...]``."""
        return values if self.runs is None else values[self.runs]
