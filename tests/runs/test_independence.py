"""Runs with consecutive seeds are independent, and an interrupted run equals an unbroken one."""

import json
import signal
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from sb3_reinforce import from_preset
from sb3_reinforce.cli import main
from sb3_reinforce.presets import Preset
from sb3_reinforce.runs.evaluation import evaluate_model
from sb3_reinforce.runs.intervals import compute_mean_and_margin
from sb3_reinforce.runs.progress import read_rows
from toys import BanditEnv


@pytest.fixture
def register_env(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    return lambda make_env: monkeypatch.setitem(
        gym.registry, "Custom-v0", gym.envs.registration.EnvSpec("Custom-v0", make_env)
    )


def test_the_interval_over_consecutive_seeds_covers_the_true_mean(register_env):
    register_env(lambda: BanditEnv([1], reward=lambda env, _: env.np_random.normal()))
    model, preset = from_preset("Custom-v0"), Preset("Custom-v0", n_envs=8)
    scores = [evaluate_model(model, preset, 8, seed)["mean_reward"] for seed in range(5 * 60)]
    means, margins = compute_mean_and_margin(np.reshape(scores, (60, 5)).T)
    assert np.mean(abs(means) < margins) >= 0.87  # 0.95 less 3 standard errors


@pytest.mark.parametrize("first_steps", ["300", "280"])
def test_a_resumed_run_has_the_learning_rates_of_an_unbroken_one(first_steps, register_env):
    def compute_reward(env, action):
        if env.steps == stop_step:
            signal.raise_signal(signal.SIGTERM)
        return env.np_random.random()

    def train(directory, steps):
        main(
            [
                "train",
                "Custom-v0",
                "--out",
                directory,
                "--resume",
                "--steps",
                steps,
                "--set",
                "n_steps=10",
                "target_kl=inf",
            ]
        )
        assert json.loads(Path(directory, "result.json").read_bytes())["steps"] == 300
        rates = [row["train/learning_rate"] for row in read_rows(Path(directory, "progress.csv"))]
        return [float(rate) for rate in rates[-3:]]

    register_env(lambda: BanditEnv([1], reward=compute_reward))
    stop_step = 265
    with pytest.raises(SystemExit, match="143"):
        train("resumed", first_steps)
    stop_step = None
    assert train("resumed", "300") == pytest.approx(train("unbroken", "300"))
