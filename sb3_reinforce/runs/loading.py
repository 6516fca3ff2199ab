"""Loading of a trained run."""

import os
from pathlib import Path

import torch as th
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.presets import Preset
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.runs.run_config import RunConfig
from sb3_reinforce.runs.run_directory import MODEL_FILE, get_run_directory
from sb3_reinforce.runs.tasks import make_eval_env


def load_run(folder: str | os.PathLike, device: th.device | str = "cpu") -> tuple[REINFORCE, VecEnv]:
    """
    Load a run of ``sb3-reinforce train``.

    :param folder: The run's directory, or the ``model.zip`` in it
    :param device: The device to load the model on
    :return: The model, and the evaluation env with the run's arguments and wrapper. For Pong, an episode of
        that env is a whole game
    """
    model, preset = load_model_and_preset(get_run_directory(folder), device)
    return model, make_eval_env(preset)


def load_model_and_preset(directory: Path, device: th.device | str) -> tuple[REINFORCE, Preset]:
    """Return the model of the run in `directory`, and a preset that describes its env."""
    preset = RunConfig.read(directory).get_preset(directory)
    if not (directory / MODEL_FILE).exists():
        raise FileNotFoundError(f"The run in {directory} has saved no {MODEL_FILE} yet")
    return REINFORCE.load(directory / MODEL_FILE, device=device), preset
