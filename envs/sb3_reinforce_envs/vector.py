"""The base class of the envs' vector forms."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

VectorStep = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]
VectorSeed = int | list[int | None] | None


class PartialStepVectorEnv(VectorEnv):
    """
    A vector env with same-step autoreset that can step a subset of its rows.

    Each row must behave exactly as `single_env` does under Gymnasium's ``TimeLimit``.

    :param single_env: An env with the spaces, the render settings and the attributes of every row
    :param num_envs: The number of rows
    :ivar reset_infos: The info of each row's latest reset
    :ivar step_infos: The info of each row's latest step, or an empty list if the env has no infos
    """

    # The names of the arrays whose last axis is the row index.
    per_row_attributes: tuple[str, ...] = ()

    def __init__(self, single_env: gym.Env, num_envs: int) -> None:
        self.single_env, self.num_envs = single_env, num_envs
        self.metadata = {**single_env.metadata, "autoreset_mode": AutoresetMode.SAME_STEP}
        self.render_mode = single_env.render_mode
        self.single_observation_space = single_env.observation_space
        self.single_action_space = single_env.action_space
        self.observation_space = batch_space(single_env.observation_space, num_envs)
        self.action_space = batch_space(single_env.action_space, num_envs)
        self.step_infos: list[dict[str, Any]] = []
        self.reset_infos: list[dict[str, Any]] = [{} for _ in range(num_envs)]

    def step(self, actions: np.ndarray, active_mask: np.ndarray | None = None) -> VectorStep:
        """
        Step the active rows. An inactive row keeps its observation, has a reward of 0 and does not end.

        :param actions: A valid action for every row
        :param active_mask: True for each row that steps. None steps all rows
        :return: The observations, rewards, terminated flags, truncated flags and infos
        """
        raise NotImplementedError

    def get_row_attribute(self, name: str, row: int) -> Any:
        """
        Return an attribute as the single env of one row would have it.

        :param name: The attribute's name
        :param row: The row index
        :return: The vector env's value for that row, or else that of `single_env`
        """
        if name in self.per_row_attributes:
            return getattr(self, name).take(row, axis=-1)
        is_overridden = hasattr(self, name) and name not in ("observation_space", "action_space")
        return getattr(self if is_overridden else self.single_env, name)


def get_row_seeds(seed: VectorSeed, num_envs: int) -> list[int | None]:
    """
    Expand the `seed` of a vector env's ``reset``, as Gymnasium's and SB3's vector envs do.

    :param seed: The first of consecutive seeds, a list with a seed or None for each row, or None
    :param num_envs: The number of rows
    :return: Each row's seed, or None for a row that keeps its RNG state
    """
    if isinstance(seed, list):
        return [None if row_seed is None else int(row_seed) for row_seed in seed]
    return [None if seed is None else int(seed) + row for row in range(num_envs)]
