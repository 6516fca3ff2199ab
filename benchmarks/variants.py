"""
The defaults on seeded variants of one task, which differ in ways that shouldn't matter.

    python -m benchmarks.variants --first 1000 --count 100
"""

import argparse
from dataclasses import dataclass, fields, replace

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.harness import print_header, print_row
from sb3_reinforce import REINFORCE, sample_episodes
from sb3_reinforce.runs.hardware import use_one_thread

STEPS, EVAL_STEPS = 40_000, 2000  # training counts the steps in which the action matters
MIN_RELATIVE_GAIN = 0.9


@dataclass(frozen=True)
class Variant:
    """
    :param scale: A factor on the observations
    :param offset: Is added to them, in standard deviations
    :param outlier: Replaces 0.5% of the readings, in standard deviations, if it isn't 0
    :param drift: How far the second input moves during training, in standard deviations
    :param period: The cue appears, and the action counts, in one of so many steps. It is 0 in the others
    :param reward_scale: A factor on the rewards
    :param reward_offset: Is added to each step's reward, before that factor
    :param action_scale: A factor on the actions
    :param action_margins: How far the action space reaches below and above its useful range, in its width
    :param delay: The number of steps by which a reward is late, though it comes by the episode's end
    """

    scale: float = 1
    offset: float = 0
    outlier: float = 0
    drift: float = 0
    period: int = 1
    reward_scale: float = 1
    reward_offset: float = 0
    action_scale: float = 1
    action_margins: tuple[float, float] = (0, 0)
    delay: int = 0
    length: int = 20
    n_envs: int = 1


CHANGES = {
    "scale": lambda rng: 10 ** rng.uniform(-6, 6),
    "offset": lambda rng: rng.choice([-1, 1]) * 10 ** rng.uniform(1, 4),
    "outlier": lambda rng: rng.choice([-1, 1]) * 10 ** rng.uniform(2, 8),
    "drift": lambda rng: 10 ** rng.uniform(0, 3),
    "period": lambda rng: rng.integers(2, 11),
    "reward_scale": lambda rng: 10 ** rng.uniform(-6, 6),
    "reward_offset": lambda rng: rng.uniform(-10, 10),
    "action_scale": lambda rng: 10 ** rng.uniform(-4, 7),
    "action_margins": lambda rng: tuple(rng.permutation([rng.uniform(0, 2), rng.uniform(0, 10)])),
    "delay": lambda rng: rng.integers(1, 21),
    "length": lambda rng: int(10 ** rng.uniform(0, 2.7)),
    "n_envs": lambda rng: 2 ** rng.integers(1, 7),
}


def draw_variant(seed):
    """Return a variant with three changes."""
    rng = np.random.default_rng(seed)
    names = rng.choice(list(CHANGES), 3, replace=False).tolist()
    return Variant(**{name: np.array(CHANGES[name](rng)).tolist() for name in names})


class TrackingEnv(gym.Env):
    """The action should repeat a cue from 1 to 2, which is the first input. Each step costs its error."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, variant, total_steps=0):
        self.variant, self.total_steps = variant, total_steps
        below, above = variant.action_margins
        self.action_space = spaces.Box(
            (1 - below) * variant.action_scale, (2 + above) * variant.action_scale, (1,)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t, self.rewards, self.errors = 0, np.zeros(self.variant.length), []
        return self.draw_observation(), {}

    def draw_observation(self):
        variant, (cue, noise, chance, fault) = self.variant, self.np_random.random(4)
        self.cue = (1 + cue) * (chance < 1 / variant.period)
        inputs = np.array(
            [self.cue, noise + 0.29 * variant.drift * self.total_steps / (STEPS * variant.period)]
        )
        if variant.outlier and fault < 0.005:
            inputs[0] = 0.29 * variant.outlier
        return (variant.scale * (inputs + 0.29 * variant.offset)).astype(np.float32)

    def step(self, action):
        variant = self.variant
        if self.cue:
            self.errors.append(abs(float(action[0]) / variant.action_scale - self.cue))
            self.rewards[min(self.t + variant.delay, variant.length - 1)] -= self.errors[-1]
        reward = variant.reward_scale * (self.rewards[self.t] + variant.reward_offset)
        self.t, self.total_steps = self.t + 1, self.total_steps + variant.n_envs
        is_last = self.t == variant.length
        return self.draw_observation(), reward, is_last, False, {"errors": self.errors} if is_last else {}


def measure_gain(variant, seed, steps=STEPS):
    """Return by how much greedy actions after training beat random ones from 1 to 2, in their mean error."""
    model = REINFORCE("MlpPolicy", make_vec_env(lambda: TrackingEnv(variant), variant.n_envs), seed=seed)
    eval_env = TrackingEnv(replace(variant, outlier=0, n_envs=0), total_steps=steps * variant.period)
    episode_count = min(200, EVAL_STEPS // variant.length)
    episodes = sample_episodes(
        model.learn(steps * variant.period), eval_env, episode_count, deterministic=True
    )
    return 1 / 3 - np.mean([error for episode in episodes for error in episode.info["errors"]])


def describe_changes(variant):
    changes = {
        each.name: getattr(variant, each.name)
        for each in fields(variant)
        if getattr(variant, each.name) != each.default
    }
    return ", ".join(
        f"{name}={np.array2string(np.array(value), precision=2)}" for name, value in changes.items()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--first", type=int, default=1000, help="the seed of the first variant")
    parser.add_argument("--count", type=int, default=100)
    options = parser.parse_args()
    use_one_thread()
    reference = np.median([measure_gain(Variant(), options.first + index) for index in range(3)])
    print_header("Seed", "Changes", f"Of the unchanged task's gain, {reference:.3f}")
    ratios = []
    for seed in range(options.first, options.first + options.count):
        ratios.append(measure_gain(variant := draw_variant(seed), seed) / reference)
        print_row(seed, describe_changes(variant), f"{ratios[-1]:.0%}")
    count = sum(ratio >= MIN_RELATIVE_GAIN for ratio in ratios)
    print(f"\n{count} of {len(ratios)} reach {MIN_RELATIVE_GAIN:.0%}")
