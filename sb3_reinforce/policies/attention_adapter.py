"""The policy protocol for `AttentionPolicy`."""

from typing import Any

import torch as th

from sb3_reinforce.policies.attention import (
    AttentionPolicy,
    EncodingCache,
    evaluate_logits,
)
from sb3_reinforce.policies.categorical import sample_from_logits
from sb3_reinforce.policies.items import ITEMS
from sb3_reinforce.policies.protocol import PolicyAdapter, PolicyInputs, PolicyOutputs


class AttentionAdapter(PolicyAdapter):
    """Acts from cached encodings, and runs the critic only on request. It serves one batch."""

    has_standard_evaluation = True

    def __init__(self, policy: AttentionPolicy) -> None:
        self.module, self.device, self._cache = policy, policy.device, EncodingCache()
        self.hidden_floats, self.encoder_floats = policy.hidden_floats, policy.encoder_floats

    def sample_actions(self, inputs: PolicyInputs) -> tuple[th.Tensor, None]:
        with th.inference_mode():
            logits, _ = self.module.compute_logits(inputs.observations, inputs.masks, self._cache)
        return sample_from_logits(logits), None

    def evaluate_actions(
        self, inputs: PolicyInputs, actions: th.Tensor, with_values: bool, with_all_log_probs: bool
    ) -> PolicyOutputs:
        logits, hidden = self.module.compute_logits(inputs.observations, inputs.masks)
        log_probs, entropy, all_log_probs = evaluate_logits(logits, actions)
        values = self.module.value_net(self.module.critic(hidden)) if with_values else None
        return PolicyOutputs(log_probs, entropy, values, all_log_probs)

    def extract_features(self, observations: Any) -> Any:
        return self.module.features_extractor(
            observations if isinstance(observations, dict) else {ITEMS: observations}
        )
