"""The part of SB3's VecEnv interface that all adapters of a Gymnasium vector env share."""

import time
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_reinforce.arrays import to_numpy


class VectorEnvAdapter(VecEnv):
    """
    A vector env behind SB3's interface, with the episode statistics of a ``Monitor``.

    The rows share one object, so `set_attr`, `env_method` and reset options apply to all of them.

    :param vector_env: The vector env
    """

    def __init__(self, vector_env: Any) -> None:
        self.vector_env = vector_env
        super().__init__(
            vector_env.num_envs, vector_env.single_observation_space, vector_env.single_action_space
        )
        self.metadata, self._start_time = getattr(vector_env, "metadata", {}), time.time()

    def step_async(self, actions: np.ndarray) -> None:
        """
        Store the actions for `step_wait`.

        :param actions: An action for every row
        """
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        """
        Step all rows with the actions of `step_async`.

        :return: The observations, rewards, done flags and infos
        """
        observations, rewards, dones, infos = self.step_active(np.asarray(self._actions), None)
        return to_numpy(observations), rewards, dones, list(infos)

    def step_active(self, actions: np.ndarray, active_mask: np.ndarray | None) -> Any:
        """
        Step the active rows. An inactive row keeps its observation, has a reward of 0 and does not end.

        :param actions: An action for every row
        :param active_mask: True for each row that steps. None steps all rows
        :return: The observations, rewards, done flags and infos
        """
        raise NotImplementedError

    def close(self) -> None:
        """Close the vector env."""
        self.vector_env.close()

    def get_images(self) -> list[Any]:
        """
        Render every row.

        :return: An RGB image for each row, or None for each without a ``render_mode``
        """
        images = to_numpy(self.vector_env.render())
        return [None] * self.num_envs if images is None else list(images)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """
        Set an attribute of the vector env.

        :param attr_name: The attribute's name
        :param value: The value that all rows share
        :param indices: None or all rows
        """
        self._require_all_rows(indices)
        setattr(self._find_owner(attr_name), attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list:
        """
        Call a method of the vector env once.

        :param method_name: The method's name
        :param args: Its positional arguments
        :param indices: None or all rows
        :param kwargs: Its keyword arguments
        :return: The result, repeated for each row
        """
        self._require_all_rows(indices)
        return [getattr(self._find_owner(method_name), method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None) -> list[bool]:
        """
        Report ``Monitor`` as the only wrapper, since this class records the same statistics.

        :param wrapper_class: The wrapper's class
        :param indices: The rows, or None for all
        :return: Whether `wrapper_class` is ``Monitor``, for each of those rows
        """
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _find_owner(self, name: str) -> Any:
        """Return the outermost layer that has the attribute `name`, or else the innermost one."""
        layer = self.vector_env
        while not hasattr(layer, name) and isinstance(layer, gym.vector.VectorWrapper | gym.Wrapper):
            layer = layer.env
        return layer

    def _require_all_rows(self, indices: VecEnvIndices) -> None:
        if indices is not None and set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError(
                f"indices must be all rows of a {type(self).__name__}, not {indices}; use SB3's make_vec_env"
            )

    def _start_episodes(self) -> tuple[list[Any], dict[str, Any]]:
        """Clear the episode statistics, and remove and return the pending seeds and reset options."""
        seeds, options = self._seeds, self._options
        if any(each is not options[0] and each != options[0] for each in options):
            raise ValueError(
                f"The rows of a {type(self).__name__} need equal reset options; use SB3's make_vec_env"
            )
        self._reset_seeds()
        self._reset_options()
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, np.int64)
        return seeds, options[0]

    def _end_episodes(self, rows: np.ndarray, terminated: np.ndarray) -> Iterator[tuple[int, dict[str, Any]]]:
        """Return each of `rows` with the entries that SB3 expects in the info of an episode's last step."""
        seconds = round(time.time() - self._start_time, 6)
        columns = rows, terminated[rows], self._returns[rows].round(6), self._lengths[rows]
        self._returns[rows] = self._lengths[rows] = 0
        return (
            (
                row,
                {
                    "TimeLimit.truncated": not is_terminated,
                    "episode": {"r": total, "l": length, "t": seconds},
                },
            )
            for row, is_terminated, total, length in zip(*(each.tolist() for each in columns), strict=True)
        )
