"""Operations on an array or a tensor with one row for each env or step, or on a dict of those."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array

Observations = np.ndarray | dict[str, np.ndarray]
Rows = np.ndarray | slice

MIN_SIGMOID_FLOATS = 2**14  # below this, the calls cost more than they save


def take_rows(values: Any, rows: Rows | int | None) -> Any:
    """Return the `rows` of `values`, or a copy of all rows if `rows` is None."""
    if isinstance(values, dict):
        return {key: take_rows(array, rows) for key, array in values.items()}
    if rows is not None:
        return values[rows]
    return values.copy("K") if isinstance(values, np.ndarray) else values.clone()


def select_rows(mask: np.ndarray, values: Any, other_values: Any) -> Any:
    """Return a copy of `values` that has the rows of `other_values` where `mask` is False."""
    if isinstance(values, dict):
        return {key: select_rows(mask, array, other_values[key]) for key, array in values.items()}
    library: Any = np if isinstance(values, np.ndarray) else th
    return library.where(
        convert_like(mask, values).reshape(-1, *[1] * (values.ndim - 1)), values, other_values
    )


def put_rows(target: Any, rows: Rows | int, values: Any) -> None:
    if isinstance(target, dict):
        for key, array in target.items():
            put_rows(array, rows, values[key])
    else:
        target[rows] = values if isinstance(target, np.ndarray) else values.to(target.dtype)


def replace_rows(values: Any, rows: np.ndarray, new_values: Any) -> Any:
    """Return a copy of `values` with `new_values` in its `rows`, in a dtype that holds both."""
    if isinstance(values, dict):
        return {key: replace_rows(array, rows, new_values[key]) for key, array in values.items()}
    result = values.astype(np.promote_types(values.dtype, new_values.dtype))
    result[rows] = new_values
    return result


def concatenate_rows(parts: Sequence[Any]) -> Any:
    if isinstance(parts[0], dict):
        return {key: concatenate_rows([part[key] for part in parts]) for key in parts[0]}
    return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else th.cat(list(parts))


def allocate_rows(parts: Sequence[Any], row_count: int) -> Any:
    """Return empty rows in a dtype that holds all `parts`: an env may return ints first and floats later."""
    if isinstance(parts[0], dict):
        return {key: allocate_rows([part[key] for part in parts], row_count) for key in parts[0]}
    dtypes, shape = {part.dtype for part in parts}, (row_count, *parts[0].shape[1:])
    if isinstance(parts[0], th.Tensor):
        return parts[0].new_empty(shape, dtype=reduce(th.promote_types, dtypes))
    return np.empty_like(parts[0], np.result_type(*dtypes), shape=shape)


def count_bytes(values: Observations) -> int:
    return sum(array.nbytes for array in values.values()) if isinstance(values, dict) else values.nbytes


def compute_checksum(values: Observations) -> bytes:
    """Return the sums of the rows and of the columns, as machine words. A CRC takes four times as long."""
    if isinstance(values, dict):
        return b"".join(map(compute_checksum, values.values()))
    words = to_numpy(values).ravel("K").view(f"u{math.gcd(8, values[0].nbytes)}").reshape(len(values), -1)
    return words.sum(0).tobytes() + words.sum(1).tobytes()


def compute_tanh(values: np.ndarray) -> np.ndarray:
    """Return tanh, to 2·10⁻⁷. On a large array, 2σ(2x) − 1 takes a third of NumPy's or torch's time."""
    if values.size < MIN_SIGMOID_FLOATS:
        return np.tanh(values)
    return th.from_numpy(2 * values).sigmoid_().mul_(2).sub_(1).numpy()


def is_exporting() -> bool:
    """Return whether torch is tracing or compiling, so that no branch may depend on a tensor's values."""
    return th.jit.is_tracing() or th.compiler.is_compiling()


def downcast_floats(values: Any) -> Any:
    """Return `values` with float32 in place of float64, which devices such as MPS don't support."""
    if isinstance(values, dict):
        return {key: downcast_floats(array) for key, array in values.items()}
    return values.astype(np.float32) if getattr(values, "dtype", None) == np.float64 else values


def to_tensor(values: Any, device: th.device) -> Any:
    """Return `values` as a tensor or a dict of tensors on `device`. None stays None."""
    if isinstance(values, dict):
        return {key: to_tensor(array, device) for key, array in values.items()}
    return None if values is None else th.as_tensor(downcast_floats(values), device=device)


def to_numpy(values: Any) -> Any:
    """Return `values` with arrays in place of tensors. On the CPU they share their memory."""
    if isinstance(values, dict):
        return {key: to_numpy(array) for key, array in values.items()}
    return values.numpy(force=True) if isinstance(values, th.Tensor) else values


def get_device(values: Any) -> th.device | None:
    """Return the device of a tensor or of a dict's first entry, or None for an array."""
    first = next(iter(values.values())) if isinstance(values, dict) else values
    return first.device if isinstance(first, th.Tensor) else None


def convert_like(values: Any, example: Any) -> Any:
    """Return `values` as arrays if `example` has arrays, and else as tensors on its device."""
    return to_numpy(values) if (device := get_device(example)) is None else to_tensor(values, device)


def make_blank_observations(space: spaces.Space, row_count: int = 1) -> Any:
    """Return a batch of observations that are 0 where the bounds of a Box allow that."""
    zeros: Any = create_empty_array(space, row_count)
    return zeros.clip(space.low, space.high) if isinstance(space, spaces.Box) else zeros
