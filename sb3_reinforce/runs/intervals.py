"""Confidence intervals over independent runs."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit


def compute_mean_and_margin(samples: ArrayLike, level: float = 0.95) -> tuple[Any, Any]:
    """Return the mean over axis 0, and the half-width of its Student's t interval (NaN for one sample)."""
    samples = np.asarray(samples, float)
    count = len(samples)
    std = samples.std(axis=0, ddof=1) if count > 1 else samples[0] * np.nan
    return samples.mean(axis=0), stdtrit(count - 1, (1 + level) / 2) * std / count**0.5
