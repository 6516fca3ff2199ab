"""Episodes played with a model's ``predict``, for evaluation and recording."""

from typing import Any

import numpy as np

from sb3_reinforce.arrays import Observations, to_numpy
from sb3_reinforce.policies.protocol import Actor
from sb3_reinforce.seeds import fork_torch_rng


class PredictActor(Actor):
    """
    :param deterministic: Take the most likely actions, instead of sampling
    :param rng: Replaces torch's global RNG, which an env may seed
    """

    def __init__(self, model: Any, deterministic: bool, rng: np.random.Generator | None = None) -> None:
        self.model, self.deterministic, self._rng = model, deterministic, rng

    def act(
        self,
        observations: Observations,
        episode_starts: np.ndarray,
        masks: np.ndarray | None,
        rows: np.ndarray | None,
    ) -> np.ndarray:
        mask_kwargs = {} if masks is None else {"action_masks": to_numpy(masks)}
        with fork_torch_rng(self._rng, self.model.device):
            actions, self.state = self.model.predict(
                to_numpy(observations), self.state, episode_starts, self.deterministic, **mask_kwargs
            )
        return actions
