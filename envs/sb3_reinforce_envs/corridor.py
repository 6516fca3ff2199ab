"""Example 13.1 of Sutton and Barto's "Reinforcement Learning: An Introduction", 2nd edition."""

from functools import cache

import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw, ImageFont

from sb3_reinforce_envs import colours
from sb3_reinforce_envs.tabular import TabularEnv, TabularVectorEnv

CELL_SIZE, AGENT_MARGIN = 96, 28  # in pixels
CELLS = (
    ("start", colours.FLOOR),
    ("left and right\nare swapped", colours.SPECIAL),
    ("", colours.FLOOR),
    ("goal", colours.GOAL),
)


class ShortCorridorEnv(TabularEnv):
    """
    A corridor of three states and a goal. In the middle state, left and right are swapped.

    All states have the same observation, so the best memoryless policy is stochastic: it goes right with
    probability 2 − √2.

    - Actions: 0 is left and 1 is right. Left in the first state stays there.
    - Observations: always 0.
    - Rewards: −1 for every step, the last one too.
    - Start: the first state.
    - End: the goal, or 1,000 steps.

    :param observe_state: Observe the state index instead: 0 to 2, and 3 in the goal
    :param render_mode: None or ``"rgb_array"``
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(self, observe_state: bool = False, render_mode: str | None = None) -> None:
        super().__init__(
            next_state=np.array([[0, 1], [2, 0], [1, 3], [3, 3]]),
            step_reward=-1.0,
            goal_reward=-1.0,
            observations=np.arange(4) if observe_state else np.zeros(4, np.int64),
            observation_space=spaces.Discrete(4 if observe_state else 1),
            render_mode=render_mode,
        )

    def render_state(self, state: int) -> np.ndarray:
        """
        Render the agent in any state.

        :param state: The state index
        :return: An RGB image
        """
        image, left = _render_background().copy(), state * CELL_SIZE
        image[
            AGENT_MARGIN : CELL_SIZE - AGENT_MARGIN, left + AGENT_MARGIN : left + CELL_SIZE - AGENT_MARGIN
        ] = colours.AGENT
        return image


@cache
def _render_background() -> np.ndarray:
    image = Image.new("RGB", (4 * CELL_SIZE, CELL_SIZE + 40), colours.FLOOR)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    for state, (label, colour) in enumerate(CELLS):
        left = state * CELL_SIZE
        draw.rectangle((left, 0, left + CELL_SIZE - 1, CELL_SIZE - 1), colour, colours.WALL, width=2)
        draw.text(
            (left + CELL_SIZE / 2, CELL_SIZE + 4), label, colours.WALL, font, anchor="ma", align="center"
        )
    return np.array(image)


class ShortCorridorVectorEnv(TabularVectorEnv):
    """The vector form of `ShortCorridorEnv`, with the parameters of `TabularVectorEnv`."""

    env_class = ShortCorridorEnv
