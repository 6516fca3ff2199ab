"""The presets for ALE's env ids."""

import inspect
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.wrappers import FrameStackObservation, GrayscaleObservation, ResizeObservation

from sb3_reinforce.presets import ATARI, PRESETS, Preset
from sb3_reinforce_envs.atari import FRAME_SIZE, FRAME_STACK_SIZE, AtariEnv

ALE_ENTRY_POINT = "ale_py.env:AtariEnv"
VECTOR_ENV_ARGUMENTS = {*inspect.signature(AtariEnv).parameters, "max_episode_steps"}


def get_atari_preset(spec: EnvSpec, env_kwargs: dict[str, Any]) -> Preset:
    """Return the preset for the ALE id of `spec` that supports the user's `env_kwargs`."""
    if env_kwargs.get("obs_type") == "ram":
        return Preset(spec.id, policy=None)
    if env_kwargs.keys() - VECTOR_ENV_ARGUMENTS:  # such as `mode` or `difficulty`
        return replace(
            ATARI, env_id=spec.id, eval_env_id=None, env_kwargs={"frameskip": 4}, wrapper=GrayscaleFrameStack
        )
    if spec.id == "ALE/Pong-v5" and env_kwargs.keys() <= {"repeat_action_probability", "max_episode_steps"}:
        note = f"{spec.id} is the game that the preset pong-sticky plays, so this runs that preset"
        return replace(PRESETS["pong-sticky"], note=note)
    names = sorted(spec.kwargs.keys() & VECTOR_ENV_ARGUMENTS)
    return replace(ATARI, env_kwargs={name: spec.kwargs[name] for name in names})


class GrayscaleFrameStack(gym.Wrapper):
    """Converts full-size screens to observations like those of `AtariEnv`."""

    def __init__(self, env: gym.Env) -> None:
        grayscale = GrayscaleObservation(env) if len(env.observation_space.shape or ()) == 3 else env
        super().__init__(
            FrameStackObservation(ResizeObservation(grayscale, (FRAME_SIZE, FRAME_SIZE)), FRAME_STACK_SIZE)
        )
