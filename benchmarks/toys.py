"""CartPole in other spaces, so that every policy can be timed on an env that has a negligible cost."""

import time

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from sb3_contrib.common.wrappers import ActionMasker


def make_cartpole():
    return gym.make("CartPole-v1")


def make_dict_cartpole():
    half = spaces.Box(-np.inf, np.inf, (2,))
    return TransformObservation(
        make_cartpole(), lambda obs: {"cart": obs[:2], "pole": obs[2:]}, spaces.Dict(cart=half, pole=half)
    )


def make_observation_space_factory(space):
    """Return a factory of envs whose observation is always the same sample of `space`."""
    space.seed(0)
    sample = space.sample()
    return lambda: TransformObservation(make_cartpole(), lambda _: sample, space)


def make_action_space_factory(space):
    return lambda: TransformAction(make_cartpole(), lambda action: int(np.ravel(action)[0]) % 2, space)


def make_masked_cartpole():
    mask = np.ones(2, bool)
    return ActionMasker(make_cartpole(), lambda _: mask)


class SlowEnv(gym.Env):
    """Takes a millisecond a step, and ends at each step with the probability 1/20."""

    observation_space, action_space = spaces.Box(-1, 1, (4,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observation_space.sample(), {}

    def step(self, action):
        end = time.perf_counter() + 1e-3
        result = self.observation_space.sample(), 1.0, self.np_random.random() < 1 / 20, False, {}
        while time.perf_counter() < end:
            pass
        return result
