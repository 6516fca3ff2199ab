import json
from pathlib import Path

import pytest
import torch as th
from PIL import Image

from sb3_reinforce import from_preset, load_run
from sb3_reinforce.cli import main
from sb3_reinforce.presets import PRESETS
from sb3_reinforce.rollout.steppers import make_stepper
from sb3_reinforce.runs.progress import read_rows


@pytest.fixture(autouse=True)
def use_temporary_directory_and_short_evaluation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sb3_reinforce.runs.evaluation.EVAL_EPISODES", 1)
    monkeypatch.setattr("sb3_reinforce.runs.recording.MAX_GIF_FRAMES", 10)


def read_result(directory):
    return json.loads(Path(directory, "result.json").read_bytes())


def test_an_id_trains_on_lives_and_is_evaluated_on_whole_games():
    main(["train", "ALE/MsPacman-v5", "--steps", "1000", "--out", "run", "--set", "n_envs=2"])
    last_row = read_rows(Path("run/progress.csv"))[-1]
    assert float(last_row["rollout/ep_rew_mean"]) < 30 < 100 <= float(last_row["rollout/game_score_mean"])
    assert read_result("run")["mean_reward"] >= 100
    assert Image.open("run/play.gif").size == (160, 210)
    model, env = load_run("run")
    assert model.observation_space == env.observation_space


@pytest.mark.parametrize(
    ("task", "env_kwargs", "shape", "n_envs", "n_actions"),
    [
        ("ALE/Breakout-v5", {}, (4, 84, 84), 8, 4),
        ("ale_py:ALE/Breakout", {"full_action_space": True}, (4, 84, 84), 8, 18),
        ("ALE/Breakout-v5", {"mode": 4}, (4, 84, 84), 8, 4),
        ("BreakoutNoFrameskip-v4", {"obs_type": "grayscale"}, (4, 84, 84), 8, 4),
        ("ALE/Breakout-v5", {"obs_type": "ram"}, (128,), 1, 4),
        ("ALE/Pong-v5", {}, (2, 80, 80), 16, 6),
        ("ALE/Pong-v5", {"full_action_space": True}, (4, 84, 84), 8, 18),
    ],
)
def test_the_arguments_of_an_id_reach_the_game(task, env_kwargs, shape, n_envs, n_actions):
    env = from_preset(task, env_kwargs).get_env()
    assert (env.reset().shape, env.action_space.n) == ((n_envs, *shape), n_actions)
    assert make_stepper(env).supports_inactive_envs


@pytest.mark.parametrize(("task", "probability"), [("ALE/Breakout-v5", 0.25), ("BreakoutNoFrameskip-v4", 0)])
def test_the_id_sets_the_sticky_action_probability(task, probability):
    game = from_preset(task, n_envs=1).get_env().envs[0]
    assert game.spec.kwargs["repeat_action_probability"] == probability


def test_new_and_resumed_atari_runs_use_one_thread():
    for steps in ("1", "300"):
        th.set_num_threads(2)
        main(["train", "ALE/Breakout-v5", "--steps", steps, "--out", "run", "--resume", "--set", "n_steps=1"])
        assert th.get_num_threads() == 1


def test_ales_pong_runs_the_sticky_preset_and_prints_a_note(capsys):
    main(["train", "ALE/Pong-v5", "--steps", "1", "--out", "run"])
    assert "pong-sticky" in capsys.readouterr().out
    assert read_result("run")["settings"]["env_kwargs"] == {"repeat_action_probability": 0.25}
    assert read_result("run")["settings"]["n_steps"] == PRESETS["pong-sticky"].settings["n_steps"]


@pytest.mark.parametrize("task", ["ALE/Pong-v5", "ALE/Breakout-v5"])
def test_a_format_2_run_keeps_its_raw_screens(task):
    kwargs = {"max_episode_steps": "5"}
    env = {"id": task, "eval_id": None, "n_envs": 1, "kwargs": kwargs, "wrapper": None}
    overrides = {"n_steps": "5", "policy.features_extractor_kwargs": "{'features_dim': 4}"}
    config = {"task": task, "steps": 5, "seed": 0, "greedy": False, "changes": overrides, "env": env}
    Path("request.json").write_text(json.dumps(config | {"policy": "CnnPolicy", "format": 2}))
    for steps in (5, 15):  # without a model, and with one
        main(["train", task, "--out", ".", "--resume", "--steps", str(steps)])
        model = load_run(".")[0]
        assert (model.num_timesteps, model.observation_space.shape) == (steps, (3, 210, 160))
