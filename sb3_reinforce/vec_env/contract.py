"""Checks that a vector env does what Gymnasium's interface and the option ``group_size`` ask of it."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_reinforce.arrays import to_numpy


class TrackedOptions(dict):
    """Reset options that record which keys the env has read."""

    read_keys: frozenset[str] = frozenset()

    def __getitem__(self, key: str) -> Any:
        self.read_keys |= {key}
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.read_keys |= {key}
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.read_keys |= {key}
        return super().pop(key, *default)


def check_shape(description: str, values: Any, shape: tuple[int, ...]) -> Any:
    """Return `values` as an array or a tensor without a gradient, if they have `shape`."""
    values = values.detach() if isinstance(values, th.Tensor) else np.asarray(values)
    if values.shape != shape:
        raise ValueError(
            f"The vector env returned {description} of the shape {tuple(values.shape)}, where its num_envs "
            f"and its single spaces require {shape}"
        )
    return values


def check_observations(values: Any, space: Any, row_count: int, description: str = "observations") -> Any:
    """Return `values` as `check_shape` does, if they are a batch of `row_count` elements of `space`."""
    if not isinstance(space, spaces.Dict):
        return check_shape(description, values, (row_count, *space.shape))
    if missing := [key for key in space if not hasattr(values, "keys") or key not in values.keys()]:  # noqa: SIM118
        raise ValueError(
            f"The vector env returned {description} without the keys {missing} of its Dict space"
        )
    return {
        key: check_observations(values[key], space[key], row_count, f"{description}[{key!r}]")
        for key in space
    }


def check_groups(observations: Any, group_size: int, has_read_option: bool) -> None:
    """Raise a ValueError if the first observations show that consecutive rows don't share an instance."""
    parts = to_numpy(observations).values() if isinstance(observations, dict) else [to_numpy(observations)]
    rows = np.concatenate([part.reshape(len(part), -1) for part in parts], 1)
    varying = rows[:, (rows != rows[0]).any(0)]

    def count_shared_columns(shape: tuple[int, int], axis: int) -> int:
        groups = varying.reshape(*shape, -1)
        return int((groups == groups.take([0], axis)).all((0, 1)).sum())

    # Rows of a group may differ in some entries, such as the start city. An instance may also be hidden.
    if not varying.size or count_shared_columns((len(rows) // group_size, group_size), 1):
        return
    # Among small integers, this pattern also arises by chance.
    is_tiled = count_shared_columns((group_size, len(rows) // group_size), 0) == varying.shape[1]
    if not has_read_option or (is_tiled and (varying % 1).any()):
        raise ValueError(
            f"The vector env ignores the reset option group_size={group_size}: "
            f'reset(options={{"group_size": K}}) must give each K consecutive rows the same instance, '
            "as repeat_interleave(K, 0) does in torch and repeat(K, 0) in NumPy"
        )
