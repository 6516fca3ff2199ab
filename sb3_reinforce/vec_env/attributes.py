"""Optional attributes of envs: what they declare, and their action masks."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import SubprocVecEnv, VecEnv, VecEnvWrapper

from sb3_reinforce.integrations.private_api import call_in_workers
from sb3_reinforce.masks import (
    MASK_ATTRIBUTE,
    MASK_KEY,
    check_mask_options,
    check_masks,
    has_observation_masks,
    read_observation_masks,
)
from sb3_reinforce.vec_env.gymnasium_vec_env import GymnasiumVecEnv

MaskReader = Callable[[Any], np.ndarray]
"""From the current observations to the masks, as booleans ``[env, option]``."""


def split_wrappers(env: VecEnv) -> tuple[list[VecEnvWrapper], VecEnv]:
    """Return the wrappers of `env`, from the outside in, and the env that they wrap."""
    wrappers = []
    while isinstance(env, VecEnvWrapper):
        wrappers.append(env)
        env = env.venv
    return wrappers, env


def get_env_attribute(env: VecEnv, name: str, expected_type: Any) -> list[Any]:
    """Return the values of an optional attribute that have `expected_type`: an empty list if none has."""
    return _query_envs(lambda: env.has_attr(name) and env.get_attr(name), expected_type)


def has_env_method(env: VecEnv, name: str) -> bool:
    """Return whether the envs have a method `name`, without pickling it and its env between processes."""
    if isinstance(base := split_wrappers(env)[1], SubprocVecEnv | GymnasiumVecEnv):
        return base.has_attr(name)
    return bool(get_env_attribute(env, name, Callable))


def _query_envs(query: Callable[[], Any], expected_type: Any) -> list[Any]:
    # A2C needs none of these methods, so third-party adapters omit them, raise or return placeholders.
    with suppress(Exception):
        return [value for value in query() if isinstance(value, expected_type)]
    return []


def make_mask_reader(env: VecEnv) -> MaskReader | None:
    """Return a function that reads the masks of `env`, or None if it has none."""
    if isinstance(space := env.action_space, spaces.Box):
        return None
    if type(env) is GymnasiumVecEnv:
        return None if env.masks is None else lambda _: check_mask_options(env.masks, space)
    if get_masks := _find_mask_getter(env):
        return lambda _: check_masks(get_masks(MASK_ATTRIBUTE), space)
    if has_observation_masks(env.observation_space, space):
        return lambda observations: read_observation_masks(observations[MASK_KEY], space)
    return None


def _find_mask_getter(env: VecEnv) -> Callable[[str], Any] | None:
    """Return ``env_method`` if ``action_masks`` is a method, and ``get_attr`` if it is an array."""
    if isinstance(base := split_wrappers(env)[1], SubprocVecEnv) and base.has_attr(MASK_ATTRIBUTE):
        return env.env_method if all(call_in_workers(base, _has_mask_method)) else env.get_attr
    array_types = np.ndarray | list | tuple
    if get_env_attribute(env, MASK_ATTRIBUTE, array_types):
        return env.get_attr
    # An adapter for MaskablePPO may implement `env_method` alone.
    has_method = get_env_attribute(env, MASK_ATTRIBUTE, Callable) or _query_envs(
        lambda: env.has_attr(MASK_ATTRIBUTE) and env.env_method(MASK_ATTRIBUTE), array_types
    )
    return env.env_method if has_method else None


def _has_mask_method(env: gym.Env) -> bool:
    return callable(env.get_wrapper_attr(MASK_ATTRIBUTE))
