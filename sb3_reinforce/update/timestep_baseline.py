"""The part of the baseline that depends on the timestep, which the policy doesn't observe."""

import numpy as np
import torch as th
from torch import nn

from sb3_reinforce.ranks import Ranks

DECAY = 0.9  # per batch
RIDGE = 1e-3
SLOPE_RIDGE = 0.05  # of the errors' variance; it keeps a slope below about 2
N_FEATURES = 6


class TimestepBaseline(nn.Module):
    """
    Predicts G_t − v(s_t) from t and v(s_t), by least squares over earlier batches.

    Under a time limit T a return lacks about γ^(T−t) of what v expects, or t/T of it with γ near 1.
    So each of these is a feature, alone and times v. T is the maximum length so far.
    """

    products: th.Tensor
    """The sums of products of the features and, as a last one, the target."""
    max_length: th.Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("products", th.zeros(N_FEATURES + 1, N_FEATURES + 1, dtype=th.float64))
        self.register_buffer("max_length", th.zeros((), dtype=th.float64))

    def predict(self, values: np.ndarray, times: np.ndarray, gamma: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the prediction, and the best one that is 0 for every v at an average timestep."""
        products = self.products.numpy()
        if not (weight := products[0, 0]):
            return np.zeros_like(values), np.zeros_like(values)
        means = products[0, 1:] / weight
        covariance = products[1:, 1:] / weight - np.outer(means, means)
        # The second part outweighs the rounding errors of a feature that hardly varies.
        ridge = RIDGE * abs(covariance.diagonal()[:-1]) + 1e-10 * means[:-1] ** 2 + 1e-100
        # A slope on v is a fraction of v. One fitted while v hardly varied would blow up once it does.
        ridge[2:] += SLOPE_RIDGE * abs(covariance[-1, -1])
        gram, moments = covariance[:-1, :-1] + np.diag(ridge), covariance[:-1, -1]
        # The second fit leaves v out, and takes each product about the mean of its function of time.
        basis = np.delete(np.eye(len(ridge)), 2, axis=1)
        basis[2, 2:] = -means[:2]
        timestep_slopes = basis @ np.linalg.solve(basis.T @ gram @ basis, basis.T @ moments)
        slopes = np.stack([np.linalg.solve(gram, moments), timestep_slopes])
        term, timestep_effect = (
            slopes @ self._compute_features(values, times, gamma)[1:] - slopes @ means[:-1, None]
        )
        return means[-1] + term, timestep_effect

    def fit(
        self, values: np.ndarray, times: np.ndarray, gamma: float, returns: np.ndarray, ranks: Ranks
    ) -> None:
        """Add a batch. `max_length` must already cover the episodes of all ranks."""
        columns = np.vstack([self._compute_features(values, times, gamma), returns - values])
        ranks.defer_sum([columns @ columns.T], self._add_products)

    def _add_products(self, products: np.ndarray) -> None:
        self.products.numpy()[:] = DECAY * self.products.numpy() + products

    def _compute_features(self, values: np.ndarray, times: np.ndarray, gamma: float) -> np.ndarray:
        max_length = self.max_length.item()
        # Powers are slow, and a batch has far fewer distinct timesteps than rows.
        timesteps = np.minimum(np.arange(times.max() + 1), max_length)
        features = np.ones((N_FEATURES, len(times)))
        features[1], features[2] = (timesteps / max_length)[times], (gamma ** (max_length - timesteps))[times]
        np.multiply(features[:3], values, out=features[3:])
        return features
