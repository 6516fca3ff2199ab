"""Action masks for policies that sb3-contrib has no maskable form of."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.policies import ActorCriticPolicy

MASKED_LOGIT = -1e8  # as in sb3-contrib


class OptionalMasks(ActorCriticPolicy):
    """A mixin that adds the keyword ``action_masks`` to the policy after it among a class's bases."""

    _masks: Any = None

    @contextmanager
    def apply_masks(self, masks: Any) -> Iterator[None]:
        """
        Mask every distribution that the policy computes in a context.

        :param masks: The valid actions. None leaves the masks of an outer context in force
        :return: The context
        """
        outer_masks = self._masks
        if masks is not None:
            self._masks = th.as_tensor(masks, dtype=th.bool, device=self.device)
        try:
            yield
        finally:
            self._masks = outer_masks

    def forward(self, *args: Any, action_masks: Any = None, **kwargs: Any) -> Any:
        with self.apply_masks(action_masks):
            return super().forward(*args, **kwargs)

    def evaluate_actions(self, *args: Any, action_masks: Any = None, **kwargs: Any) -> Any:
        with self.apply_masks(action_masks):
            return super().evaluate_actions(*args, **kwargs)

    def get_distribution(self, *args: Any, action_masks: Any = None, **kwargs: Any) -> Any:
        with self.apply_masks(action_masks):
            return super().get_distribution(*args, **kwargs)

    def predict(self, *args: Any, action_masks: Any = None, **kwargs: Any) -> Any:
        with self.apply_masks(action_masks):
            return super().predict(*args, **kwargs)

    def _get_action_dist_from_latent(self, latent_pi: th.Tensor) -> Distribution:
        if self._masks is None:
            return super()._get_action_dist_from_latent(latent_pi)
        logits = self.action_net(latent_pi)
        if not isinstance(self.action_space, spaces.MultiBinary):
            return self.action_dist.proba_distribution(
                th.where(self._masks.reshape(logits.shape), logits, MASKED_LOGIT)
            )
        allows_0, allows_1 = self._masks.reshape(*logits.shape, 2).unbind(-1)
        return self.action_dist.proba_distribution(
            th.where(allows_0, th.where(allows_1, logits, MASKED_LOGIT), -MASKED_LOGIT)
        )


def accepts_masks(policy_class: type) -> bool:
    return issubclass(policy_class, MaskableActorCriticPolicy | OptionalMasks)
