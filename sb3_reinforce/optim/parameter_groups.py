"""The optimiser's parameter groups: the policy's, the critic's, the value head's and a custom baseline's."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch import nn

from sb3_reinforce.arrays import make_blank_observations
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.policies.evaluator import make_evaluator
from sb3_reinforce.policies.protocol import PolicyAdapter

Group = dict[str, Any]


def split_parameter_groups(policy: PolicyAdapter, custom_baseline: nn.Module | None) -> None:
    """
    Give the policy's optimiser its groups, unless it has them. The user may have replaced the optimiser.

    A group that only the baseline uses has the key ``baseline``, and a linear value head also has ``head``.
    """
    optimizer, head = policy.module.optimizer, policy.module.value_net
    if any("baseline" in group for group in optimizer.param_groups):
        return
    groups = _move_to_new_group(optimizer, optimizer.param_groups, find_critic_parameters(policy))
    if type(head) is nn.Linear and {head.weight, head.bias} <= set(groups[-1]["params"]):
        groups = _move_to_new_group(optimizer, groups, head.parameters(), head=True)
    optimizer.param_groups = groups
    known = {parameter for group in groups for parameter in group["params"]}
    named = custom_baseline.named_parameters() if custom_baseline is not None else ()
    if custom := [item if "param_names" in groups[0] else item[1] for item in named if item[1] not in known]:
        optimizer.add_param_group({"params": custom, "baseline": True, "custom": True})


def get_trainable_parameters(groups: Iterable[Group]) -> list[nn.Parameter]:
    return [parameter for group in groups for parameter in group["params"] if parameter.requires_grad]


def _move_to_new_group(
    optimizer: th.optim.Optimizer, groups: list[Group], parameters: Iterable[th.Tensor], **flags: bool
) -> list[Group]:
    """Return copies of `groups` without `parameters`, and a new baseline group of those."""
    moved, columns = set(parameters), [key for key in ("params", "param_names") if key in groups[0]]
    new_group: Group = optimizer.defaults | {"baseline": True} | flags | {key: [] for key in columns}
    remainders: list[Group] = [group | {key: [] for key in columns} for group in groups]
    for group, remainder in zip(groups, remainders, strict=True):
        for index, parameter in enumerate(group["params"]):
            for key in columns:
                (new_group if parameter in moved else remainder)[key].append(group[key][index])
    return [*remainders, new_group]


@th.enable_grad()
def find_critic_parameters(policy: PolicyAdapter) -> list[nn.Parameter]:
    """Return the parameters that the values depend on and the actions don't, by evaluating one step."""
    module, batch = policy.module, EpisodeBatch()
    batch.observations = make_blank_observations(module.observation_space)
    action_dtype = np.int64 if isinstance(module.action_space, spaces.Discrete) else np.float32
    batch.actions = np.zeros((1, *module.action_space.shape), action_dtype)
    batch.rewards, batch.episode_lengths = np.zeros(1), np.ones(1, np.int64)
    (chunk,) = make_evaluator(policy, batch, with_values=True, with_all_log_probs=False).iter_chunks()
    trainable = [parameter for parameter in module.parameters() if parameter.requires_grad]
    of_actor = set(_find_dependencies(chunk.log_probs, trainable))
    return _find_dependencies(
        chunk.values, [parameter for parameter in trainable if parameter not in of_actor]
    )


def _find_dependencies(output: th.Tensor, parameters: list[nn.Parameter]) -> list[nn.Parameter]:
    if not (output.requires_grad and parameters):
        return []
    gradients = th.autograd.grad(output.sum(), parameters, retain_graph=True, allow_unused=True)
    return [each for each, gradient in zip(parameters, gradients, strict=True) if gradient is not None]
