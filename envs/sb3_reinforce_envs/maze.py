"""A maze with the rules of Matthew Chan's gym-maze (github.com/MattChanTK/gym-maze)."""

import itertools
import os
from functools import cached_property

import numpy as np
from gymnasium import spaces

from sb3_reinforce_envs import colours, maze_layout
from sb3_reinforce_envs.maze_layout import EAST, SOUTH
from sb3_reinforce_envs.tabular import TabularEnv, TabularVectorEnv

MAX_STEP_LIMIT = 1_000_000
MAX_PORTAL_ATTEMPTS = 100


def get_default_step_limit(cell_count: int) -> int:
    """
    Return the default time limit of a maze.

    :param cell_count: The maze's width times its height
    :return: The maximum number of steps in an episode
    """
    return 2_000 if cell_count <= 25 else 10_000 if cell_count <= 100 else MAX_STEP_LIMIT


class MazeEnv(TabularEnv):
    """
    Walk from the top left corner of a maze to the bottom right one.

    - Actions: 0 to 3 are north (y − 1), south, east and west. A blocked move stays.
    - Observations: the cell index, ``y * width + x``, or its coordinates.
    - Rewards: 1 for reaching the goal, and −0.1 / (width × height) for any other step.
    - Start: (0, 0).
    - End: the goal, (width − 1, height − 1), or `step_limit`.

    The layout depends only on the arguments, not on the seed of `reset`.

    :param size: Width and height, up to 1000 each; by default 10×10, or the file's
    :param maze_seed: The seed of the layout and the portals
    :param maze_file: A ``.npy`` file in gym-maze's format, instead of a random layout
    :param loops: Open an extra wall in 20% of a random layout's cells
    :param portals: The number of portal pairs. Entering a portal moves the agent to the other one of its pair
    :param observation: ``"cell"`` or ``"xy"``
    :param step_limit: By default 2,000 up to 25 cells, 10,000 up to 100 cells and 1,000,000 beyond
    :param render_mode: None, ``"rgb_array"`` or ``"ansi"``
    """

    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 10}  # noqa: RUF012

    def __init__(
        self,
        size: tuple[int, int] | None = None,
        maze_seed: int = 0,
        maze_file: str | os.PathLike | None = None,
        loops: bool = False,
        portals: int = 0,
        observation: str = "cell",
        step_limit: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if observation not in ("cell", "xy"):
            raise ValueError(f"observation must be 'cell' or 'xy', not {observation!r}")
        if not isinstance(maze_seed, int | np.integer) or maze_seed < 0:
            raise ValueError(f"maze_seed must be a non-negative integer, not {maze_seed!r}")
        if step_limit is not None and not step_limit >= 1:
            raise ValueError(f"step_limit must be at least 1, not {step_limit!r}")
        rng = np.random.default_rng(maze_seed)
        if maze_file is None:
            width, height = maze_layout.validate_size((10, 10) if size is None else size)
            self.layout = maze_layout.generate_layout(width, height, loops, rng)
        else:
            self.layout = maze_layout.load_layout(maze_file)
            width, height, _ = self.layout.shape
            if loops or (size is not None and maze_layout.validate_size(size) != (width, height)):
                raise ValueError(f"maze_file defines a {width}×{height} layout: omit size and loops")
        self.size = width, height
        cells = np.arange(width * height)
        self.step_limit = int(step_limit or get_default_step_limit(len(cells)))
        observes_xy = observation == "xy"
        super().__init__(
            next_state=self._place_portals(portals, rng),
            step_reward=-0.1 / len(cells),
            goal_reward=1.0,
            observations=np.stack([cells % width, cells // width], axis=1) if observes_xy else cells,
            observation_space=(
                spaces.Box(0, np.array([width - 1, height - 1]), dtype=np.int64)
                if observes_xy
                else spaces.Discrete(len(cells))
            ),
            render_mode=render_mode,
        )

    def _place_portals(self, pair_count: int, rng: np.random.Generator) -> np.ndarray:
        """Place the portals so that the goal can be reached, and return the transition table."""
        free_cell_count = self.size[0] * self.size[1] - 2
        if not isinstance(pair_count, int | np.integer) or not 0 <= 2 * pair_count <= free_cell_count:
            raise ValueError(
                f"portals must be an integer from 0 to {free_cell_count // 2}, not {pair_count!r}"
            )
        # Adjacent portals can block a passage, so the placement may have to be sampled again.
        for _ in range(MAX_PORTAL_ATTEMPTS if pair_count else 1):
            self.portals = 1 + rng.choice(free_cell_count, 2 * pair_count, replace=False).reshape(-1, 2)
            next_state = maze_layout.build_transition_table(self.layout, self.portals)
            if path_length := maze_layout.compute_shortest_path_length(next_state):
                self.shortest_path_length = path_length
                return next_state
        raise ValueError("The maze has no path from the start to the goal: open a wall, or use fewer portals")

    def render_state(self, state: int) -> np.ndarray | str:
        """
        Render the agent in any state.

        :param state: The cell index
        :return: Text if ``render_mode`` is ``"ansi"``, and else an RGB image
        """
        if self.render_mode == "ansi":
            return self._render_text(state)
        tiles = self.tiles.copy()
        tiles[self._get_tile_index(state)] = colours.AGENT
        cell_size = max(1, 400 // max(self.size))
        for axis in (0, 1):
            tiles = tiles.repeat(np.resize([max(1, cell_size // 8), cell_size], tiles.shape[axis]), axis)
        return tiles

    def _get_tile_index(self, state: int) -> tuple[int, int]:
        y, x = divmod(state, self.size[0])
        return 2 * y + 1, 2 * x + 1

    @cached_property
    def _wall_mask(self) -> np.ndarray:
        """The grid is indexed ``[y, x]``, with cells at odd indices and walls between them."""
        width, height = self.size
        walls = np.ones((2 * height + 1, 2 * width + 1), bool)
        walls[1::2, 1::2] = False
        walls[1::2, 2::2] = ~self.layout[:, :, EAST].T
        walls[2::2, 1::2] = ~self.layout[:, :, SOUTH].T
        return walls

    @cached_property
    def tiles(self) -> np.ndarray:
        """This RGB image of the maze without the agent has one pixel for each cell and each wall."""
        tiles = np.where(self._wall_mask[:, :, None], colours.WALL, colours.FLOOR).astype(np.uint8)
        for pair, colour in zip(self.portals, itertools.cycle(colours.PORTALS)):
            for state in pair:
                tiles[self._get_tile_index(state)] = colour
        tiles[self._get_tile_index(0)], tiles[self._get_tile_index(self.goal)] = colours.SPECIAL, colours.GOAL
        return tiles

    def _render_text(self, state: int) -> str:
        characters = np.where(self._wall_mask, "#", " ")
        for pair, letter in zip(self.portals, itertools.cycle("abcdefghijklmnopqrstuvwxyz")):
            for portal in pair:
                characters[self._get_tile_index(portal)] = letter
        characters[self._get_tile_index(self.goal)] = "G"
        characters[self._get_tile_index(state)] = "@"
        return "".join("".join(row) + "\n" for row in characters)


class MazeVectorEnv(TabularVectorEnv):
    """The vector form of `MazeEnv`, with the parameters of `TabularVectorEnv`."""

    env_class = MazeEnv
