"""Validation of single values. Each error names the parameter and the value."""

import difflib
import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np


def suggest_name(name: object, known: Iterable[str], otherwise: Iterable[str] | None = None) -> str:
    """Return a hint for an error message: the known name nearest to `name`, or else a list of choices."""
    by_lower_case = {option.lower(): option for option in sorted(known)}
    if nearest := difflib.get_close_matches(str(name).lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[nearest[0]]!r}?"
    return f"Choose from {', '.join(otherwise or by_lower_case.values())}."


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    """Return `value` as a finite float in [low, high]."""
    bounds = f"from {low} up" if high == math.inf else f"from {low} to {high}"
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a number {bounds}, not {value!r}")
    if not (low <= float(value) <= high and math.isfinite(value)):
        raise ValueError(f"{name} must be a finite number {bounds}, not {value!r}")
    return float(value)


def check_integer(name: str, value: Any, low: int = 1, high: float = math.inf) -> int:
    """Return `value` as an int in [low, high]. A float such as ``1e5`` is accepted."""
    if not check_number(name, value, low, high).is_integer():
        raise ValueError(f"{name} must be an integer, not {value!r}")
    return int(value)


def check_bool(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def check_schedule(name: str, value: Any) -> Any:
    """Return `value` if it is a non-negative number, or a schedule that starts at one."""
    if not callable(value):
        return check_number(name, value)
    check_number(f"{name}(1.0)", float(value(1.0)))
    return value


def check_finite(description: str, values: Any) -> None:
    """Raise a ValueError if the array, tensor or dict that the env returned contains NaN or infinity."""
    if isinstance(values, dict):
        for key, array in values.items():
            check_finite(f"{description} (key {key!r})", array)
    elif not _is_finite(values):
        raise ValueError(
            f"The env returned a NaN or infinite {description}, so the batch was dropped before any update. "
            "Fix the env; SB3's VecCheckNan wrapper stops at the step where it happens."
        )


def _is_finite(values: Any) -> bool:
    if isinstance(values, np.ndarray):
        return values.dtype.kind != "f" or bool(np.isfinite(values).all())
    # 0 × NaN and 0 × infinity are NaN. This takes a third of the time of `isfinite`.
    return not (values.is_floating_point() and (0 * values).sum().item())
