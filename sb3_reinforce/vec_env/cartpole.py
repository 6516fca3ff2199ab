"""Gymnasium's vectorised CartPole as a `PartialStepVectorEnv`."""

from typing import Any

import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
from gymnasium.utils import seeding

from sb3_reinforce_envs.vector import PartialStepVectorEnv, VectorSeed, VectorStep, get_row_seeds


class SameStepCartPole(CartPoleVectorEnv, PartialStepVectorEnv):
    """
    Resets a finished row in the same step, from that row's own RNG, as a single CartPole would.

    :param num_envs: The number of rows
    :param max_episode_steps: The time limit of an episode
    :param env_kwargs: The arguments of ``CartPoleEnv``
    """

    state: Any
    per_row_attributes = ("state", "steps")

    def __init__(self, num_envs: int = 1, max_episode_steps: Any = np.inf, **env_kwargs: Any) -> None:
        PartialStepVectorEnv.__init__(self, CartPoleEnv(**env_kwargs), num_envs)
        CartPoleVectorEnv.__init__(self, num_envs, max_episode_steps, **env_kwargs)
        self._generators: dict[int, np.random.Generator] = {}

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """
        Reset every row.

        :param seed: The first of consecutive seeds, or a list with a seed or None for each row
        :param options: The bounds ``low`` and ``high`` of this reset's initial states
        :return: The observations and empty infos
        """
        for row, row_seed in enumerate(get_row_seeds(seed, self.num_envs)):
            if row_seed is not None or row not in self._generators:
                self._generators[row] = seeding.np_random(row_seed)[0]
        super().reset(options=options)
        self._reset_rows(np.arange(self.num_envs), self.low, self.high)
        return self.state.T.astype(np.float32), {}

    def step(self, actions: np.ndarray, active_mask: np.ndarray | None = None) -> VectorStep:
        """
        Step the active rows, and reset those whose episode ends.

        :param actions: A valid action for every row
        :param active_mask: True for each row that steps. None steps all rows
        :return: The observations, rewards, terminated flags, truncated flags and infos
        """
        previous_state = self.state
        observations, rewards, terminated, truncated, infos = super().step(actions)
        if active_mask is not None:
            np.copyto(self.state, previous_state, where=(inactive_mask := ~active_mask))
            self.steps -= inactive_mask
            rewards[inactive_mask] = terminated[inactive_mask] = truncated[inactive_mask] = 0
        # The parent class would use the next step to reset the rows that it has marked here.
        self.prev_done[:] = False
        dones = terminated | truncated
        if np.count_nonzero(dones):
            infos = {"final_obs": observations, "_final_obs": dones}
            self._reset_rows(dones.nonzero()[0])
        return self.state.T.astype(np.float32, order="C"), rewards, terminated, truncated, infos

    def _reset_rows(self, rows: np.ndarray, low: float = -0.05, high: float = 0.05) -> None:
        samples = np.array([self._generators[row].random(4) for row in rows.tolist()])
        self.state[:, rows] = low + (high - low) * samples.T
        self.steps[rows] = 0
