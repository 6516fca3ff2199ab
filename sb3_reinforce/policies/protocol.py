"""What collection and the update require of a policy: to act on a step, and to evaluate actions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch as th

from sb3_reinforce.arrays import Observations


class CachedFeatures(NamedTuple):
    """Replaces observations that the first stage of the extractor has already encoded."""

    values: th.Tensor


class PolicyInputs(NamedTuple):
    """
    :param observations: A tensor, a dict of tensors or `CachedFeatures`, with one row for each step
    :param masks: The valid actions
    :param state: The policy's state before these steps. Only the adapter knows its type
    :param episode_starts: 1 where a step starts an episode, for a policy with a state
    """

    observations: Any
    masks: th.Tensor | None = None
    state: Any = None
    episode_starts: th.Tensor | None = None


class PolicyOutputs(NamedTuple):
    """
    :param values: The value head's outputs, ``[step, output]``, if they were requested
    :param all_log_probs: ``[step, action]``, if they were requested
    :param action_means: ``[step, action]``, of a Gaussian policy with standard evaluation
    :param state: The policy's state after the last step
    :param critic_features: The critic's inputs, if it can be run from those alone
    """

    log_probs: th.Tensor
    entropy: th.Tensor | None
    values: th.Tensor | None
    all_log_probs: th.Tensor | None
    action_means: th.Tensor | None = None
    state: Any = None
    critic_features: th.Tensor | None = None


class PolicyAdapter(ABC):
    """
    The interface to one family of policies.

    :ivar module: The policy itself, also where ``torch.compile`` has wrapped it
    :ivar device: The device of its parameters
    :ivar has_standard_evaluation: Whether ``all_log_probs`` come from the same pass as ``log_probs``
    :ivar has_separate_critic: Whether `predict_values` works on the ``critic_features`` of `evaluate_actions`
    :ivar hidden_floats: The size of the layers for one step, if the policy declares it
    :ivar encoder_floats: The size of the layers that steps with equal items share, or 0 without such layers
    """

    module: Any
    device: th.device
    has_standard_evaluation = has_separate_critic = False
    hidden_floats = encoder_floats = 0

    def make_state(self, sequence_count: int) -> Any:
        """Return the state at the start of `sequence_count` episodes, or None if the policy has no state."""
        return None

    @abstractmethod
    def sample_actions(self, inputs: PolicyInputs) -> tuple[th.Tensor, Any]:
        """Return an action for each env, and the next state."""

    @abstractmethod
    def evaluate_actions(
        self, inputs: PolicyInputs, actions: th.Tensor, with_values: bool, with_all_log_probs: bool
    ) -> PolicyOutputs:
        """Return the log-probabilities of `actions`. With a state, the rows are sequences of equal length."""

    @abstractmethod
    def extract_features(self, observations: Any) -> Any:
        """Return the outputs of the feature extractors, or of the whole policy if it has none."""

    def update_extractor_buffers(self, observations: Any) -> None:
        """Pass `observations` through the extractors' layers with buffers, which are in training mode."""
        self.extract_features(observations)

    def predict_values(self, critic_features: th.Tensor) -> th.Tensor:
        """Return the value head's outputs, ``[step, output]``."""
        raise NotImplementedError


class Actor(ABC):
    """
    Chooses the actions of one batch, and owns the policy's state meanwhile.

    :ivar state: The policy's state in each env
    :ivar cached_features: What the update can reuse in place of each env's last observation, or None
    :ivar act_ahead: Chooses some envs' next actions while the others still step, or None if it can't
    """

    state: Any = None
    cached_features: np.ndarray | None = None
    act_ahead: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None

    @abstractmethod
    def act(
        self,
        observations: Observations,
        episode_starts: np.ndarray,
        masks: np.ndarray | None,
        rows: np.ndarray | None,
    ) -> np.ndarray:
        """Return an action for each env. Only those of `rows` are used, or all if `rows` is None."""

    def to_env_actions(self, actions: np.ndarray) -> np.ndarray:
        """Return `actions` in the form that the env takes."""
        return actions

    def reset_noise(self) -> None:  # noqa: B027
        """Sample new exploration noise for each env, if the policy keeps noise between steps."""
