"""Envs that are defined by a transition table, which serves single envs, vector envs and exact solutions."""

import math
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_reinforce_envs.vector import PartialStepVectorEnv, VectorSeed, VectorStep, get_row_seeds


class TabularEnv(gym.Env):
    """
    A deterministic env that starts in state 0 and terminates in the last state, the goal.

    :param next_state: The successor of each ``[state, action]``
    :param step_reward: The reward of a step that does not reach the goal
    :param goal_reward: The reward of the step that reaches the goal
    :param observations: The observation of each state
    :param observation_space: The space of `observations`
    :param render_mode: None or one of ``metadata["render_modes"]``
    """

    step_limit: float = math.inf

    def __init__(
        self,
        next_state: np.ndarray,
        step_reward: float,
        goal_reward: float,
        observations: np.ndarray,
        observation_space: gym.Space,
        render_mode: str | None,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise ValueError(f"render_mode must be in {self.metadata['render_modes']}, not {render_mode!r}")
        self.next_state = next_state
        self.goal = len(next_state) - 1
        self.rewards = np.where(next_state == self.goal, goal_reward, step_reward)
        self.observations = observations
        self.observation_space = observation_space
        self.action_space = gym.spaces.Discrete(next_state.shape[1])
        self.render_mode = render_mode
        self.state = self.steps = 0

    @property
    def max_episode_steps(self) -> float:
        """The env's own time limit, `step_limit`, under the name that other libraries read."""
        return self.step_limit

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """
        Start an episode in state 0.

        :param seed: Seeds ``np_random``, which the transitions do not use
        :param options: Ignored
        :return: The observation and an empty info
        """
        super().reset(seed=seed)
        self.state = self.steps = 0
        return self._get_observation(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        """
        Apply one transition.

        :param action: An element of ``action_space``
        :return: The observation, reward, terminated flag, truncated flag and an empty info
        """
        if not 0 <= action < self.next_state.shape[1]:
            raise ValueError(f"action must be in {self.action_space}, not {action!r}")
        reward = self.rewards.item(self.state, action)
        self.state = self.next_state.item(self.state, action)
        self.steps += 1
        return self._get_observation(), reward, self.state == self.goal, self.steps >= self.step_limit, {}

    def _get_observation(self) -> Any:
        observation = self.observations[self.state]
        return observation if self.observations.ndim == 1 else observation.copy()

    def render(self) -> Any:
        """
        Render the current state.

        :return: The result of `render_state`, or None without a ``render_mode``
        """
        return self.render_state(self.state) if self.render_mode else None

    def render_state(self, state: int) -> np.ndarray | str:
        """
        Render the agent in any state.

        :param state: The state index
        :return: An RGB image or text, depending on ``render_mode``
        """
        raise NotImplementedError


class TabularVectorEnv(PartialStepVectorEnv):
    """
    The vector form of `env_class`, which steps all rows by NumPy look-ups in one transition table.

    :param num_envs: The number of rows
    :param max_episode_steps: A time limit in addition to the env's own ``step_limit``
    :param env_kwargs: The arguments of `env_class`
    """

    env_class: type[TabularEnv]
    single_env: TabularEnv
    per_row_attributes = ("state", "steps")

    def __init__(self, num_envs: int = 1, max_episode_steps: int | None = None, **env_kwargs: Any) -> None:
        super().__init__(self.env_class(**env_kwargs), num_envs)
        self.max_episode_steps = self.step_limit = min(
            self.single_env.step_limit, max_episode_steps or math.inf
        )
        self.reset()

    def reset(self, *, seed: VectorSeed = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """
        Start an episode in state 0 in every row.

        :param seed: Seeds ``np_random``, which the transitions do not use
        :param options: Ignored
        :return: The observations and empty infos
        """
        super().reset(seed=get_row_seeds(seed, 1)[0])
        self.state = np.zeros(self.num_envs, np.int64)
        self.steps = np.zeros(self.num_envs, np.int64)
        return self.single_env.observations[self.state], {}

    def step(self, actions: np.ndarray, active_mask: np.ndarray | None = None) -> VectorStep:
        """
        Step the active rows, and reset those whose episode ends.

        :param actions: A valid action for every row
        :param active_mask: True for each row that steps. None steps all rows
        :return: The observations, rewards, terminated flags, truncated flags and infos
        """
        env = self.single_env
        flat_indices = np.ravel_multi_index((self.state, actions), env.next_state.shape)
        rewards, states = env.rewards.take(flat_indices), env.next_state.take(flat_indices)
        if active_mask is None:
            self.steps += 1
        else:
            self.steps += active_mask
            rewards[inactive_mask := ~active_mask] = 0
            np.copyto(states, self.state, where=inactive_mask)
        terminated, truncated = states == env.goal, self.steps >= self.step_limit
        dones = terminated | truncated
        infos = {}
        if np.count_nonzero(dones):
            infos = {"final_obs": env.observations[states], "_final_obs": dones}
            states[dones] = self.steps[dones] = 0
        self.state = states
        return env.observations[states], rewards, terminated, truncated, infos

    def render(self) -> Any:
        """
        Render every row.

        :return: A tuple of frames, or None without a ``render_mode``
        """
        return tuple(map(self.single_env.render_state, self.state.tolist())) if self.render_mode else None
