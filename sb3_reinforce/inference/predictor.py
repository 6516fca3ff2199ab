"""A faster ``predict`` for an evaluation, during which the weights don't change."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import BaseModel

from sb3_reinforce.arrays import to_tensor
from sb3_reinforce.inference.actor import NumpyActor, supports_numpy
from sb3_reinforce.integrations.private_api import POLICY_PREDICT_METHODS
from sb3_reinforce.policies.adapter import BASE_POLICIES, ActorCriticAdapter, collect_methods, find_overrides
from sb3_reinforce.policies.linear import LinearPolicy
from sb3_reinforce.policies.registry import make_adapter

PREDICT_METHODS = collect_methods(POLICY_PREDICT_METHODS, (*BASE_POLICIES, LinearPolicy))
TIE_TOLERANCE = 1e-4  # relative to the logits, and far above the rounding differences of NumPy and torch


class Predictor(NumpyActor):
    """Greedy actions equal those of the policy's ``predict``, and sampled ones have their distribution."""

    def __init__(self, policy: ActorCriticAdapter, n_envs: int, deterministic: bool) -> None:
        # Greedy play draws nothing from torch's generator.
        super().__init__(policy, n_envs, -1, None, np.random.default_rng(0) if deterministic else None)
        self.deterministic, head = deterministic, policy.module.action_net
        # A logit near 0 can be a sum of large terms. The softmax itself rounds at about 10⁻⁷.
        weight_sum = sum(parameter.detach().abs().sum().item() for parameter in head.parameters())
        self._min_logit_scale = 0.01 + 0.1 * weight_sum / spaces.flatdim(policy.module.action_space)

    def predict(self, observations: Any, masks: np.ndarray | None) -> np.ndarray | None:
        """Return the actions for a batch of observations, or None where the policy has to choose them."""
        module, deterministic = self.policy.module, self.deterministic
        if not _is_batch(observations, module.observation_space, self.n_envs):
            return None
        if deterministic and type(module.action_dist) is DiagGaussianDistribution:
            return self.to_env_actions(self._compute_exact_means(observations))
        if deterministic and not isinstance(module.action_space, spaces.Discrete):
            return None
        features = self.extract_features(self.encode(observations) if self.encode else observations)
        outputs = self.run_head(latent := self.run_mlp(features))
        if not (size := abs(outputs).max()) < np.inf:
            return None
        if not deterministic:
            self._start_step()
            return self.to_env_actions(self._sample(outputs, self._noise, latent, masks))
        logits = outputs if masks is None else np.where(masks, outputs, -np.inf)
        is_best = logits >= logits.max(1, keepdims=True) - TIE_TOLERANCE * (self._min_logit_scale + size)
        return logits.argmax(1) if np.count_nonzero(is_best) == self.n_envs else None

    @th.no_grad()
    def _compute_exact_means(self, observations: Any) -> np.ndarray:
        """Use torch, since a chaotic env would amplify NumPy's different rounding."""
        module = self.policy.module
        inputs = to_tensor(observations, self.policy.device)
        features = BaseModel.extract_features(module, inputs, module.pi_features_extractor)
        means = module.action_net(module.mlp_extractor.forward_actor(features)).cpu().numpy()
        if np.isnan(means).any():
            raise ValueError("The policy's mean action is NaN: check the observations for NaN")
        return means.reshape(-1, *module.action_space.shape)


def make_predictor(policy: Any, n_envs: int, deterministic: bool) -> Predictor | None:
    """Return None for a policy with a state, with gSDE, or with its own way to predict."""
    adapter = make_adapter(policy)
    if not (isinstance(adapter, ActorCriticAdapter) and supports_numpy(adapter)):
        return None
    module = adapter.module
    overrides = find_overrides(module, PREDICT_METHODS)
    # `predict` uses the second attribute, which goes stale when a user replaces the first.
    is_stale = (
        module.share_features_extractor and module.features_extractor is not module.pi_features_extractor
    )
    if adapter.lstms or getattr(module, "use_sde", False) or is_stale or overrides:
        return None
    module.set_training_mode(False)
    return Predictor(adapter, n_envs, deterministic)


def _is_batch(observations: Any, space: Any, row_count: int) -> bool:
    if type(observations) is np.ndarray:
        return space.shape is not None and observations.shape == (row_count, *space.shape)
    return (
        isinstance(observations, dict)
        and isinstance(space, spaces.Dict)
        and all(_is_batch(observations.get(key), part, row_count) for key, part in space.items())
    )
