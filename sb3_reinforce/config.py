"""
The defaults, resolved into one object that is saved with the model.

They depend on the spaces, the network and what training measures, never on an env's name.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import torch as th
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import A2C
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import Schedule

from sb3_reinforce.features import Standardize
from sb3_reinforce.masks import MASK_KEY
from sb3_reinforce.optim.schedule import AutoLearningRate, get_annealing_factor
from sb3_reinforce.policies.action_range import (
    INITIAL_STD,
    find_natural_actions,
    find_scaled_actions,
    get_action_range,
)
from sb3_reinforce.policies.attention import AttentionPolicy
from sb3_reinforce.policies.extractors import DictExtractor, is_vector_space
from sb3_reinforce.policies.items import ITEM_STATE, ItemPolicy, list_index_keys
from sb3_reinforce.policies.layers import is_small
from sb3_reinforce.policies.linear import LinearPolicy
from sb3_reinforce.policies.protocol import PolicyAdapter
from sb3_reinforce.policies.registry import get_policy_name
from sb3_reinforce.soap import SOAP
from sb3_reinforce.update.bonuses import Bonus, BoundsPenalty, LogBarrier
from sb3_reinforce.update.estimators import get_estimator
from sb3_reinforce.update.learner_state import LearnerState

BATCH_STEPS = 512
BATCH_STEPS_IN_NATURAL_UNITS = 256  # narrowing the noise to the useful range takes many updates
BATCH_STEPS_AT_A_GIVEN_RATE = 64  # learning rates from A2C and PPO are meant for many small steps
MIN_UPDATES_PER_CALL, MAX_UNLIMITED_BATCH_STEPS = 30, 1024
TARGET_KL, MAX_KL_FACTOR, REFERENCE_EPISODE_COUNT = 0.01, 8.0, 8
BARRIER_COEF = 0.01  # without a barrier, automatic steps make a policy deterministic too soon
BOUNDS_COEF = 0.5  # a mean far outside the bounds would get no gradient back
BASELINE_STEPS, MIN_CHEAP_BATCH_STEPS, MAX_CHEAP_BATCH_STEPS = 3, 64, 8192
REFERENCE_HIDDEN_FLOATS, REFERENCE_WEIGHT_COUNT = 256, 2**14  # a larger critic has a lower maximum
LSTM_WIDTH = 64
# Several steps on one batch overshoot with more momentum, and so do steps without a KL limit.
POLICY_SOAP = {"betas": (0.9, 0.99), "refresh": 10}
POLICY_SOAP_AT_A_GIVEN_RATE = {"betas": (0.5, 0.99), "refresh": 5}
BASELINE_SOAP: dict[str, Any] = {"betas": (0.5, 0.99), "refresh": 20}
ATTENTION_REFRESH = 40  # a transformer has many matrices to decompose
KNOWN_PACKAGES = "torch", "stable_baselines3", "sb3_contrib", "sb3_reinforce"
MAX_CPU_HIDDEN_FLOATS = 2**13


@dataclass(frozen=True)
class ResolvedConfig:
    """
    What the library chose for a model. Later changes of the defaults leave a saved one as it is.

    :param network_kwargs: Arguments of the policy, beneath ``policy_kwargs``
    :param use_soap: Replace the policy's default optimiser by SOAP
    :param use_timestep_baseline: Add a `TimestepBaseline` to the value head
    :param has_action_values: The value head has an output for each action
    :param uses_critic_with_groups: Under ``group_size``, subtract the value head's baseline too
    :param is_scaled_control: All actions have small symmetric ranges, such as ±1
    :param batch_steps: The size of a batch under ``n_steps=None`` and ``learning_rate=None``
    :param auto_learning_rate: The library sets the policy's learning rate
    :param target_kl: The KL limit under ``target_kl=None``, for a small batch
    :param max_kl_factor: The most by which that limit grows with the batch, under ``kl_coef``
    :param barrier_coef: The initial weight of the log barrier under ``barrier_coef=None``
    """

    network_kwargs: dict[str, Any]
    use_soap: bool
    use_timestep_baseline: bool
    has_action_values: bool
    uses_critic_with_groups: bool = True
    is_scaled_control: bool = False
    batch_steps: int = BATCH_STEPS
    auto_learning_rate: bool = False
    target_kl: float | None = None
    barrier_coef: float = 0.0
    max_kl_factor: float = 1.0

    def choose_target_kl(self, step_count: float, episode_count: float, has_kl_penalty: bool) -> float | None:
        """Return the KL limit. With a reference to hold the policy, a larger batch allows a larger step."""
        if not has_kl_penalty:
            return self.target_kl
        factor = min(step_count / BATCH_STEPS, episode_count / REFERENCE_EPISODE_COUNT, self.max_kl_factor)
        return self.target_kl and self.target_kl * max(1, factor)

    def with_schedule(self, lr_schedule: Schedule) -> Self:
        """Return this config with the defaults that depend on who sets the learning rate."""
        if (is_auto := isinstance(lr_schedule, AutoLearningRate)) == self.auto_learning_rate:
            return self
        target_kl, barrier_coef = (TARGET_KL, BARRIER_COEF) if is_auto else (None, 0.0)
        return replace(self, auto_learning_rate=is_auto, target_kl=target_kl, barrier_coef=barrier_coef)

    def make_barriers(self, policy: PolicyAdapter, learner_state: LearnerState) -> list[Bonus]:
        """Return the bonus that keeps the actions' gradients from vanishing, if there is one."""
        position, module = learner_state.schedule_position.item(), policy.module
        if not (self.barrier_coef and policy.has_standard_evaluation):
            return []
        if (action_range := get_action_range(module)) and action_range.is_natural.any():
            return [BoundsPenalty(BOUNDS_COEF, action_range, module.log_std)]
        has_rewards = position or learner_state.return_variation.last_outcome
        applies = isinstance(module.action_space, spaces.Discrete) and has_rewards
        return [LogBarrier(self.barrier_coef * get_annealing_factor(position) ** 2)] if applies else []


def resolve_config(model: Any) -> ResolvedConfig:
    """Return the config for a new model with validated settings."""
    is_linear = issubclass(model.policy_class, LinearPolicy)
    # At a given learning rate, the book's policy keeps the book's SGD.
    keeps_optimizer = model.policy_kwargs.keys() & {"optimizer_class", "optimizer_kwargs"} or (
        is_linear and model.learning_rate is not None
    )
    has_action_values = get_estimator(model.estimator).needs_action_values
    is_box = isinstance(space := model.action_space, spaces.Box)
    has_natural_units = is_box and find_natural_actions(space).any()
    return ResolvedConfig(
        network_kwargs=_choose_network_kwargs(model),
        use_soap=not keeps_optimizer,
        use_timestep_baseline=not is_linear,
        has_action_values=has_action_values,
        uses_critic_with_groups=not issubclass(model.policy_class, AttentionPolicy),
        is_scaled_control=is_box and bool(find_scaled_actions(space).all()),
        batch_steps=BATCH_STEPS_IN_NATURAL_UNITS if has_natural_units else BATCH_STEPS,
        max_kl_factor=MAX_KL_FACTOR,
    )


def _choose_network_kwargs(model: Any) -> dict[str, Any]:
    name, normalize = get_policy_name(model.policy_class), model.normalize_observations
    kwargs: dict[str, Any] = (
        {"standardize": normalize} if name and issubclass(model.policy_class, ItemPolicy) else {}
    )
    if name == "PointerPolicy" and isinstance(space := model.observation_space, spaces.Dict):
        kwargs["item_keys"] = [
            key for key in (ITEM_STATE, MASK_KEY) if key in space.spaces
        ] + list_index_keys(space)
    if name == "AttentionPolicy":
        kwargs["distances"] = True
    if name and issubclass(model.policy_class, RecurrentActorCriticPolicy):
        kwargs["lstm_hidden_size"] = LSTM_WIDTH
    if "features_extractor_class" in model.policy_kwargs:
        return kwargs
    if "MultiInput" in name:
        kwargs.update(
            features_extractor_class=DictExtractor, features_extractor_kwargs={"standardize": normalize}
        )
    elif "Mlp" in name and normalize and is_vector_space(model.observation_space):
        kwargs.update(features_extractor_class=Standardize, features_extractor_kwargs={"robust": True})
    return kwargs


def build_policy(model: Any) -> BasePolicy:
    """Return the model's policy on the CPU, with the network and the optimiser of its config."""
    config, given = model.config, model.policy_kwargs
    kwargs = config.network_kwargs | given
    if defaults := config.network_kwargs.get(key := "features_extractor_kwargs"):
        kwargs[key] = defaults | (given.get(key) or {})
    if issubclass(model.policy_class, ActorCriticPolicy):
        kwargs["use_sde"] = model.use_sde
    # A trained model is about to get its saved weights, and the initialisation is a quarter of `load`.
    skips_init = (
        model.n_updates and model.policy_class in A2C.policy_aliases.values() and "ortho_init" not in kwargs
    )
    kwargs |= {"ortho_init": False} if skips_init else {}
    policy = model.policy_class(model.observation_space, model.action_space, model.lr_schedule, **kwargs)
    if skips_init:
        policy.ortho_init = True
    if config.auto_learning_rate and (action_range := get_action_range(policy)):
        center, half_range, _ = action_range
        policy.action_net.weight.data.mul_(half_range[:, None])
        policy.action_net.bias.data.add_(center)
        if "log_std_init" not in given:
            policy.log_std.data.add_((INITIAL_STD * half_range).log())
    # A policy class that builds an optimiser of its own keeps it.
    group, *other_groups = policy.optimizer.param_groups
    is_default = isinstance(policy, LinearPolicy) or (
        type(policy.optimizer) is th.optim.Adam and not other_groups
    )
    if config.use_soap and is_default:
        options = POLICY_SOAP if config.auto_learning_rate else POLICY_SOAP_AT_A_GIVEN_RATE
        if isinstance(policy, AttentionPolicy):
            options = options | {"refresh": ATTENTION_REFRESH}
        # The baseline's groups are split off later, and take the optimiser's own defaults.
        policy.optimizer = SOAP([{"params": group["params"], **options}], **BASELINE_SOAP)
    return policy


def is_faster_on_cpu(policy: BasePolicy) -> bool:
    """Return False for a large network, and for a user's modules, which may be costly or assume a GPU."""
    is_known = all(type(layer).__module__.partition(".")[0] in KNOWN_PACKAGES for layer in policy.modules())
    floats = getattr(policy, "hidden_floats", 0) + getattr(policy, "encoder_floats", 0)
    is_cheap = is_small(policy) and floats <= MAX_CPU_HIDDEN_FLOATS
    return is_known and (is_cheap or isinstance(policy, LinearPolicy))


def choose_n_steps(config: ResolvedConfig, n_envs: int, learning_rate: object) -> int:
    # At a learning rate of 0 only the baseline learns.
    return math.ceil((BATCH_STEPS_AT_A_GIVEN_RATE if learning_rate else config.batch_steps) / n_envs)


def choose_max_batch_steps(call_steps: float) -> float:
    return max(call_steps / MIN_UPDATES_PER_CALL, MAX_UNLIMITED_BATCH_STEPS)


def choose_baseline_steps(policy: PolicyAdapter, batch_steps: float) -> int:
    """Return several steps where they are cheap, and else 1."""
    # In a tiny batch, the fixed cost of a step outweighs that of collection.
    if not policy.has_separate_critic or batch_steps < MIN_CHEAP_BATCH_STEPS:
        return 1
    weight_count = sum(map(th.numel, policy.module.mlp_extractor.value_net.parameters()))
    size = max(1, policy.hidden_floats / REFERENCE_HIDDEN_FLOATS, weight_count / REFERENCE_WEIGHT_COUNT)
    return BASELINE_STEPS if batch_steps * size <= MAX_CHEAP_BATCH_STEPS else 1
