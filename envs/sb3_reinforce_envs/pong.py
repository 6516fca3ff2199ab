"""Atari Pong on the Arcade Learning Environment (ALE), observed as two binary frames."""

from typing import Any

import gymnasium as gym
import numpy as np

from sb3_reinforce_envs.emulator import DEFAULT_MAX_FRAMES, EmulatedEnv, EmulatedVectorEnv

FIELD_SLICE = np.s_[34:194:2, ::2]
BACKGROUND_PIXEL = 2, 0

# The emulator returns greyscale screens, which is faster. Each of Pong's colours has a distinct grey level.
PALETTE = np.arange(256, dtype=np.uint8)[:, None].repeat(3, axis=1)
PALETTE[[87, 147, 148]] = (144, 72, 17), (92, 186, 92), (213, 130, 74)


class PongEnv(EmulatedEnv, gym.utils.EzPickle):
    """
    Play the right paddle against the console. One step is 4 frames.

    - Actions: ALE's six. 0 stays, 2 moves up and 3 moves down; 1, 4 and 5 do the same with the button
      pressed, which speeds up a returned ball.
    - Observations: the previous and the current frame of the field, at every second pixel, as uint8
      (2, 80, 80): 0 for the background and 255 for anything else.
    - Rewards: 1 for a point won and −1 for a point lost.
    - Start: a new game, after up to 30 frames without input.
    - End: a side has 21 points, or 108,000 frames have passed. That step's info has the ``game_score``.

    :param rallies: End an episode at every point. The game continues across resets, unless the reset has a
        seed or comes in mid-rally
    :param repeat_action_probability: The probability, for each frame, that the previous action is repeated
    :param render_mode: None or ``"rgb_array"``
    """

    def __init__(
        self,
        rallies: bool = False,
        repeat_action_probability: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        gym.utils.EzPickle.__init__(self, rallies, repeat_action_probability, render_mode)
        super().__init__(
            "pong",
            rallies,
            repeat_action_probability,
            render_mode,
            img_height=210,
            img_width=160,
            maxpool=False,
            use_fire_reset=False,
            max_episode_steps=DEFAULT_MAX_FRAMES,
            full_action_space=False,
        )
        self.observation_space = gym.spaces.Box(0, 255, (2, 80, 80), np.uint8)
        self.frames = np.zeros((2, 80, 80), np.uint8)

    def _push_screen(self, screen: np.ndarray) -> None:
        self._screen = screen
        self.frames[0] = self.frames[1]
        is_foreground = self._screen[FIELD_SLICE].copy() != self._screen[BACKGROUND_PIXEL]
        np.multiply(is_foreground.view(np.uint8), 255, out=self.frames[1])

    def _is_episode_boundary(self, reward: float, has_lost_life: bool) -> bool:
        return reward != 0

    def render(self) -> Any:
        """
        Render the current screen.

        :return: An RGB image, or None unless ``render_mode`` is ``"rgb_array"``
        """
        return PALETTE[self._screen] if self.render_mode == "rgb_array" else None


class PongVectorEnv(EmulatedVectorEnv):
    """The vector form of `PongEnv`, with the parameters of `EmulatedVectorEnv`."""

    env_class = PongEnv
