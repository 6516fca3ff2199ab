"""Conversion of Gymnasium's Tuple and nested spaces, which SB3 doesn't support."""

from typing import Any

import gymnasium as gym
from gymnasium import spaces


def has_tuple_spaces(env: gym.Env) -> bool:
    """Return whether `env` needs `FlattenTuples`."""
    return _is_nested(env.observation_space) or isinstance(env.action_space, spaces.Tuple)


def _is_nested(space: spaces.Space) -> bool:
    subspaces = space.values() if isinstance(space, spaces.Dict) else ()
    return isinstance(space, spaces.Tuple) or any(
        isinstance(subspace, spaces.Tuple | spaces.Dict) for subspace in subspaces
    )


class FlattenTuples(gym.Wrapper):
    """Flattens nested observations into a Box, and a Tuple of actions into a MultiDiscrete or a Box."""

    def __init__(self, env: gym.Env) -> None:
        if _is_nested(env.observation_space):
            env = gym.wrappers.FlattenObservation(env)
        if isinstance(env.action_space, spaces.Tuple):
            env = gym.wrappers.TransformAction(env, *_flatten_action_space(env.action_space))
        super().__init__(env)


def _flatten_action_space(space: Any) -> tuple[Any, spaces.Space]:
    """Return a function from a flat action to one of the Tuple `space`, and the space of flat actions."""
    if all(isinstance(subspace, spaces.Box) for subspace in space):
        return lambda action: spaces.unflatten(space, action), spaces.flatten_space(space)
    if all(isinstance(subspace, spaces.Discrete) for subspace in space):
        starts, sizes = [subspace.start for subspace in space], [subspace.n for subspace in space]
        return lambda action: tuple((action + starts).tolist()), spaces.MultiDiscrete(sizes)
    raise ValueError(f"A Tuple of actions must be all Discrete or all Box, not {space}")
