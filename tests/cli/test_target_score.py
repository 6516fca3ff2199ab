import json
from dataclasses import replace
from pathlib import Path

import pytest

from sb3_reinforce import REINFORCE
from sb3_reinforce.cli import main
from sb3_reinforce.presets import PRESETS
from sb3_reinforce.runs.comparison import read_final_result
from sb3_reinforce.runs.progress import read_rows
from sb3_reinforce.runs.target_score import FINISH_FACTOR
from sb3_reinforce.runs.training import CheckpointSaver

COMMAND = ["train", "CartPole-v1", "--out", "run", "--target-score", "60", "--set", "n_steps=100"]


@pytest.fixture(autouse=True)
def use_temporary_directory_and_short_evaluation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sb3_reinforce.runs.evaluation.EVAL_EPISODES", 1)
    monkeypatch.setattr("sb3_reinforce.runs.recording.MAX_GIF_FRAMES", 2)


def read_steps():
    return json.loads(Path("run/result.json").read_bytes())["steps"]


def test_the_learning_rate_decays_after_the_target_score():
    main(COMMAND)
    target_step = REINFORCE.load("run/model.zip").target_score_step
    assert FINISH_FACTOR * target_step <= read_steps() < FINISH_FACTOR * target_step + 600 < 10_000
    rates = [float(row.get("train/learning_rate") or 0) for row in read_rows(Path("run/progress.csv"))]
    assert 0 < rates[-1] < rates[-2] < max(rates) / 2
    assert read_final_result(Path("run"))["steps"] == read_steps()


def test_a_run_that_is_interrupted_in_its_decay_ends_at_the_same_step(monkeypatch):
    with monkeypatch.context() as patch:

        def stop_in_decay(self):
            if self.model.num_timesteps > getattr(self.model, "target_score_step", 10**9) + 200:
                self.signals.append(15)
            return not self.signals

        patch.setattr(CheckpointSaver, "_on_step", stop_in_decay)
        with pytest.raises(SystemExit):
            main(COMMAND)
    model = REINFORCE.load("run/model.zip")
    final_step = round(FINISH_FACTOR * model.target_score_step)
    assert model.target_score_step < model.num_timesteps < final_step
    main([*COMMAND, "--resume"])
    steps = read_steps()
    assert final_step <= steps < final_step + 600
    main([*COMMAND, "--resume"])
    assert read_steps() == steps
    with pytest.raises(SystemExit, match="target_score 70"):
        main(["train", "CartPole-v1", "--out", "run", "--target-score", "70", "--resume"])


def test_a_finished_run_of_format_5_stays_finished():
    main(COMMAND)
    model = REINFORCE.load("run/model.zip")
    del model.target_score_step
    model.num_timesteps = 1000
    model.save("run/model.zip")
    main([*COMMAND, "--resume"])
    assert read_steps() == 1000


def test_a_presets_target_is_of_the_game_score_and_steps_removes_it(monkeypatch):
    monkeypatch.setattr("sb3_reinforce_envs.pong.PongVectorEnv.logged_info", {"game_score": 2})
    monkeypatch.setitem(PRESETS, "pong", replace(PRESETS["pong"], n_envs=2, steps=10**6, goal=-21))
    main(["train", "pong", "--out", "run"])
    steps = read_steps()
    assert 1500 < steps < 4000  # two games take about 1,600, and a rally about 40
    main(["train", "pong", "--out", "run", "--resume", "--steps", str(steps + 200)])
    assert read_steps() >= steps + 200


@pytest.mark.parametrize("text", ["nan", "inf", "high"])
def test_a_target_score_must_be_a_finite_number(text, capsys):
    with pytest.raises(SystemExit):
        main(["train", "CartPole-v1", "--target-score", text])
    assert "--target-score" in capsys.readouterr().err
