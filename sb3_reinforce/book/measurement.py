"""Measurement of the mean and the variance of a gradient estimator, on any env."""

import copy
import io
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.logger import Logger

from sb3_reinforce.checks import check_integer
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.statistics import Statistics

# No parameter changes, and the gradient is that of the estimator alone.
FROZEN_SETTINGS: dict[str, Any] = {
    **dict.fromkeys(("learning_rate", "baseline_learning_rate", "ent_coef", "barrier_coef", "vf_coef"), 0.0),
    "normalize_advantage": False,
    "max_grad_norm": None,
    "bonuses": (),
    "baseline_steps": 1,
    "tensorboard_log": None,
}


@dataclass(frozen=True)
class Measurement:
    """
    The result of `measure_gradient`. Each dict has an array for each of the policy's named parameters.

    :param mean: The mean of the gradient estimates
    :param variance: The variance of one episode's estimate
    :param episodes: The number of episodes that were sampled
    """

    mean: dict[str, np.ndarray]
    variance: dict[str, np.ndarray]
    episodes: int

    @property
    def standard_error(self) -> dict[str, np.ndarray]:
        """
        The uncertainty of `mean`.

        :return: The standard error of the mean, for each named parameter
        """
        return {name: (variance / self.episodes) ** 0.5 for name, variance in self.variance.items()}

    @property
    def total_variance(self) -> float:
        """
        The estimator's variance as one number.

        :return: The sum of `variance` over all parameters
        """
        return float(sum(variance.sum() for variance in self.variance.values()))


def measure_gradient(
    model: REINFORCE, episodes: int = 1000, seed: int | None = None, **settings: Any
) -> Measurement:
    """
    Sample estimates of ∇J with a frozen copy of `model`, on the model's env.

    They are in reward units, with no scaling, clipping or bonus. The model is not modified.

    :param model: The model whose policy and estimator are measured
    :param episodes: The number of episodes, rounded down to whole samples
    :param seed: The seed of the copy and of the env
    :param settings: Overrides of the model's, such as ``use_baseline=False``. With ``n_episodes=k`` each
        sample is the mean over k episodes, which is faster, and its variance is multiplied by k
    :return: The mean and the variance of the estimates
    """
    sample_size = check_integer(
        "n_episodes", settings.pop("n_episodes", settings.get("group_size", model.group_size))
    )
    n_samples = check_integer("episodes", episodes, low=2 * sample_size) // sample_size
    model.save(file := io.BytesIO())
    frozen = REINFORCE.load(
        file, model.env, model.device, **FROZEN_SETTINGS | settings, n_episodes=sample_size, seed=seed
    )
    frozen.set_logger(Logger(folder=None, output_formats=[]))
    with ExitStack() as stack:
        if vec_normalize := frozen.get_vec_normalize_env():
            stack.callback(setattr, vec_normalize, "training", vec_normalize.training)
            vec_normalize.training = False
        statistics = _accumulate_gradients(frozen, n_samples)
    scale = sample_size * n_samples / (n_samples - 1)
    return Measurement(
        {name: sums.mean for name, sums in statistics.items()},
        {name: sums.variance * scale for name, sums in statistics.items()},
        sample_size * n_samples,
    )


def _accumulate_gradients(model: REINFORCE, n_updates: int) -> dict[str, Statistics]:
    """Run `n_updates` updates, and return the statistics of their gradient estimates by parameter name."""
    named_parameters = model.policy_adapter.module.named_parameters()
    parameters = {name: tensor for name, tensor in named_parameters if tensor.requires_grad}
    statistics = dict.fromkeys(parameters, Statistics())
    # A custom baseline has its own learning rate, so its state is restored after each update.
    baseline = model.learner_state.custom_baseline or th.nn.Module()
    baseline_state = copy.deepcopy(baseline.state_dict())
    for update in range(n_updates):
        model.learn(1, log_interval=None, reset_num_timesteps=update == 0)
        baseline.load_state_dict(baseline_state)
        for name, tensor in parameters.items():
            estimate = -(th.zeros_like(tensor) if tensor.grad is None else tensor.grad).cpu().double().numpy()
            statistics[name] = statistics[name].merge(Statistics(1, estimate, estimate**2))
    return statistics
