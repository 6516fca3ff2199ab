"""Any Atari game, with the standard preprocessing (Mnih et al., 2015) done by the emulator."""

from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_reinforce_envs.emulator import DEFAULT_MAX_FRAMES, EmulatedEnv, EmulatedVectorEnv

FRAME_STACK_SIZE, FRAME_SIZE = 4, 84
UNLIMITED_FRAMES = 2**30  # ALE's vector interface has no value for "no limit", and counts in 32 bits
OBSERVATION_SETTINGS = {"img_height": FRAME_SIZE, "img_width": FRAME_SIZE, "maxpool": True}
RENDER_SETTINGS = {"img_height": 210, "img_width": 160, "maxpool": False, "grayscale": False}


class AtariEnv(EmulatedEnv, gym.utils.EzPickle):
    """
    An Atari game. One step is 4 frames, of which the agent observes the pixelwise maximum of the last two.

    - Actions: the game's minimal action set, or all 18 with `full_action_space`. If it has FIRE, that
      replaces the first two actions of every life, since games such as Breakout wait for it.
    - Observations: the last 4 steps in greyscale, as uint8 (4, 84, 84). A new game's stack is padded with its
      first frame.
    - Rewards: the game's points.
    - Start: a new game, after up to 30 frames without input.
    - End: the game is over, or `max_num_frames_per_episode` have passed. That step's info has the
      ``game_score``.

    :param game: ALE's ROM id of a single-player game, such as ``"ms_pacman"``
    :param lives: End an episode at every life lost, and clip the rewards to their sign. The game continues
        across resets, unless the reset has a seed or comes in the middle of a life
    :param repeat_action_probability: The probability, for each frame, that the previous action is repeated
    :param full_action_space: Use all 18 actions
    :param max_num_frames_per_episode: The time limit of a game. As in ALE, None, 0 and below mean no limit
    :param render_mode: None or ``"rgb_array"``
    """

    def __init__(
        self,
        game: str = "breakout",
        lives: bool = False,
        repeat_action_probability: float = 0.25,
        full_action_space: bool = False,
        max_num_frames_per_episode: int | None = DEFAULT_MAX_FRAMES,
        render_mode: str | None = None,
    ) -> None:
        gym.utils.EzPickle.__init__(
            self,
            game,
            lives,
            repeat_action_probability,
            full_action_space,
            max_num_frames_per_episode,
            render_mode,
        )
        max_frames = max_num_frames_per_episode or 0
        rules = {
            "use_fire_reset": True,
            "max_episode_steps": int(max_frames) if 0 < max_frames < UNLIMITED_FRAMES else UNLIMITED_FRAMES,
            "full_action_space": bool(full_action_space),
        }
        super().__init__(game, lives, repeat_action_probability, render_mode, **rules | OBSERVATION_SETTINGS)
        self.frames = np.zeros((FRAME_STACK_SIZE, FRAME_SIZE, FRAME_SIZE), np.uint8)
        self.observation_space = gym.spaces.Box(0, 255, self.frames.shape, np.uint8)
        # An emulator returns screens in one format only, so a second one replays the game for rendering.
        self._render_env = (
            EmulatedEnv(game, lives, repeat_action_probability, None, **rules | RENDER_SETTINGS)
            if render_mode
            else None
        )

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        """
        Start a new game, or with `lives` the next life of the current game.

        :param seed: Seeds the emulator, and always starts a new game
        :param options: Ignored
        :return: The observation, and an info with the ``episode_frame_number``
        """
        if self._render_env:
            self._render_env.np_random = deepcopy(self.np_random)
            self._render_env.reset(seed=seed)
        return super().reset(seed=seed)

    def start_step(self, action: Any) -> None:
        """
        Send an action to the emulator, without waiting for the result.

        :param action: An element of ``action_space``
        """
        super().start_step(action)
        if self._render_env:
            self._render_env.start_step(action)

    def finish_step(self) -> tuple[np.ndarray, float, bool, bool, dict]:
        """
        Wait for the step that `start_step` began.

        :return: The observation, reward, terminated flag, truncated flag and info
        """
        if self._render_env:
            self._render_env.finish_step()
        frames, points, terminated, truncated, info = super().finish_step()
        reward = float(np.sign(points)) if self.continues_across_resets else points
        return frames, reward, terminated, truncated, info

    def _push_screen(self, screen: np.ndarray) -> None:
        self.frames = np.concatenate((self.frames[1:], screen[None]))

    def render(self) -> Any:
        """
        Render the current screen.

        :return: An RGB image, or None without a ``render_mode``
        """
        return self._render_env.frames[0] if self._render_env else None


class AtariVectorEnv(EmulatedVectorEnv):
    """The vector form of `AtariEnv`, with the parameters of `EmulatedVectorEnv`."""

    env_class = AtariEnv
