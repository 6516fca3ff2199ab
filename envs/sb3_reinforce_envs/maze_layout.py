"""Maze layouts: boolean arrays ``[x, y, action]`` that are True where that side of a cell is open."""

import operator
import os
from collections import deque
from typing import Any

import numpy as np

MOVES = ((0, -1), (0, 1), (1, 0), (-1, 0))
NORTH, SOUTH, EAST, WEST = range(4)
FILE_BITS = (1, 4, 2, 8)
MAX_SIDE_LENGTH = 1000
LOOP_FRACTION = 0.2


def validate_size(size: Any, subject: str = "size") -> tuple[int, int]:
    """
    Raise a ``ValueError`` unless `size` is the size of a supported maze.

    :param size: The width and the height
    :param subject: The name of `size` in the error message
    :return: The width and the height as ints
    """
    try:
        width, height = map(operator.index, size)
    except (TypeError, ValueError):
        raise ValueError(f"{subject} must be two integers, width and height, not {size!r}") from None
    if max(width, height) > MAX_SIDE_LENGTH:
        raise ValueError(
            f"{subject} is {width}×{height}, larger than the limit of {MAX_SIDE_LENGTH} per side"
        )
    if min(width, height) < 1 or width * height < 2:
        raise ValueError(f"{subject} is {width}×{height}, but a maze needs at least a start and a goal")
    return width, height


def generate_layout(width: int, height: int, loops: bool, rng: np.random.Generator) -> np.ndarray:
    """
    Generate a maze by randomised depth-first search, which leaves exactly one path between any two cells.

    :param width: The number of columns
    :param height: The number of rows
    :param loops: Then open an extra wall in `LOOP_FRACTION` of the cells
    :param rng: The random number generator
    :return: The layout
    """
    layout = np.zeros((width, height, 4), bool)
    samples = iter(rng.random(width * height).tolist())
    x, y = divmod(int(next(samples) * width * height), height)
    stack, visited = [(x, y)], {(x, y)}
    while stack:
        x, y = stack[-1]
        candidates = [
            (action, (x + dx, y + dy))
            for action, (dx, dy) in enumerate(MOVES)
            if 0 <= x + dx < width and 0 <= y + dy < height and (x + dx, y + dy) not in visited
        ]
        if not candidates:
            stack.pop()
            continue
        action, cell = candidates[int(next(samples) * len(candidates))]
        layout[x, y, action] = True
        visited.add(cell)
        stack.append(cell)
    layout = _symmetrize_layout(layout)
    return _add_loops(layout, rng) if loops else layout


def _add_loops(layout: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    inner_walls = (_symmetrize_layout(np.ones_like(layout)) & ~layout).reshape(-1, 4)
    cells = rng.permutation(np.flatnonzero(inner_walls.any(axis=1)))[
        : round(LOOP_FRACTION * len(inner_walls))
    ]
    opened = np.zeros_like(inner_walls)
    opened[cells, np.argmax(inner_walls[cells] * (1 + rng.random((len(cells), 4))), axis=1)] = True
    return _symmetrize_layout(layout | opened.reshape(layout.shape))


def _symmetrize_layout(sides: np.ndarray) -> np.ndarray:
    """Open a passage that either neighbour has open, and close the outer wall."""
    layout = np.zeros(sides.shape, bool)
    layout[:, :-1, SOUTH] = layout[:, 1:, NORTH] = sides[:, :-1, SOUTH] | sides[:, 1:, NORTH]
    layout[:-1, :, EAST] = layout[1:, :, WEST] = sides[:-1, :, EAST] | sides[1:, :, WEST]
    return layout


def load_layout(path: str | os.PathLike) -> np.ndarray:
    """
    Load a ``.npy`` file in gym-maze's format.

    :param path: The file's path
    :return: The layout
    """
    subject = f"The maze file {str(path)!r}"
    try:
        # A memory map reads only the header, so a huge file is rejected at once, and it never unpickles.
        cells = np.lib.format.open_memmap(os.fspath(path), mode="r")
    except FileNotFoundError:
        raise FileNotFoundError(f"{subject} does not exist") from None
    except ValueError as error:
        raise ValueError(
            f"{subject} is pickled, corrupt or not a .npy file ({error}); use numpy.save on an integer array"
        ) from None
    if cells.ndim != 2:
        raise ValueError(f"{subject} must hold a 2-D array, not one of shape {cells.shape}")
    validate_size(cells.shape, subject)
    if cells.dtype.kind not in "iuf":
        raise ValueError(f"{subject} must hold integers in 0-15, not values of type {cells.dtype}")
    if len(invalid_cells := np.argwhere(~np.isin(cells, range(16)))):
        x, y = invalid_cells[0]
        raise ValueError(f"{subject} must hold integers in 0-15, but cell [{x}, {y}] is {cells[x, y]}")
    return _symmetrize_layout(np.asarray(cells, np.int64)[:, :, None] & FILE_BITS > 0)


def build_transition_table(layout: np.ndarray, portals: np.ndarray) -> np.ndarray:
    """
    Build the transition table of a maze, in which cell (x, y) is state ``y * width + x``.

    :param layout: The layout
    :param portals: The states of the portals, as ``[pair, 2]``
    :return: The successor of each ``[state, action]``
    """
    width, height, _ = layout.shape
    states = np.arange(width * height)
    destinations = states.copy()
    destinations[portals] = portals[:, ::-1]
    is_open = layout.transpose(1, 0, 2).reshape(-1, 4)
    neighbours = states[:, None] + is_open * (np.array(MOVES) @ (1, width))
    return np.where(is_open, destinations[neighbours], states[:, None])


def compute_shortest_path_length(next_state: np.ndarray) -> int | None:
    """
    Compute the distance from the first state to the last, by breadth-first search.

    :param next_state: The successor of each ``[state, action]``
    :return: The number of steps, or None if the last state is unreachable
    """
    successors = next_state.tolist()
    distance = {0: 0}
    frontier = deque([0])
    while frontier:
        state = frontier.popleft()
        for successor in successors[state]:
            if successor not in distance:
                distance[successor] = distance[state] + 1
                frontier.append(successor)
    return distance.get(len(successors) - 1)
