"""The real RL Zoo, through the command line."""

import re
import sys

import numpy as np
import optuna
import pytest

from processes import COMMAND, run_process
from sb3_reinforce import REINFORCE
from sb3_reinforce.cli import make_parser
from sb3_reinforce.integrations.zoo_config import (
    SEARCH_SPACE,
    convert_hyperparams,
    hyperparams,
    sample_hyperparams,
)
from sb3_reinforce.presets import PRESETS


def test_train_and_enjoy_with_a_preset(tmp_path):
    arguments = ["--algo", "reinforce", "--env", "Pendulum-v1"]
    run_process(
        [*COMMAND, "zoo", "train", *arguments, "-n", 3000, "--eval-freq", 1000, "--eval-episodes", 1, "-P"],
        tmp_path,
    )
    model, preset = (
        REINFORCE.load(tmp_path / "logs/reinforce/Pendulum-v1_1/Pendulum-v1.zip"),
        PRESETS["Pendulum-v1"],
    )
    assert (model.policy_kwargs, model.n_envs, model.gamma) == (
        preset.policy_kwargs,
        preset.n_envs,
        preset.settings["gamma"],
    )
    assert model.lr_schedule(0.3) == pytest.approx(preset.settings["learning_rate"](0.3))
    output = run_process([*COMMAND, "zoo", "enjoy", *arguments, "--no-render", "-n", 400], tmp_path)
    assert "2 Episodes" in output


def test_optimize_evaluates_sampled_actions_and_its_trial_can_be_trained(tmp_path):
    train = [*COMMAND, "zoo", "train", "--env", "ShortCorridor-v0", "-n", 5000, "--seed", 1]
    study, fixed = ["--storage", "study.log", "--study-name", "study"], ["--hyperparams", "gamma:0.95"]
    run_process(
        [*train, *study, "--optimize", "--n-trials", 2, "--no-optim-plots", "--eval-episodes", 20, *fixed],
        tmp_path,
    )
    storage = optuna.storages.JournalStorage(
        optuna.storages.journal.JournalFileBackend(str(tmp_path / "study.log"))
    )
    trials = optuna.load_study(study_name="study", storage=storage).trials
    assert [trial.state.name for trial in trials] == ["COMPLETE"] * 2
    assert max(trial.value for trial in trials) > -50  # greedy play would score -1,000

    run_process([*train, *study, "--trial-id", 1], tmp_path)
    (path,) = tmp_path.glob("logs/reinforce/*/ShortCorridor-v0.zip")
    assert set(trials[0].params.values()) == {0}
    assert not any("gamma" in name for trial in trials for name in trial.params)
    model, sampled = REINFORCE.load(path), convert_hyperparams(trials[1].params)
    assert sampled and {name: getattr(model, name) for name in sampled} == sampled
    output = run_process([*COMMAND, "zoo", "enjoy", "--env", "ShortCorridor-v0", "--no-render"], tmp_path)
    assert np.mean([float(total) for total in re.findall(r"Episode Reward: (\S+)", output)]) > -50


def test_the_search_starts_at_the_defaults_and_leaves_the_users_settings_alone():
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    first, *others = (sample_hyperparams({"ent_coef", "n_episodes"}, study.ask()) for _ in range(30))
    assert first == {}
    assert {name for settings in others for name in settings} == SEARCH_SPACE.keys() - {"ent_coef", "n_steps"}
    assert any(settings and "learning_rate" not in settings for settings in others)


def test_every_presets_env_has_a_configuration():
    assert hyperparams.keys() == {preset.env_id for preset in PRESETS.values()} | {"default", "atari"}
    assert hyperparams["ShortCorridor-v0"]["n_timesteps"] == PRESETS["corridor"].steps


SPACES_PACKAGE = """
from gymnasium import register, spaces
from toys import NoiseEnv, RandomMaskEnv

box = spaces.Box(-1, 1, (3, 2))
register("Items-v0", RandomMaskEnv, kwargs={"observation_space": spaces.Dict(items=box)})
register("Dict-v0", NoiseEnv, kwargs={"observation_space": spaces.Dict(position=box)})
register("Image-v0", NoiseEnv, kwargs={"observation_space": spaces.Box(0, 255, (36, 36, 1), "uint8")})
register("Sequence-v0", NoiseEnv, kwargs={"observation_space": spaces.Sequence(box)})
"""
# One process for all commands, since RL Zoo is slow to import.
SPACES_PROGRAM = """
from sb3_reinforce.cli import main

for name in ("Items", "Dict", "Image"):
    arguments = ["--env", f"{name}-v0", "--gym-packages", "my_envs", "-n", "60", "--seed", "0"]
    main(["zoo", "train", *arguments, "--eval-freq", "30", "--hyperparams", "n_steps:30"])
    main(["zoo", "enjoy", *arguments, "--no-render"])
main(["zoo", "train", "--env", "Sequence-v0"])
"""


def test_the_default_policy_fits_the_spaces_and_enjoy_uses_masks(tmp_path):
    (tmp_path / "my_envs.py").write_text(SPACES_PACKAGE)
    output = run_process([sys.executable, "-c", SPACES_PROGRAM], tmp_path, succeeds=False)
    assert re.search(r"sb3-reinforce: .*observation space Sequence", output), output
    assert output.count("Mean reward") == 3  # RandomMaskEnv fails on an invalid action
    expected = {"Items-v0": "PointerPolicy", "Dict-v0": "MultiInputPolicy", "Image-v0": "CnnPolicy"}
    assert {path.name for path in tmp_path.glob("logs/reinforce/*")} == {f"{name}_1" for name in expected}
    for env_id, policy in expected.items():
        directory = tmp_path / f"logs/reinforce/{env_id}_1"
        assert REINFORCE.load(directory / f"{env_id}.zip").policy_class is REINFORCE.policy_aliases[policy]
        assert policy in (directory / env_id / "config.yml").read_text()


def test_help_after_the_script_is_passed_to_rl_zoo():
    arguments = ["--help", "--env", "CartPole-v1", "--verbose", "0"]
    assert make_parser().parse_args(["zoo", "train", *arguments]).arguments == arguments
