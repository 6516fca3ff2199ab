"""The timeout of evaluation episodes."""

import json

import gymnasium as gym
import pytest
from gymnasium.envs.registration import EnvSpec

from sb3_reinforce import from_preset
from sb3_reinforce.cli import main
from sb3_reinforce.presets import Preset
from sb3_reinforce.runs import evaluation


class CycleEnv(gym.Env):
    """Cycles through `period` observations, pays 1 a step, and truncates itself after `length` steps."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, length=None, period=5):
        self.length, self.observation_space = length, gym.spaces.Discrete(period)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return 0, {}

    def step(self, action):
        self.step_count += 1
        return self.step_count % self.observation_space.n, 1.0, False, self.step_count == self.length, {}


def evaluate_episode(training_length, env_kwargs, **settings):
    """Return the return of one evaluation episode, and whether it timed out."""
    training_kwargs = {"length": training_length, "period": env_kwargs.get("period", 5)}
    model = from_preset("Cycle-v0", training_kwargs, policy="LinearPolicy", n_episodes=1, seed=0, **settings)
    result = evaluation.evaluate_model(model.learn(1), Preset("Cycle-v0", env_kwargs=env_kwargs), 1, seed=0)
    return result["mean_reward"], result["cut_episodes"] == [1]


@pytest.fixture(autouse=True)
def register_env(monkeypatch):
    monkeypatch.setitem(gym.registry, "Cycle-v0", EnvSpec("Cycle-v0", CycleEnv))


def test_repeated_observations_do_not_truncate_an_episode_that_the_env_ends():
    assert evaluate_episode(10, {"length": 3000}) == (3000, False)


@pytest.mark.parametrize(
    ("training_length", "env_kwargs", "settings", "expected"),
    [
        (2, {}, {}, (50, True)),
        (20, {}, {}, (200, True)),
        (20, {"length": 200}, {}, (200, False)),
        (2, {"max_episode_steps": 300}, {}, (300, False)),
        # Above the awaited time limit, the timeout runs from the last new observation, which is at step 5.
        (2, {"max_episode_steps": 400}, {}, (55, True)),
        (2, {"max_episode_steps": 400, "period": 380}, {}, (400, False)),
        (20, {"max_episode_steps": 400}, {"episode_limit": 30}, (30, True)),
        (2, {"max_episode_steps": 400}, {"episode_limit": 500}, (400, False)),
    ],
)
def test_the_timeout_follows_the_training_episodes_and_the_limits(
    training_length, env_kwargs, settings, expected, monkeypatch
):
    monkeypatch.setattr(evaluation, "ATARI_GAME_STEPS", 50)
    monkeypatch.setattr(evaluation, "MAX_AWAITED_TIME_LIMIT", 300)
    assert evaluate_episode(training_length, env_kwargs, **settings) == expected


@pytest.mark.parametrize(
    ("arguments", "min_return"),
    [
        ("CliffWalking-v1 --greedy --set env.max_episode_steps=-1", -50_000),
        ("maze --set env.size=11x11 n_envs=1 n_episodes=1 learning_rate=0", -1),
    ],
)
def test_train_reports_episodes_that_loop(arguments, min_return, tmp_path, monkeypatch, capsys):
    for name, value in {"EVAL_EPISODES": 2, "ATARI_GAME_STEPS": 500, "TIMEOUT_FACTOR": 0}.items():
        monkeypatch.setattr(evaluation, name, value)
    monkeypatch.setattr("sb3_reinforce.runs.recording.MAX_GIF_FRAMES", 2)
    main(["train", f"--out={tmp_path}", "--steps=1", "--seed=1", *arguments.split()])
    assert "All episodes timed out" in capsys.readouterr().out
    result = json.loads((tmp_path / "result.json").read_bytes())
    assert result["cut_episodes"] == [1, 2]
    assert min_return <= result["mean_reward"] < 0
