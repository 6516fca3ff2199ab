"""Rendering of an episode, to a GIF or to a window."""

import sys
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_reinforce.files import open_atomically
from sb3_reinforce.presets import Preset
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.runs.evaluation import play_episodes

MAX_GIF_FRAMES = 600
MAX_GIF_SIZE = 420, 420


class _FrameRecorder(gym.Wrapper):
    """Keeps the frames of an episode, and truncates it at `MAX_GIF_FRAMES`."""

    frames: tuple[Image.Image, ...] = ()

    def step(self, action: Any) -> tuple:
        self.frames = self.frames or (self._render_frame(),)
        result = self.env.step(action)
        self.frames += (self._render_frame(),)
        return *result[:3], result[3] or len(self.frames) >= MAX_GIF_FRAMES, result[4]

    def _render_frame(self) -> Image.Image:
        image = Image.fromarray(np.asarray(self.render(), np.uint8))
        image.thumbnail(MAX_GIF_SIZE, Image.Resampling.BOX)
        return image.quantize(64, Image.Quantize.FASTOCTREE)


def record_gif(model: REINFORCE, preset: Preset, seed: int, path: Path) -> bool:
    """Write the start of an episode to `path` as a GIF. Return False if the env fails to render."""
    try:
        env = _play_rendered(model, preset, seed, _FrameRecorder)
    # Renderers raise many kinds of errors without a display or a library, and the GIF is optional.
    except Exception as error:
        print(f"No GIF, since the env doesn't render here: {error}", file=sys.stderr)
        return False
    # Viewers slow down frames that are shorter than 20 ms.
    (first, *others), milliseconds = env.frames, max(20, 1000 / env.metadata.get("render_fps", 30))
    with open_atomically(path) as file:
        first.save(file, "GIF", save_all=True, append_images=others, duration=milliseconds, loop=0)
    return True


def render_in_window(model: REINFORCE, preset: Preset, seed: int) -> None:
    """Play one episode in a window."""
    _play_rendered(model, preset, seed, gym.wrappers.HumanRendering)


def _play_rendered(model: REINFORCE, preset: Preset, seed: int, wrapper_class: type[gym.Wrapper]) -> Any:
    """Play one episode under `wrapper_class`, and return that wrapper."""
    env_kwargs: dict[str, Any] = preset.env_kwargs | {"render_mode": "rgb_array"}
    env = gym.make(preset.eval_env_id or preset.env_id, **env_kwargs)
    with wrapper_class(preset.wrapper(env) if preset.wrapper else env) as wrapper:
        next(play_episodes(model, DummyVecEnv([lambda: wrapper]), 1, preset.greedy, seed))
    return wrapper
