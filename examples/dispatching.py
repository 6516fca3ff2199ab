"""Send heavy-tailed jobs to unequal servers, with shared starts: python examples/dispatching.py"""

import gymnasium as gym
import numpy as np
from stable_baselines3.common.env_util import make_vec_env

from sb3_reinforce import REINFORCE, evaluate_policy

SPEEDS = np.array([0.25, 0.5, 0.75, 1.0, 1.5, 2.0])  # megabytes a second
N_JOBS, LOAD = 100, 0.8


class Dispatching(gym.Env):
    """Each server works off its queue in order. A job costs the seconds until it is done."""

    action_space = gym.spaces.Discrete(len(SPEEDS))
    observation_space = gym.spaces.Box(0, np.inf, (len(SPEEDS), 3))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        # All randomness is drawn at the reset, so the episodes of a group get the same jobs.
        self.sizes = 1 + self.np_random.pareto(1.5, N_JOBS + 1)  # 3 megabytes on average
        self.arrivals = self.np_random.exponential(3 / (LOAD * SPEEDS.sum()), N_JOBS + 1).cumsum()
        self.job, self.ends = 0, np.zeros((len(SPEEDS), N_JOBS))
        return self.get_observation(), {}

    def step(self, server):
        now = self.arrivals[self.job]
        end = max(now, self.ends[server].max()) + self.sizes[self.job] / SPEEDS[server]
        self.ends[server, self.job] = end
        self.job += 1
        return self.get_observation(), now - end, self.job == N_JOBS, False, {}

    def get_queue_lengths(self):
        return (self.ends > self.arrivals[self.job]).sum(1)

    def get_observation(self):
        """Return each server's speed, its queue length, and the seconds that this job would take on it."""
        return np.array([SPEEDS, self.get_queue_lengths(), self.sizes[self.job] / SPEEDS], np.float32).T


def make_model(group_size=8, **settings):
    return REINFORCE("PointerPolicy", make_vec_env(Dispatching, 8), group_size=group_size, **settings)


def main(steps=500_000, seed=None):
    model = make_model(seed=seed).learn(steps)
    total, _ = evaluate_policy(model, make_vec_env(Dispatching, 100, seed=1), 100)
    print(f"A job is done after {-total / N_JOBS:.1f} seconds on average")


if __name__ == "__main__":
    main()
