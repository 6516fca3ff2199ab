"""What programs written for A2C or PPO rely on."""

import csv
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack, VecNormalize

from sb3_reinforce import REINFORCE
from toys import BanditEnv, LogRecorder, get_weights, make_dummy_vec_env, run_updates


def test_the_defaults_solve_cartpole():
    def is_unsolved(*_):
        returns = [info["r"] for info in model.ep_info_buffer]
        return len(returns) < 20 or sum(returns) / 20 < 475

    model = REINFORCE("MlpPolicy", "CartPole-v1", stats_window_size=20, seed=0)
    assert isinstance(model, OnPolicyAlgorithm)
    assert model.learn(100_000, is_unsolved).num_timesteps < 100_000


def test_the_log_has_every_update(tmp_path):
    model = REINFORCE("MlpPolicy", "Pendulum-v1", n_steps=400, seed=0)
    model.set_logger(configure(str(tmp_path), ["csv", "tensorboard"]))
    model.learn(1200)
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert [row["train/n_updates"] for row in rows] == ["", "1", "2", "3"]
    assert [row["rollout/episodes_per_update"] for row in rows] == ["2", "2", "2", ""]
    documented = (Path(__file__).parents[1] / "docs" / "reference" / "parameters.md").read_text("utf-8")
    assert [key for key in rows[0] if f"`{key}`" not in documented] == []


def test_callbacks_see_every_vector_step_and_can_change_its_rewards():
    class Spy(callbacks.BaseCallback):
        handles_inactive_envs = True

        def _on_step(self):
            assert self.locals["self"] is self.model
            assert self.locals["env"] is self.training_env
            assert {
                len(self.locals[k]) for k in ("new_obs", "actions", "clipped_actions", "dones", "infos")
            } == {2}
            self.locals["rewards"] *= 3
            return True

    spy = Spy()
    model = REINFORCE("MlpPolicy", make_dummy_vec_env(BanditEnv([2]), BanditEnv([7])), n_episodes=2).learn(
        1, spy
    )
    assert (spy.n_calls, spy.num_timesteps) == (7, 9)
    assert model.rollout_buffer.rewards.tolist() == [3] * 9


def test_the_stock_callbacks(tmp_path):
    model = REINFORCE("MlpPolicy", make_vec_env("CartPole-v1", 2), seed=0)
    log = LogRecorder(model)
    enough = callbacks.StopTrainingOnRewardThreshold(100)
    evaluation = callbacks.EvalCallback(make_vec_env("CartPole-v1"), enough, eval_freq=500, verbose=0)
    checkpoints = callbacks.CheckpointCallback(130, str(tmp_path))
    model.learn(50_000, [evaluation, checkpoints, callbacks.LogEveryNTimesteps(100)])
    assert evaluation.best_mean_reward >= 100
    assert model.num_timesteps < 50_000
    assert len(log["time/fps"]) > model.num_timesteps // 110
    saved_mid_batch = REINFORCE.load(tmp_path / "rl_model_260_steps", gym.make("CartPole-v1"))
    assert saved_mid_batch.learn(1, reset_num_timesteps=False).rollout_buffer.episode_envs.max() == 0


def test_subprocesses_under_vec_normalize():
    env = VecNormalize(make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv))
    model = REINFORCE("MlpPolicy", env, stats_window_size=10, seed=0).learn(10_000)
    env.close()
    assert np.mean([info["r"] for info in model.ep_info_buffer]) > 60


@pytest.mark.parametrize("env_id", ["PongNoFrameskip-v4", "BreakoutNoFrameskip-v4"])
def test_cnn_policy_on_ales_own_games(env_id):
    env = VecFrameStack(make_atari_env(env_id, 2, seed=0), 4)
    model = REINFORCE("CnnPolicy", env, n_episodes=1, seed=0)
    before = get_weights(model)
    (batch,) = run_updates(model).batches
    assert (batch.observations.dtype, batch.observations.shape[1:]) == (np.uint8, (4, 84, 84))
    assert batch.rewards.sum() <= -18 if "Pong" in env_id else batch.size() < 200  # a game, or one life
    assert np.array_equal(get_weights(model), before) != batch.rewards.any()


def test_success_rate_is_logged():
    class Succeeding(BanditEnv):
        def step(self, action):
            return *super().step(action)[:4], {"is_success": self.last and self.episode % 4 == 0}

    model = REINFORCE("MlpPolicy", Monitor(Succeeding()), n_episodes=8)
    log = LogRecorder(model)
    model.learn(1)
    assert log["rollout/success_rate"][0] == 0.25


def test_a_custom_loop_can_collect_and_train_with_or_without_learn():
    model = REINFORCE("MlpPolicy", BanditEnv(), n_steps=6)
    _, callback = model._setup_learn(100)
    for _ in range(2):
        assert model.collect_rollouts(model.env, callback, model.rollout_buffer, model.n_steps)
        model.train()
        model.learn(1, reset_num_timesteps=False)
    assert (model.n_updates, model.num_timesteps) == (4, 24)
