"""The mean update is the policy gradient."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_reinforce import REINFORCE, arrays, base, from_preset, make_batched_env
from sb3_reinforce.arrays import take_rows
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.book import exact_gradient, exact_values
from sb3_reinforce.policies import evaluator, layers
from sb3_reinforce.rollout.quota import EpisodeQuota
from toys import (
    UNSCALED,
    NoiseEnv,
    UndeclaredWrapper,
    get_probabilities,
    make_dummy_vec_env,
    perturb_weights,
    run_updates,
)

P = 0.3
# v = 2(p − 2) / (p(1 − p)), so dv/dp = 2(p² − 4p + 2) / (p(1 − p))², and dp/dh(right) = p(1 − p).
TRUE_GRADIENT = 2 * (P**2 - 4 * P + 2) / (P * (1 - P))


class OneCell(gym.Env):
    """The corridor's last cell alone, which takes a twentieth of the steps for the same precision."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    true_gradient = (1 - P) / P  # v = −1/p

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, -1.0, bool(action), False, {}


def measure_corridor_bias(env, true_gradient=TRUE_GRADIENT, precision=0.028, **settings):
    """
    The mean update less ∇J × episodes / B, and its standard error, both relative to ∇J × episodes / B.

    It takes updates until the standard error is under `precision`.
    """
    preferences = {"initial_preferences": np.log([1 - P, P])}
    frozen = {"learning_rate": 0, "baseline_learning_rate": 0.1}
    model = REINFORCE(
        "LinearPolicy", env, gamma=1, policy_kwargs=preferences, seed=0, **frozen, **UNSCALED, **settings
    )
    batch_size = settings.get("n_episodes") or settings["n_steps"] * env.num_envs
    expected, errors = [], []
    while not errors or np.std(errors) / len(errors) ** 0.5 / np.mean(expected) > precision:
        run = run_updates(model, 200)
        for batch, gradient in zip(run.batches, run.gradients, strict=True):
            expected.append(true_gradient * len(batch.episode_lengths) / batch_size)
            errors.append(-gradient["action_net.weight"][1, 0].item() - expected[-1])
    return np.mean(errors) / np.mean(expected), np.std(errors) / len(errors) ** 0.5 / np.mean(expected)


@pytest.mark.parametrize("n_envs", [1, 8])
@pytest.mark.parametrize("use_baseline", [False, True])
@pytest.mark.parametrize("estimator", ["reward_to_go", "trajectory"])
@pytest.mark.parametrize("size", [{"n_episodes": 8}, {"n_steps": 24}], ids=str)
def test_mean_update_on_the_corridor(n_envs, use_baseline, estimator, size):
    env = DummyVecEnv([OneCell] * n_envs)
    error, standard_error = measure_corridor_bias(
        env, OneCell.true_gradient, use_baseline=use_baseline, estimator=estimator, **size
    )
    assert abs(error) < 3.5 * standard_error < 0.1


@pytest.mark.parametrize("size", [{"n_episodes": 8}, {"n_steps": 24}], ids=str)
@pytest.mark.parametrize("wrap", [lambda env: env, UndeclaredWrapper], ids=["inactive", "discarded"])
def test_mean_update_on_the_batched_corridor(wrap, size):
    error, standard_error = measure_corridor_bias(
        wrap(make_batched_env("ShortCorridor-v0", 8)), precision=0.042, **size
    )
    assert abs(error) < 3.5 * standard_error < 0.15


def test_first_to_finish_fails_that_test(monkeypatch):
    class FirstToFinish(EpisodeQuota):
        """Every env plays on until 8 episodes have ended. The ones under way are dropped."""

        def __init__(self, at_start, *_):
            super().__init__(at_start, 10**6, None, 0)
            self.count = 0

        def end_episodes(self, ended, now):
            episodes = super().end_episodes(ended, now)[: 8 - self.count]
            self.count += len(episodes)
            if self.count == 8:
                self.active_count = 0
            return episodes

    def finish_without_the_unfinished(batch, envs, lengths):
        left = np.bincount(envs, lengths, minlength=8)
        env.reset()
        batch._steps = [tuple(take_rows(c, t < left) for c in step) for t, step in enumerate(batch._steps)]
        finish(batch, envs, lengths)

    finish = EpisodeBatch.finish
    monkeypatch.setattr(base, "EpisodeQuota", FirstToFinish)
    monkeypatch.setattr(EpisodeBatch, "finish", finish_without_the_unfinished)
    env = make_vec_env("ShortCorridor-v0", 8)
    error, standard_error = measure_corridor_bias(env, precision=0.05, use_baseline=False, n_episodes=8)
    assert error < -0.7
    assert abs(error) > 10 * standard_error


def measure_maze_bias(**settings):
    """The largest error of the mean update in standard errors, and the error's size relative to ∇J."""
    maze = {"size": (3, 2), "maze_seed": 1}
    preferences = {"initial_preferences": np.random.default_rng(0).normal(0, 0.5, (6, 4))}
    env = make_batched_env("Maze-v0", 100, **maze)
    model = REINFORCE(
        "LinearPolicy",
        env,
        0,
        n_episodes=200,
        gamma=0.9,
        policy_kwargs=preferences,
        seed=0,
        **UNSCALED,
        **settings,
    )
    if model.estimator == "all_actions":
        table = gym.make("Maze-v0", **maze).unwrapped
        action_values = table.rewards + 0.9 * exact_values(env, model)[table.next_state]
        model.policy.value_net.weight.data[:] = th.as_tensor(action_values.T)
        model.baseline_learning_rate = 0
    exact = exact_gradient(env, model)["action_net.weight"]
    samples = np.array([-gradient["action_net.weight"] for gradient in run_updates(model, 100).gradients])
    errors = samples.mean(0) - exact
    return (abs(errors) / (samples.std(0) / 10 + 1e-9)).max(), np.linalg.norm(errors) / np.linalg.norm(exact)


@pytest.mark.parametrize(
    "settings",
    [
        {"discount_gradient": True},
        {"discount_gradient": True, "use_baseline": False},
        {"discount_gradient": True, "estimator": "all_actions"},
        {"estimator": "trajectory"},
        {"estimator": "trajectory", "use_baseline": False},
    ],
    ids=str,
)
def test_discounted_estimators_agree_with_the_exact_gradient(settings):
    standard_errors, relative = measure_maze_bias(**settings)
    assert standard_errors < 4
    assert relative < 0.15


def test_the_customary_estimate_is_not_the_discounted_gradient():
    standard_errors, relative = measure_maze_bias()
    assert standard_errors > 20
    assert relative > 1


def compute_naive_gradients(model, batch, ent_coef):
    """The design's formula, a step at a time."""
    policy, loss, step = model.policy, 0, 0
    for length in batch.episode_lengths:
        rewards = batch.rewards[step : step + length]
        for t in range(length):
            observation, action = (
                th.as_tensor(batch.observations[[step]]),
                th.as_tensor(batch.actions[[step]]),
            )
            value, log_prob, entropy = policy.evaluate_actions(observation, action)
            to_go = sum(0.9**k * reward for k, reward in enumerate(rewards[t:]))
            loss = loss - 0.9**t * (to_go - value.item()) * log_prob - ent_coef * entropy
            step += 1
    policy.zero_grad()
    (loss / 20).backward()
    return {
        name: parameter.grad for name, parameter in policy.named_parameters() if parameter.grad is not None
    }


@pytest.mark.parametrize("chunk_steps", [7, 4096])
@pytest.mark.parametrize("action_space", [gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (2,))], ids=str)
def test_one_update_is_the_formula(monkeypatch, chunk_steps, action_space):
    def build():
        env = make_dummy_vec_env(NoiseEnv(None, action_space), NoiseEnv(None, action_space))
        return perturb_weights(
            REINFORCE(
                "MlpPolicy",
                env,
                n_steps=10,
                gamma=0.9,
                discount_gradient=True,
                ent_coef=0.1,
                seed=0,
                **UNSCALED,
            )
        )

    monkeypatch.setattr(evaluator, "CHUNK_STEPS", chunk_steps)
    for module in (arrays, layers):
        monkeypatch.setattr(module, "MIN_SIGMOID_FLOATS", 640)
    run = run_updates(build())
    for name, expected in compute_naive_gradients(build(), run.batches[0], 0.1).items():
        th.testing.assert_close(run.gradients[0][name], expected, rtol=1e-4, atol=1e-5)


def test_the_book_preset_takes_the_books_step():
    model = from_preset("corridor-book", learning_rate=2**-13, seed=3)
    model.policy.value_net.weight.data.fill_(-20)
    actions = model.learn(1).rollout_buffer.actions
    returns = -np.arange(len(actions), 0, -1)
    step = 2**-13 * np.sum((returns + 20) * (actions - 0.05))
    preferences = model.policy.action_net.weight.detach().numpy()[:, 0]
    assert preferences - np.log([0.95, 0.05]) == pytest.approx([-step, step], abs=1e-6)
    assert model.policy.value_net.weight.item() == pytest.approx(-20 + (returns.mean() + 20) / 4)


def measure_p_right(model, steps):
    """The mean over the last three quarters of the run."""
    history = []

    class Watch(BaseCallback):
        def _on_rollout_end(self):
            history.append(get_probabilities(model, 0)[1])

        def _on_step(self):
            return True

    model.learn(steps, Watch())
    return np.mean(history[len(history) // 4 :])


@pytest.mark.parametrize("n_envs", [1, 8])
def test_defaults_settle_at_the_corridors_optimum(n_envs):
    model = REINFORCE("MlpPolicy", make_vec_env("ShortCorridor-v0", n_envs), seed=0)
    assert measure_p_right(model, 200_000) == pytest.approx(0.586, abs=0.025)


def test_all_actions_settles_at_the_optimum():
    env = make_batched_env("ShortCorridor-v0", 64)
    model = REINFORCE("MlpPolicy", env, n_steps=32, gamma=1, estimator="all_actions", seed=0)
    assert measure_p_right(model, 1_500_000) == pytest.approx(0.586, abs=0.01)


def test_all_actions_settles_at_the_optimum_with_one_episode_per_update():
    model = from_preset("corridor-book", estimator="all_actions", seed=0)
    assert measure_p_right(model, 300_000) == pytest.approx(0.586, abs=0.01)
