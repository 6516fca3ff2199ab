"""Five small envs, written as users write them: in natural units, and with nothing scaled for a network."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Heating(gym.Env):
    """Keep a house at 294 K for two days of hourly prices. Sees kelvin and $/MWh, and pays in cents."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.hour, self.inside = 0, self.np_random.uniform(289, 297)
        self.climate = self.np_random.uniform(266, 286)
        return self.get_observation(), {}

    def get_observation(self):
        angle = 2 * np.pi * self.hour / 24
        self.outside = self.climate - 4 * np.cos(angle) + self.np_random.normal()
        self.price = 180 - 120 * np.cos(angle - 1) + self.np_random.normal(0, 10)
        return np.array([self.inside, self.outside, self.price, self.hour % 24], np.float32)

    def step(self, action):
        kilowatts = 3 * int(action)
        self.inside += 0.08 * (self.outside - self.inside) + 0.4 * kilowatts
        cents = kilowatts * self.price / 10 + 15 * (self.inside - 294) ** 2
        self.hour += 1
        return self.get_observation(), -cents, False, self.hour == 48, {}


class Scheduling(gym.Env):
    """Put 8 jobs in order. Finished jobs are masked, and the weighted waiting time is paid at the end."""

    JOBS = 8
    observation_space = spaces.Box(0, 60, (2 * JOBS,), np.float32)
    action_space = spaces.Discrete(JOBS)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.minutes = self.np_random.uniform(5, 60, self.JOBS)
        self.weights = self.np_random.uniform(1, 10, self.JOBS)
        self.waiting, self.elapsed_minutes, self.cost = np.ones(self.JOBS, bool), 0.0, 0.0
        return self.get_observation(), {}

    def get_observation(self):
        return np.concatenate([self.minutes * self.waiting, self.weights * self.waiting], dtype=np.float32)

    def action_masks(self):
        return self.waiting

    def step(self, action):
        self.waiting[action] = False
        self.elapsed_minutes += self.minutes[action]
        self.cost += self.weights[action] * self.elapsed_minutes
        finished = not self.waiting.any()
        return self.get_observation(), -self.cost if finished else 0.0, finished, False, {}


class Inventory(gym.Env):
    """Order stock that takes two days to come, against a heavy-tailed demand that no state foretells."""

    observation_space = spaces.Box(0, np.inf, (3,), np.float32)
    action_space = spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day, self.stock, self.pending_orders = 0, 40.0, [0.0, 0.0]
        return self.get_observation(), {}

    def get_observation(self):
        return np.array([self.stock, *self.pending_orders], np.float32)

    def step(self, action):
        order = 20.0 * int(action)
        self.stock += self.pending_orders.pop(0)
        self.pending_orders.append(order)
        sold = min(self.stock, self.np_random.lognormal(2.7, 0.9))
        self.stock -= sold
        self.day += 1
        profit = 9 * sold - 4 * order - 30 * (order > 0) - 0.4 * self.stock
        return self.get_observation(), profit, False, self.day == 60, {}


class Catch(gym.Env):
    """Move a paddle under a falling ball, on a 9×9 grid that is seen as a 36×36 picture."""

    observation_space = spaces.Box(0, 255, (36, 36, 1), np.uint8)
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.height, (self.ball, self.paddle) = 0, self.np_random.integers(9, size=2)
        return self.get_observation(), {}

    def get_observation(self):
        grid = np.zeros((9, 9, 1), np.uint8)
        grid[8, self.paddle], grid[self.height, self.ball] = 128, 255
        return grid.repeat(4, 0).repeat(4, 1)

    def step(self, action):
        self.paddle = min(8, max(0, self.paddle + int(action) - 1))
        self.height += 1
        landed = self.height == 8
        return self.get_observation(), landed * (1.0 if self.ball == self.paddle else -1.0), landed, False, {}


class Tank(gym.Env):
    """Hold a tank's level and temperature, with a pump of 0 to 400 l/min and an inflow of 20 to 90 °C."""

    observation_space = spaces.Box(-np.inf, np.inf, (4,), np.float32)
    action_space = spaces.Box(np.array([0, 20], np.float32), np.array([400, 90], np.float32))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.minute = 0
        self.litres, self.celsius, self.drain, self.target_celsius = self.np_random.uniform(
            [1000, 30, 80, 40], [3000, 70, 300, 70]
        )
        return self.get_observation(), {}

    def get_observation(self):
        return np.array([self.litres, self.celsius, self.drain, self.target_celsius], np.float32)

    def step(self, action):
        flow, celsius = map(float, action)
        self.celsius += (celsius - self.celsius) * flow / (self.litres + flow)
        self.litres = min(4000, max(100, self.litres + flow - self.drain))
        self.drain = min(300, max(80, self.drain + self.np_random.normal(0, 10)))
        self.minute += 1
        error = abs(self.litres - 2000) / 100 + abs(self.celsius - self.target_celsius)
        return self.get_observation(), -error, False, self.minute == 60, {}
