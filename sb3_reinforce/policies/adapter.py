"""The policy protocol for the actor-critic policies of SB3 and sb3-contrib, and for their subclasses."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.distributions import DiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import MlpExtractor
from torch import nn

from sb3_reinforce.integrations import private_api
from sb3_reinforce.integrations.private_api import has_hooks
from sb3_reinforce.policies.categorical import use_fast_categorical
from sb3_reinforce.policies.extractors import update_buffers
from sb3_reinforce.policies.layers import get_alternative_forward, run_layers
from sb3_reinforce.policies.masks import OptionalMasks
from sb3_reinforce.policies.protocol import CachedFeatures, PolicyAdapter, PolicyInputs, PolicyOutputs

BASE_POLICIES = ActorCriticPolicy, MaskableActorCriticPolicy, RecurrentActorCriticPolicy, OptionalMasks


def collect_methods(names: Iterable[str], bases: Sequence[type]) -> dict[str, list[Any]]:
    """Return each name's methods in `bases`. Called at import, so that a later patch is an override."""
    return {name: [getattr(base, name, None) for base in bases] for name in names}


def find_overrides(module: nn.Module, known_methods: dict[str, list[Any]]) -> set[str]:
    """Return the names in `known_methods` for which `module` has any other method."""
    return {
        name
        for name, methods in known_methods.items()
        if name in vars(module) or getattr(type(module), name, None) not in methods
    }


STANDARD_METHODS = collect_methods(
    ("forward", "evaluate_actions", "extract_features", *private_api.POLICY_FORWARD_METHODS), BASE_POLICIES
)


class ActorCriticAdapter(PolicyAdapter):
    """
    Runs a policy as it would run itself. Unless it overrides ``evaluate_actions``, the critic is optional.

    :ivar overrides: The names of the `STANDARD_METHODS` that the policy overrides
    :ivar lstms: The actor's LSTM and the critic's, where they exist
    :ivar has_plain_mlp: Whether the actor's and the critic's dense layers can be run separately
    :ivar stages: The result of the extractor's ``in_stages``, if the update can start from the second stage
    """

    def __init__(self, policy: nn.Module) -> None:
        self._policy = policy
        self.module = module = private_api.unwrap_compiled(policy)
        self.device, self.hidden_floats = module.device, getattr(module, "hidden_floats", 0)
        self.overrides = find_overrides(module, STANDARD_METHODS)
        lstms = (
            (module.lstm_actor, module.lstm_critic) if isinstance(module, RecurrentActorCriticPolicy) else ()
        )
        self.lstms: list[Any] = [lstm for lstm in lstms if lstm is not None]
        self.has_standard_evaluation = "evaluate_actions" not in self.overrides
        self.has_plain_mlp = type(module.mlp_extractor) is MlpExtractor and not has_hooks(
            module.mlp_extractor
        )
        shares_features = self.has_standard_evaluation and module.share_features_extractor
        self.has_separate_critic = shares_features and self.has_plain_mlp and not self.lstms
        self._has_one_extractor = is_plain = shares_features and "extract_features" not in self.overrides
        self.stages = get_alternative_forward(module.features_extractor, "in_stages") if is_plain else None

    def make_state(self, sequence_count: int) -> RNNStates | None:
        if not self.lstms:
            return None
        layer_count, _, width = self.module.lstm_hidden_state_shape
        zeros = th.zeros(4, layer_count, sequence_count, width, device=self.device).unbind()
        return RNNStates(zeros[:2], zeros[2:])

    def sample_actions(self, inputs: PolicyInputs) -> tuple[th.Tensor, RNNStates | None]:
        with private_api.skip_distribution_checks(), use_fast_categorical(self.module.action_dist):
            actions, _, _, *state = self._policy(
                inputs.observations, *_get_state_args(inputs), **_get_masks(inputs)
            )
        if actions.is_floating_point() and actions.isnan().any():
            raise ValueError("The policy's forward returned a NaN action for finite observations")
        return actions, state[0] if state else None

    def evaluate_actions(
        self, inputs: PolicyInputs, actions: th.Tensor, with_values: bool, with_all_log_probs: bool
    ) -> PolicyOutputs:
        evaluate = self._evaluate_layerwise if self.has_standard_evaluation else self._evaluate_custom
        with private_api.skip_distribution_checks(), ExitStack() as stack:
            # SB3's distribution keeps its last tensors, whose autograd graph would make `deepcopy` fail.
            stack.callback(setattr, self.module.action_dist, "__dict__", vars(self.module.action_dist).copy())
            # cuDNN has a backward pass only in training mode, where dropout would be on.
            for lstm in self.lstms:
                stack.callback(vars(lstm).update, training=lstm.training, dropout=lstm.dropout)
                vars(lstm).update(training=True, dropout=0.0)
            return evaluate(inputs, actions, with_values, with_all_log_probs)

    def extract_features(self, observations: Any) -> Any:
        if self.stages and isinstance(observations, CachedFeatures):
            return self.stages[1](observations.values)
        return self.module.extract_features(observations)

    def update_extractor_buffers(self, observations: Any) -> None:
        module = self.module
        if self.stages and isinstance(observations, CachedFeatures):
            update_buffers(self.stages[1], observations.values)
        elif self._has_one_extractor:
            inputs = preprocess_obs(observations, module.observation_space, module.normalize_images)
            update_buffers(module.features_extractor, inputs)
        else:
            self.extract_features(observations)

    def predict_values(self, critic_features: th.Tensor) -> th.Tensor:
        latent = run_layers(self.module.mlp_extractor.value_net, critic_features)
        return self.module.value_net(latent).reshape(len(latent), -1)

    def run_mlp(self, pi: th.Tensor, vf: th.Tensor | None = None) -> tuple[th.Tensor, Any]:
        """Return the inputs of the action head, and those of the value head if `vf` is given."""
        mlp = self.module.mlp_extractor
        if self.has_plain_mlp:
            return run_layers(mlp.policy_net, pi), None if vf is None else run_layers(mlp.value_net, vf)
        if self.module.share_features_extractor and not self.lstms:
            return mlp(pi)
        return mlp.forward_actor(pi), None if vf is None else mlp.forward_critic(vf)

    def _evaluate_layerwise(
        self, inputs: PolicyInputs, actions: th.Tensor, with_values: bool, with_all_log_probs: bool
    ) -> PolicyOutputs:
        features, state = self.extract_features(inputs.observations), None
        pi, vf = features if isinstance(features, tuple) else (features, features)
        if self.lstms:
            pi, vf, state = self._run_lstms(pi, vf, inputs, with_values)
        actor_latent, critic_latent = self.run_mlp(pi, vf if with_values else None)
        distribution = self._get_distribution(actor_latent, inputs.masks)
        return PolicyOutputs(
            distribution.log_prob(actions),
            distribution.entropy(),
            self.module.value_net(critic_latent) if with_values else None,
            distribution.distribution.logits if with_all_log_probs else None,
            distribution.mode() if type(distribution) is DiagGaussianDistribution else None,
            state,
            vf if self.has_separate_critic else None,
        )

    def _run_lstms(
        self, pi: th.Tensor, vf: th.Tensor, inputs: PolicyInputs, with_values: bool
    ) -> tuple[th.Tensor, th.Tensor, RNNStates]:
        policy, (pi_state, vf_state), starts = self.module, inputs.state, inputs.episode_starts
        pi, pi_state = private_api.run_lstm(policy, policy.lstm_actor, pi, pi_state, starts)
        if with_values and policy.lstm_critic is not None:
            vf, vf_state = private_api.run_lstm(policy, policy.lstm_critic, vf, vf_state, starts)
        elif with_values:
            vf = pi.detach() if policy.critic is None else policy.critic(vf)
        return pi, vf, RNNStates(pi_state, vf_state)

    def _get_distribution(self, latent: th.Tensor, masks: th.Tensor | None) -> Any:
        if isinstance(self.module, OptionalMasks):
            with self.module.apply_masks(masks):
                return private_api.get_action_distribution(self.module, latent)
        distribution = private_api.get_action_distribution(self.module, latent)
        if masks is not None:
            distribution.apply_masking(masks)
        return distribution

    def _evaluate_custom(
        self, inputs: PolicyInputs, actions: th.Tensor, with_values: bool, with_all_log_probs: bool
    ) -> PolicyOutputs:
        # `evaluate_actions` doesn't return its final state, so hooks record it.
        states: dict[nn.Module, Any] = {}
        with ExitStack() as hooks:
            for lstm in self.lstms:
                hooks.enter_context(lstm.register_forward_hook(lambda m, _, out: states.update({m: out[1]})))
            values, log_probs, entropy = self.module.evaluate_actions(
                inputs.observations, actions, *_get_state_args(inputs), **_get_masks(inputs)
            )
        state = (
            RNNStates(states[self.lstms[0]], states.get(self.lstms[-1], inputs.state.vf)) if states else None
        )
        all_log_probs = self._get_custom_log_probs(inputs, actions, log_probs) if with_all_log_probs else None
        return PolicyOutputs(log_probs, entropy, values if with_values else None, all_log_probs, state=state)

    def _get_custom_log_probs(
        self, inputs: PolicyInputs, actions: th.Tensor, log_probs: th.Tensor
    ) -> th.Tensor:
        state_args = (inputs.state.pi, inputs.episode_starts) if self.lstms else ()
        result = self.module.get_distribution(inputs.observations, *state_args, **_get_masks(inputs))
        distribution = result[0] if self.lstms else result
        if not th.allclose(distribution.log_prob(actions), log_probs, atol=1e-3):
            raise ValueError(
                "estimator='all_actions' and barrier_coef read the policy's get_distribution, which "
                "disagrees with its evaluate_actions: override both"
            )
        return distribution.distribution.logits


def _get_state_args(inputs: PolicyInputs) -> tuple:
    return () if inputs.state is None else (inputs.state, inputs.episode_starts)


def _get_masks(inputs: PolicyInputs) -> dict[str, Any]:
    return {} if inputs.masks is None else {"action_masks": inputs.masks}
