"""Acting through the policy's own ``forward``, which works for any policy."""

import numpy as np
import torch as th
from gymnasium import spaces

from sb3_reinforce.arrays import Observations, convert_like, to_numpy, to_tensor
from sb3_reinforce.checks import check_finite
from sb3_reinforce.policies.protocol import Actor, PolicyAdapter, PolicyInputs
from sb3_reinforce.seeds import fork_torch_rng


def round_integer_actions(actions: np.ndarray, space: spaces.Space) -> np.ndarray:
    """Return `actions` rounded to the dtype of `space` if that is a Box of integers, and else unchanged."""
    if isinstance(space, spaces.Box) and space.low.dtype.kind != "f":
        return np.rint(actions, dtype=np.float64).clip(space.low, space.high).astype(space.dtype)
    return actions


class TorchActor(Actor):
    """
    :param sde_sample_freq: Under gSDE, the number of steps between noise samples; -1 samples once
    :param state: The state from the previous batch, for episodes that are still running
    :param rng: Replaces torch's global RNG, which an env may seed
    """

    def __init__(
        self,
        policy: PolicyAdapter,
        n_envs: int,
        sde_sample_freq: int = -1,
        state: object = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.policy, self.n_envs, self.state = policy, n_envs, state or policy.make_state(n_envs)
        self._sde_sample_freq, self._step_count, self._rng = sde_sample_freq, 0, rng
        space = self._space = policy.module.action_space
        self._bounds = (space.low[None], space.high[None]) if isinstance(space, spaces.Box) else None
        self._is_squashed = policy.module.squash_output
        self.reset_noise()

    def act(
        self,
        observations: Observations,
        episode_starts: np.ndarray,
        masks: np.ndarray | None,
        rows: np.ndarray | None,
    ) -> np.ndarray:
        self._start_step()
        check_finite("observation", observations)
        device = self.policy.device
        starts = None if self.state is None else to_tensor(episode_starts, device).float()
        inputs = PolicyInputs(to_tensor(observations, device), to_tensor(masks, device), self.state, starts)
        with th.no_grad(), fork_torch_rng(self._rng, self.policy.device):
            actions, self.state = self.policy.sample_actions(inputs)
        return convert_like(actions, observations)

    def to_env_actions(self, actions: np.ndarray) -> np.ndarray:
        if self._bounds is None:
            return actions
        if isinstance(actions, th.Tensor) and not self._is_squashed and self._bounds[0].dtype.kind == "f":
            return actions.clamp(*map(actions.new_tensor, self._bounds))
        actions = to_numpy(actions)
        if self._is_squashed:
            return round_integer_actions(self.policy.module.unscale_action(actions), self._space)
        return round_integer_actions(
            np.minimum(np.maximum(actions, self._bounds[0]), self._bounds[1]), self._space
        )

    def reset_noise(self) -> None:
        if getattr(self.policy.module, "use_sde", False):
            with th.no_grad(), fork_torch_rng(self._rng, self.policy.device):
                self.policy.module.reset_noise(self.n_envs)

    def _start_step(self) -> None:
        if self._sde_sample_freq > 0 and self._step_count and self._step_count % self._sde_sample_freq == 0:
            self.reset_noise()
        self._step_count += 1
