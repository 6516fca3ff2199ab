"""The defaults on envs with ordinary traits that defeat naive ones."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from benchmarks import hard_envs
from benchmarks.variants import Variant, measure_gain
from sb3_reinforce import REINFORCE, sample_episodes
from toys import BanditEnv, NoiseEnv, get_weights

START = np.array([1, 0, 0], np.float32)


def compute_greedy_return(model, env):
    return np.mean([episode.total_reward for episode in sample_episodes(model, env, 30, deterministic=True)])


@pytest.mark.parametrize(
    "variant",
    [
        Variant(scale=1e-5, offset=3000, outlier=1e7, drift=100),
        Variant(action_scale=2e6, reward_scale=1e-5, delay=3),
        Variant(action_margins=(0.1, 3), n_envs=16),
    ],
    ids=["observations", "units", "wide_range_and_many_envs"],
)
def test_a_variant_of_a_simple_task_is_learned(variant):
    assert measure_gain(variant, seed=0, steps=20_000) > 0.2  # of 1/3


def test_a_state_that_diverges_at_first_is_stabilised():
    model = REINFORCE("MlpPolicy", hard_envs.UnstableEnv(), seed=0).learn(45_000)
    assert compute_greedy_return(model, hard_envs.UnstableEnv()) > 40


@pytest.mark.parametrize(
    ("low", "high", "mean", "std"),
    [(0, 2e6, 1e6, 6e5), (-3e6, 3e6, 0, 1.8e6), (-1e6, 1e6, 0, 0.6), (0, 1e9, 0, 0.6), (5, 3e38, 5, 0.6)],
)
def test_large_bounds_count_unless_they_stand_for_infinity(low, high, mean, std):
    policy = REINFORCE("MlpPolicy", NoiseEnv(None, spaces.Box(low, high, (1,)))).policy
    assert [policy.action_net.bias.item(), policy.log_std.exp().item()] == pytest.approx(
        [mean, std], rel=1e-5
    )


@pytest.mark.parametrize(("barrier_coef", "is_held"), [(None, True), (0, False)])
def test_a_mean_in_natural_units_is_held_near_its_bounds(barrier_coef, is_held):
    env = BanditEnv([1], reward=lambda _, action: -action[0])
    env.action_space = spaces.Box(0, 2000, (1,))
    policy = REINFORCE("MlpPolicy", env, n_steps=128, barrier_coef=barrier_coef, seed=0).learn(8000).policy
    actions = policy.get_distribution(th.as_tensor(START[None])).distribution
    assert (actions.mean.item() > -1.5 * actions.stddev.item()) == is_held


def test_random_restarts_find_the_goal_of_mountain_car():
    model = REINFORCE("MlpPolicy", "MountainCarContinuous-v0", seed=0).learn(15_000)
    assert 0 < model.learner_state.restart_count < model.n_updates
    assert sample_episodes(model, gym.make("MountainCarContinuous-v0"), 1, seed=0)[0].total_reward > 50


@pytest.mark.parametrize(
    ("length", "reward", "settings", "restart_count"),
    [
        (100, lambda _, action: -(action[0] ** 2), {}, 3),
        (100, lambda *_: -1, {}, 3),
        (100, lambda env, _: env.episode == 1 and env.last, {}, 1),
        (100, lambda _, action: -((action[0] - 0.5) ** 2), {}, 0),
        (100, lambda _, action: action[0] ** 2, {}, 0),
        (100, lambda env, action: -(action[0] ** 2) - env.t / 100, {}, 0),
        (100, lambda *_: -1, {"learning_rate": 1e-3}, 0),
        (50, lambda *_: -1, {}, 0),
    ],
)
def test_the_head_restarts_only_until_there_is_a_signal(length, reward, settings, restart_count):
    env = BanditEnv([length], reward=reward)
    env.action_space = spaces.Box(-1, 1, (1,))
    model = REINFORCE("MlpPolicy", env, n_steps=100, seed=0, **settings).learn(300)
    assert model.learner_state.restart_count == restart_count


def test_a_warm_start_is_never_restarted():
    env = BanditEnv([100])
    env.action_space = spaces.Box(-1, 1, (1,))
    model = REINFORCE("MlpPolicy", env, n_steps=100, baseline_learning_rate=0, seed=0)
    model.policy.action_net.weight.data += 0.1
    before = get_weights(model)
    assert abs(get_weights(model.learn(100)) - before).max() < 0.01
