"""Small envs with ordinary traits that defeat naive defaults."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class FixedLengthEnv(gym.Env):
    """Episodes of `length` steps. A subclass implements `sample_observation` and `compute_reward`."""

    action_space = spaces.Discrete(2)

    def __init__(self, input_count, length):
        self.observation_space, self.length = spaces.Box(-np.inf, np.inf, (input_count,)), length
        self.total_steps = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.asarray(self.sample_observation(), np.float32), {}

    def step(self, action):
        reward = float(self.compute_reward(action))
        self.t, self.total_steps = self.t + 1, self.total_steps + 1
        return np.asarray(self.sample_observation(), np.float32), reward, self.t == self.length, False, {}


class UnstableEnv(FixedLengthEnv):
    """x' = 1.3 x + u diverges under random actions. Holding x at 0 returns nearly 50."""

    action_space = spaces.Box(-2, 2, (1,))

    def __init__(self):
        super().__init__(1, 50)

    def sample_observation(self):
        if self.t == 0:
            self.x = self.np_random.uniform(-1, 1)
        return [self.x]

    def compute_reward(self, action):
        self.x = 1.3 * self.x + float(action[0])
        return 1 / (1 + self.x**2)


class SignEnv(FixedLengthEnv):
    """
    The sign of the first input decides the action. The return is the fraction of right actions.

    :param outlier: Replaces that input once, at the step `outlier_step`
    :param constants: Further inputs, which never change
    """

    def __init__(self, outlier=None, outlier_step=0, constants=(), length=10):
        super().__init__(2 + len(constants), length)
        self.outlier, self.outlier_step, self.constants = outlier, outlier_step, constants

    def sample_observation(self):
        self.x = self.np_random.normal(size=2)
        if self.outlier and self.total_steps == self.outlier_step:
            self.x[0], self.outlier = self.outlier, None
        return [*self.x, *self.constants]

    def compute_reward(self, action):
        return (action == (self.x[0] > 0)) / self.length


class RareOfferEnv(FixedLengthEnv):
    """One step of 50 has an offer in [1, 2]. Accepting it if it is above 1.5 returns 1, and an error −1."""

    def __init__(self, noise_std=0.0):
        super().__init__(1, 50)
        self.noise_std = noise_std

    def sample_observation(self):
        if self.t == 0:
            self.offer_step, self.offer = self.np_random.integers(50), self.np_random.uniform(1, 2)
        return [self.offer * (self.t == self.offer_step) + self.noise_std * self.np_random.normal()]

    def compute_reward(self, action):
        return (self.t == self.offer_step) * (1 if action == (self.offer > 1.5) else -1)


class TargetEnv(FixedLengthEnv):
    """The action is in [0, `high`]. The return is 1 at `target`, and falls with the relative error."""

    def __init__(self, high, target):
        super().__init__(1, 10)
        self.action_space, self.target = spaces.Box(0, high, (1,)), target

    def sample_observation(self):
        return self.np_random.normal(size=1)

    def compute_reward(self, action):
        return (1 - abs(float(action[0]) / self.target - 1)) / self.length


class LateRewardEnv(FixedLengthEnv):
    """The last step pays 1 if the first action repeated the sign of a cue. The time is observed."""

    def __init__(self, length=1000):
        super().__init__(2, length)

    def sample_observation(self):
        if self.t == 0:
            self.cue = self.np_random.integers(2)
        return [(2 * self.cue - 1) * (self.t == 0), self.t / self.length]

    def compute_reward(self, action):
        if self.t == 0:
            self.is_right = action == self.cue
        return self.t == self.length - 1 and self.is_right


class BatteryEnv(FixedLengthEnv):
    """Trade a battery's charge on a noisy daily price, for a year of hours. Resting returns 0."""

    action_space = spaces.Discrete(3)

    def __init__(self):
        super().__init__(2, 8760)

    def sample_observation(self):
        if self.t == 0:
            self.charge = 0
        self.price = 0.2 + 0.1 * np.sin(self.t * np.pi / 12) + 0.03 * self.np_random.normal()
        return [self.price, self.charge]

    def compute_reward(self, action):
        bought = min(4, max(0, self.charge + int(action) - 1)) - self.charge
        self.charge += bought
        return -bought * self.price - 0.01 * abs(bought)
