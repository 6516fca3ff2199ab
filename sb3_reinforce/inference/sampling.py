"""Sampling from each of SB3's distributions in NumPy, with noise that is drawn in bulk."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable import distributions as maskable
from stable_baselines3.common import distributions
from stable_baselines3.common.preprocessing import get_action_dim

from sb3_reinforce.masks import get_option_counts

NOISE_STEPS = 64
NOISE_FLOATS = 2**18


class Sampler(NamedTuple):
    """
    :param noise: For each vector step, a row for every env. An env's actions thus don't depend on which
        other envs are active
    :param sample: Takes the action head's outputs, their rows of noise, the head's inputs and the masks
    """

    noise: Iterator[np.ndarray]
    sample: Callable[[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None], np.ndarray]


def _stream_noise(draw: Callable[..., np.ndarray], n_envs: int, width: int) -> Iterator[np.ndarray]:
    steps = min(NOISE_STEPS, max(1, NOISE_FLOATS // (n_envs * width)))
    while True:
        yield from draw(size=(steps, n_envs, width))


def _make_categorical_sampler(policy: Any, n_envs: int, rng: np.random.Generator) -> Sampler:
    """Return a sampler for the Gumbel-max trick: the argmax of logits plus Gumbel noise."""
    sizes = get_option_counts(policy.action_space)
    components = [slice(end - size, end) for size, end in zip(sizes, np.cumsum(sizes).tolist(), strict=True)]
    is_discrete = isinstance(policy.action_space, spaces.Discrete)

    def sample_actions(
        logits: np.ndarray, noise: np.ndarray, latent: np.ndarray, masks: np.ndarray | None
    ) -> np.ndarray:
        scores = noise + logits
        if masks is not None:
            scores = np.where(masks, scores, -np.inf)
        return (
            scores.argmax(1)
            if is_discrete
            else np.array([scores[:, component].argmax(1) for component in components]).T
        )

    return Sampler(_stream_noise(rng.gumbel, n_envs, sum(sizes)), sample_actions)


def _make_bernoulli_sampler(policy: Any, n_envs: int, rng: np.random.Generator) -> Sampler:
    def sample_actions(
        logits: np.ndarray, noise: np.ndarray, latent: np.ndarray, masks: np.ndarray | None
    ) -> np.ndarray:
        bits = logits > noise
        return (bits if masks is None else bits & masks[:, 1::2] | ~masks[:, ::2]).astype(np.float32)

    return Sampler(_stream_noise(rng.logistic, n_envs, get_action_dim(policy.action_space)), sample_actions)


def _make_gaussian_sampler(policy: Any, n_envs: int, rng: np.random.Generator) -> Sampler:
    std, shape = (
        policy.get_parameter("log_std").detach().exp().cpu().numpy(),
        (-1, *(policy.action_space.shape or ())),
    )
    noise = _stream_noise(
        lambda size: std * rng.standard_normal(size, np.float32), n_envs, get_action_dim(policy.action_space)
    )
    return Sampler(noise, lambda mean, noise, *_: (mean + noise).reshape(shape))


def _make_sde_sampler(policy: Any, n_envs: int, rng: np.random.Generator) -> Sampler:
    distribution, shape = policy.action_dist, (-1, *(policy.action_space.shape or ()))

    def sample_actions(
        mean: np.ndarray, noise: np.ndarray, latent: np.ndarray, masks: np.ndarray | None
    ) -> np.ndarray:
        actions = mean + (latent[:, None] @ noise)[:, 0]
        return (actions if distribution.bijector is None else np.tanh(actions)).reshape(shape)

    return Sampler(
        (distribution.exploration_matrices.detach().cpu().numpy() for _ in count()), sample_actions
    )


SAMPLERS: dict[type, Callable[[Any, int, np.random.Generator], Sampler]] = {
    distributions.CategoricalDistribution: _make_categorical_sampler,
    distributions.MultiCategoricalDistribution: _make_categorical_sampler,
    distributions.BernoulliDistribution: _make_bernoulli_sampler,
    distributions.DiagGaussianDistribution: _make_gaussian_sampler,
    distributions.StateDependentNoiseDistribution: _make_sde_sampler,
    maskable.MaskableCategoricalDistribution: _make_categorical_sampler,
    maskable.MaskableMultiCategoricalDistribution: _make_categorical_sampler,
    maskable.MaskableBernoulliDistribution: _make_categorical_sampler,
}
