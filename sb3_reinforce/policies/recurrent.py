"""sb3-contrib's LSTM policies, with action masks."""

from typing import Any

from sb3_contrib.common.recurrent import policies
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_reinforce.integrations.private_api import cast_features_dim
from sb3_reinforce.policies.masks import OptionalMasks


class MlpLstmPolicy(OptionalMasks, policies.RecurrentActorCriticPolicy):
    """Accepts masks and any observation space, and stores the LSTM's size in ``policy.save``."""

    def make_features_extractor(self) -> BaseFeaturesExtractor:
        extractor = super().make_features_extractor()
        cast_features_dim(extractor)
        return extractor

    def _get_constructor_parameters(self) -> dict[str, Any]:
        layer_count, _, width = self.lstm_hidden_state_shape
        lstm_options = {
            name: getattr(self, name) for name in ("shared_lstm", "enable_critic_lstm", "lstm_kwargs")
        }
        return (
            super()._get_constructor_parameters()
            | lstm_options
            | {"n_lstm_layers": layer_count, "lstm_hidden_size": width}
        )


class CnnLstmPolicy(MlpLstmPolicy, policies.RecurrentActorCriticCnnPolicy):
    """`MlpLstmPolicy` for images."""


class MultiInputLstmPolicy(MlpLstmPolicy, policies.RecurrentMultiInputActorCriticPolicy):
    """`MlpLstmPolicy` for Dict observations."""
