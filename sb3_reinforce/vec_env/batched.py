"""`make_batched_env`, and the SB3 VecEnv over the vector forms that it uses."""

import importlib
from dataclasses import replace
from functools import partial
from typing import Any, cast

import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, get_env_id
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from sb3_reinforce.checks import check_integer
from sb3_reinforce.vec_env.adapter import VectorEnvAdapter
from sb3_reinforce.vec_env.cartpole import SameStepCartPole
from sb3_reinforce_envs.emulator import ActAhead, EmulatedVectorEnv
from sb3_reinforce_envs.vector import PartialStepVectorEnv

CARTPOLE_ENTRY_POINT = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"
MIN_VECTORIZED_CARTPOLES = 8  # below this, NumPy's overhead per call outweighs a loop over single envs


def make_batched_env(env_id: str, n_envs: int, seed: int | None = None, **env_kwargs: Any) -> VecEnv:
    """
    Create a monitored VecEnv whose envs behave as ``gym.make(env_id, **env_kwargs)`` does.

    :param env_id: Any id that ``gym.make`` accepts
    :param n_envs: The number of envs
    :param seed: Env i gets ``seed + i`` at the first reset
    :param env_kwargs: The arguments of ``gym.make``
    :return: A `BatchedEnv` for CartPole and the envs of this package, and else a ``DummyVecEnv``
    """
    n_envs = check_integer("n_envs", n_envs)
    vector_env = _make_vector_form(find_spec(env_id), n_envs, **env_kwargs)
    env = (
        BatchedEnv(vector_env)
        if vector_env
        else make_vec_env(partial(gym.make, env_id, **env_kwargs), n_envs)
    )
    env.seed(None if seed is None else check_integer("seed", seed, low=0))
    return env


def find_spec(env_id: str) -> EnvSpec:
    """
    Look up an id in Gymnasium's registry, as ``gym.make`` does.

    :param env_id: An id such as ``Name-v0``, ``module:Name-v0``, or ``Name`` for the latest version
    :return: The registered spec
    """
    module, _, name = env_id.rpartition(":")
    if module:
        importlib.import_module(module)
    versions = [spec for spec in gym.registry.values() if get_env_id(spec.namespace, spec.name, None) == name]
    return max(versions, key=lambda spec: spec.version or 0) if versions else gym.spec(name)


def _make_vector_form(
    spec: EnvSpec,
    n_envs: int,
    /,
    max_episode_steps: int | None = None,
    disable_env_checker: bool | None = None,
    **env_kwargs: Any,
) -> PartialStepVectorEnv | None:
    """
    Return a vector env that is known to be equivalent to `n_envs` single envs, or None if there is none.

    Gymnasium does not require that of a ``vector_entry_point``: ALE's clips the rewards, for example.
    The keyword parameters are those of ``gym.make``.
    """
    # `gym.make` implements the other render modes in the single env or in wrappers.
    render_mode = (spec.kwargs | env_kwargs).get("render_mode")
    if n_envs == 1 or spec.additional_wrappers or render_mode not in (None, "rgb_array"):
        return None
    if spec.entry_point == CARTPOLE_ENTRY_POINT and n_envs >= MIN_VECTORIZED_CARTPOLES:
        spec = replace(spec, vector_entry_point=f"{SameStepCartPole.__module__}:{SameStepCartPole.__name__}")
    elif not all(
        str(path).startswith("sb3_reinforce_envs.") for path in (spec.entry_point, spec.vector_entry_point)
    ):
        return None
    if max_episode_steps is not None:
        limit = None if max_episode_steps == -1 else check_integer("max_episode_steps", max_episode_steps)
        spec = replace(spec, max_episode_steps=limit)
    return cast(PartialStepVectorEnv, gym.make_vec(spec, n_envs, "vector_entry_point", **env_kwargs))


class BatchedEnv(VectorEnvAdapter):
    """
    The adapter for a `PartialStepVectorEnv`, whose inactive rows stand still.

    :param vector_env: The vector env
    :ivar supports_inactive_envs: `step_active` accepts an ``active_mask``
    :ivar can_overlap: `step_active` accepts ``act_ahead``
    """

    supports_inactive_envs = True

    def __init__(self, vector_env: PartialStepVectorEnv) -> None:
        super().__init__(vector_env)
        self.can_overlap = isinstance(vector_env, EmulatedVectorEnv)

    def reset(self) -> Any:
        """
        Reset every row, with the pending seeds and options.

        :return: The observations
        """
        seeds, options = self._start_episodes()
        observations, _ = self.vector_env.reset(seed=seeds, options=options or None)
        self.reset_infos = self.vector_env.reset_infos
        return observations

    def step_active(
        self, actions: np.ndarray, active_mask: np.ndarray | None, act_ahead: ActAhead | None = None
    ) -> VecEnvStepReturn:
        """
        Step the active rows. An inactive row keeps its observation, has a reward of 0 and does not end.

        :param actions: A valid action for every row
        :param active_mask: True for each row that steps. None steps all rows
        :param act_ahead: See `EmulatedVectorEnv.step`. It requires `can_overlap`
        :return: The observations, rewards, done flags and infos
        """
        arguments = (actions, active_mask, act_ahead) if act_ahead else (actions, active_mask)
        observations, rewards, terminated, truncated, vector_infos = self.vector_env.step(*arguments)
        self._returns += rewards
        self._lengths += 1 if active_mask is None else active_mask
        dones, infos = (
            terminated | truncated,
            self.vector_env.step_infos or [{} for _ in range(self.num_envs)],
        )
        if len(done_rows := dones.nonzero()[0]):
            for row, entries in self._end_episodes(done_rows, terminated):
                infos[row].update(entries, terminal_observation=vector_infos["final_obs"][row])
        if act_ahead:
            observations.flags.writeable = False  # some rows' actions have already been chosen from them
        return observations, rewards.astype(np.float32), dones, infos

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """
        Read an attribute as single envs would have it.

        :param attr_name: The attribute's name
        :param indices: The rows, or None for all
        :return: The value for each of those rows
        """
        return [self.vector_env.get_row_attribute(attr_name, row) for row in self._get_indices(indices)]
