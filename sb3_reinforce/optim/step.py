"""From gradients to a step: the finiteness check, clipping, learning rates and the optimiser."""

import math
from functools import partial
from typing import NamedTuple

import torch as th
from torch import nn

from sb3_reinforce.optim.kl_limit import KLLimit
from sb3_reinforce.optim.parameter_groups import get_trainable_parameters
from sb3_reinforce.statistics import Statistics

LrMultipliers = dict[th.Tensor, th.Tensor | float]


class LearningRate(NamedTuple):
    """:param lr_multipliers: Factors on the steps of single parameters"""

    value: float
    lr_multipliers: LrMultipliers = {}  # noqa: RUF012


class OptimizerStep:
    """
    The optimiser's steps in one update.

    :ivar value_head: The parameters of a linear value head with a bias, or an empty list
    :ivar metrics: The values for the log
    :ivar is_policy_step_pending: Whether the KL limit still waits for the next exchange between the ranks
    """

    is_policy_step_pending = False

    def __init__(
        self,
        optimizer: th.optim.Optimizer,
        policy_rate: LearningRate,
        baseline_rate: LearningRate,
        max_grad_norm: float | None,
    ) -> None:
        self.optimizer, self.max_grad_norm, groups = optimizer, max_grad_norm, optimizer.param_groups
        self.policy_rate, self.baseline_rate = policy_rate, baseline_rate
        self.policy_parameters = get_trainable_parameters(each for each in groups if "baseline" not in each)
        self.baseline_parameters = get_trainable_parameters(each for each in groups if "baseline" in each)
        self.parameters = self.policy_parameters + self.baseline_parameters
        self.value_head = get_trainable_parameters(each for each in groups if "head" in each)
        self.metrics = {"train/learning_rate": policy_rate.value}
        for group in groups:
            group["lr"] = (baseline_rate if "baseline" in group else policy_rate).value
        clear_gradients(self.parameters)

    def step_policy(self, kl_limit: KLLimit | None) -> None:
        """Step the parameters that the actions depend on, and shorten that step to `kl_limit`."""
        norm = _compute_finite_norm(self.policy_parameters)
        self.metrics["train/grad_norm"] = norm.item()
        if self.max_grad_norm is not None and norm > self.max_grad_norm:
            nn.utils.clip_grads_with_norm_(self.policy_parameters, self.max_grad_norm, norm)
        starts = {parameter: parameter.data.clone() for parameter in self.policy_parameters if kl_limit}
        self._step_without(self.baseline_parameters, self.policy_rate.lr_multipliers)
        if kl_limit:
            self.is_policy_step_pending = True
            kl_limit.ranks.defer_statistics(
                kl_limit.sample_kl(), partial(self._shorten_step, kl_limit, starts)
            )

    def _shorten_step(self, kl_limit: KLLimit, starts: dict, kl: Statistics) -> None:
        self.metrics["train/approx_kl"], fraction = kl_limit.shorten_step(starts, kl.mean)
        self.metrics["train/learning_rate"] *= fraction
        self.is_policy_step_pending = False

    def step_baseline(self, value_scale: float) -> None:
        """Step the parameters that only the baseline uses. The value head steps in units of `value_scale`."""
        for group in self.optimizer.param_groups:
            if "head" in group:
                # To the optimiser, these are the gradient and the step of the weights divided by the scale.
                group.update(lr=self.baseline_rate.value * value_scale, weight_decay=0)
        for gradient in _get_gradients(self.value_head):
            gradient *= value_scale
        if _get_gradients(self.baseline_parameters):
            _compute_finite_norm(self.baseline_parameters)
            self._step_without(self.policy_parameters, self.baseline_rate.lr_multipliers)

    def _step_without(self, excluded: list[nn.Parameter], lr_multipliers: LrMultipliers) -> None:
        # An optimiser skips parameters without a gradient. Callbacks may read the gradients afterwards.
        gradients = [parameter.grad for parameter in excluded]
        clear_gradients(excluded)
        starts = {each: each.data.clone() for each in lr_multipliers if each.grad is not None}
        self.optimizer.step()
        for parameter, start in starts.items():
            parameter.data.lerp_(start, 1 - lr_multipliers[parameter])
        for parameter, gradient in zip(excluded, gradients, strict=True):
            parameter.grad = gradient


def clear_gradients(parameters: list[nn.Parameter]) -> None:
    for parameter in parameters:
        parameter.grad = None


def _get_gradients(parameters: list[nn.Parameter]) -> list[th.Tensor]:
    return [parameter.grad for parameter in parameters if parameter.grad is not None]


def _compute_finite_norm(parameters: list[nn.Parameter]) -> th.Tensor:
    norm = nn.utils.get_total_norm(_get_gradients(parameters))
    if not math.isfinite(norm):
        raise ValueError(
            "The gradient is NaN or infinite, so the update was dropped and the model is unchanged. "
            "Lower the learning rates, or scale the observations and rewards down."
        )
    return norm
