"""The learning rates under ``learning_rate=None`` and ``baseline_learning_rate=None``."""

from typing import Any

import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_reinforce.optim.step import LearningRate, LrMultipliers
from sb3_reinforce.policies.action_range import INITIAL_STD, get_action_range
from sb3_reinforce.policies.linear import LinearPolicy
from sb3_reinforce.soap import SOAP

POLICY_RATE, LINEAR_POLICY_RATE, BASELINE_RATE = 0.015, 0.25, 0.02
NON_SOAP_FACTOR = 0.3
ANNEALING_UPDATES = 100  # after so many, the rates have fallen by √2
DECAY_FRACTION = 0.5  # the last part of a call of `learn`, in which the policy's rate falls towards 0
WARM_UP_UPDATES = 20
REFERENCE_WIDTH, WIDTH_EXPONENT = 64, 0.75
CONVOLUTION_BIAS_MULTIPLIER = 0.1  # full steps would outweigh a sparse image, and kill ReLU units
LSTM_MULTIPLIER = 3  # with less a policy converges to a memoryless one; with more it forgets
VALUE_HEAD_MULTIPLIER = 0.4  # over hidden layers, which track each batch well enough
LOG_STD_MULTIPLIER = 5  # in natural units, where the useful part of a range may be far narrower


class AutoLearningRate:
    """The ``lr_schedule`` of a model whose learning rate the library sets, until the user replaces it."""

    def __call__(self, progress_remaining: float) -> float:
        return POLICY_RATE


def get_annealing_factor(schedule_position: float) -> float:
    """Return a factor by the number of updates, since `learn` may be called often, or never reach its end."""
    return (1 + schedule_position / ANNEALING_UPDATES) ** -0.5


def compute_auto_rates(
    policy: Any, schedule_position: float, n_updates: int, policy_factor: float, remaining_fraction: float
) -> tuple[LearningRate, LearningRate]:
    """
    Return the learning rates of the policy and the baseline for this update.

    :param policy_factor: A further factor on the policy's rate
    :param remaining_fraction: The part of this call of `learn` that is left, the present batch included
    """
    factor = get_annealing_factor(schedule_position) * (
        1 if isinstance(policy.optimizer, SOAP) else NON_SOAP_FACTOR
    )
    policy_rate = LINEAR_POLICY_RATE if isinstance(policy, LinearPolicy) else POLICY_RATE
    # The final policy shouldn't carry the noise of full steps.
    policy_rate *= policy_factor * min(1, remaining_fraction / DECAY_FRACTION)
    # An optimiser's first steps all have full size, and would disturb pretrained values.
    warm_up, multipliers = min(1, (1 + n_updates) / WARM_UP_UPDATES), compute_lr_multipliers(policy)
    return LearningRate(factor * policy_rate, multipliers), LearningRate(
        warm_up * factor * BASELINE_RATE, multipliers
    )


def compute_lr_multipliers(policy: Any) -> LrMultipliers:
    """Return factors on the steps of single parameters, so that one learning rate suits every layer."""
    one_hot_width = policy.features_dim if isinstance(policy.observation_space, spaces.Discrete) else None
    multipliers: LrMultipliers = {}
    for layer in policy.modules():
        parameters = list(layer.parameters(recurse=False))
        fan_in = max((each.numel() // len(each) for each in parameters if each.ndim > 1), default=1)
        # The larger the fan-in, the further a step moves a layer's outputs. The KL limit bounds the last one.
        if fan_in > REFERENCE_WIDTH and fan_in != one_hot_width and layer is not policy.action_net:
            multipliers |= dict.fromkeys(parameters, (REFERENCE_WIDTH / fan_in) ** WIDTH_EXPONENT)
        if isinstance(layer, nn.Conv2d) and layer.bias is not None:
            multipliers[layer.bias] = CONVOLUTION_BIAS_MULTIPLIER * multipliers.get(layer.bias, 1.0)
        if layer is getattr(policy, "lstm_actor", None):
            multipliers |= {each: LSTM_MULTIPLIER * multipliers.get(each, 1.0) for each in parameters}
    if action_range := get_action_range(policy):
        unit, is_natural = action_range.half_range, action_range.is_natural
        # As the noise narrows, so do the steps of the mean.
        unit = th.where(
            is_natural, (unit * policy.log_std.data.exp() / INITIAL_STD).sqrt().minimum(unit), unit
        )
        multipliers |= {policy.action_net.weight: unit[:, None], policy.action_net.bias: unit}
        multipliers[policy.log_std] = th.where(is_natural, LOG_STD_MULTIPLIER, 1.0)
    if type(policy.mlp_extractor) is MlpExtractor and len(policy.mlp_extractor.value_net):
        head = policy.value_net.parameters()
        multipliers |= {each: VALUE_HEAD_MULTIPLIER * multipliers.get(each, 1.0) for each in head}
    return multipliers
