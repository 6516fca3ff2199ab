"""The KL penalty towards a reference policy, under ``kl_coef``."""

from collections.abc import Iterator
from copy import copy, deepcopy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_reinforce.integrations.private_api import unwrap_compiled
from sb3_reinforce.policies.evaluator import Chunk, PolicyEvaluator, make_evaluator
from sb3_reinforce.policies.items import ItemPolicy
from sb3_reinforce.policies.masks import OptionalMasks, accepts_masks
from sb3_reinforce.policies.registry import POLICY_ALIASES, make_adapter


def copy_frozen(policy: Any) -> Any:
    """Return a copy of `policy` without gradients, an optimiser or the tensors of its last call."""
    policy = unwrap_compiled(policy)
    # These tensors may have an autograd graph, which `deepcopy` rejects.
    last_values = [each for name, each in vars(policy.action_dist).items() if "distribution" in name]
    replaced = {id(each): None for each in (policy.optimizer, *last_values)}
    for each in vars(policy.action_dist).values():
        if isinstance(each, th.Tensor):
            replaced[id(each)] = each.detach().clone()  # type: ignore[assignment]
    frozen = deepcopy(policy, replaced).requires_grad_(False)
    frozen.zero_grad()
    frozen.set_training_mode(False)
    return frozen


def compute_log_ratios(evaluator: PolicyEvaluator, reference: Any) -> np.ndarray:
    """Return log π(a_t | s_t) − log π_ref(a_t | s_t) of every step. Both policies get the batch's masks."""
    policy, batch = evaluator.policy, evaluator.batch
    if isinstance(reference, ItemPolicy):
        reference.set_spaces(policy.module.observation_space, policy.module.action_space)
    if batch.action_masks is not None and not accepts_masks(type(reference)):
        if not (isinstance(reference, ActorCriticPolicy) and type(reference) in POLICY_ALIASES.values()):
            raise ValueError(
                f"The env has action masks, which reference_policy can't take as a {type(reference).__name__}"
            )
        reference.__class__ = OptionalMasks
    raw_batch = copy(batch)
    raw_batch.cached_features = None  # they come from the policy's extractor
    reference_evaluator = make_evaluator(make_adapter(reference), raw_batch, False, False)
    return _join_log_probs(evaluator.preview_chunks(), batch.size()) - _join_log_probs(
        reference_evaluator.iter_chunks(), batch.size()
    )


@th.no_grad()
def _join_log_probs(chunks: Iterator[Chunk], step_count: int) -> np.ndarray:
    log_probs = np.empty(step_count)
    for chunk in chunks:
        log_probs[chunk.rows] = chunk.log_probs.numpy(force=True)
    return log_probs
