"""The plot of a policy on a maze."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from sb3_reinforce.book.transition_table import Policy, TransitionTable
from sb3_reinforce.runs.plots import COLORS, save_figure
from sb3_reinforce_envs import colours
from sb3_reinforce_envs.maze import MazeEnv
from sb3_reinforce_envs.maze_layout import MOVES

WALL_HALF_WIDTH = 0.06  # in cells
LEGEND_INCHES = 2.4


def plot_policy(env: Any, policy: Policy, path: str | os.PathLike | None = None) -> Figure:
    """
    Plot the greedy path, and in each cell an arrow for each action, with its probability as the length.

    :param env: A maze: an env, its id or a VecEnv
    :param policy: A model, or action probabilities, as for `exact_values`
    :param path: The file to save the figure to, if any
    :return: The Matplotlib figure
    """
    table = TransitionTable(env)
    if not isinstance(maze := table.env, MazeEnv):
        raise TypeError("plot_policy supports only mazes as env")
    probs, (width, height) = table.get_action_probs(policy), maze.size
    cell_inches = min(0.6, 16 / max(maze.size))
    figure = Figure(
        figsize=(max(2, width * cell_inches) + LEGEND_INCHES, max(2, height * cell_inches)),
        layout="constrained",
    )
    axes = figure.subplots()
    x_edges, y_edges = (
        (np.arange(side + 1)[:, None] - 0.5 + (-WALL_HALF_WIDTH, WALL_HALF_WIDTH)).ravel()
        for side in maze.size
    )
    axes.pcolormesh(x_edges, y_edges, maze.tiles)

    y, x = np.divmod(np.arange(maze.goal + 1), width)
    path_states = find_greedy_path(maze, probs)
    axes.scatter(
        x[path_states], y[path_states], s=(50 * cell_inches) ** 2, color=COLORS[4], alpha=0.3, linewidths=0
    )
    cells, actions = np.nonzero(probs[: maze.goal] > 0.05)
    lengths = 0.42 * probs[cells, actions, None] * np.array(MOVES)[actions]
    cell_units: dict[str, Any] = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "xy"}
    axes.quiver(x[cells], y[cells], *lengths.T, color=COLORS[0], width=0.05, headwidth=4, **cell_units)
    axes.set(aspect="equal", ylim=(y_edges[-1], y_edges[0]))
    axes.set_axis_off()
    figure.legend(
        handles=_make_legend_handles(maze), loc="outside right center", frameon=False, labelspacing=1
    )
    if path is not None:
        save_figure(figure, Path(path))
    return figure


def _make_legend_handles(maze: MazeEnv) -> list[Line2D]:
    def make_handle(label: str, marker: str, color: Any, alpha: float = 1) -> Line2D:
        return Line2D([], [], ls="", marker=marker, ms=14, mew=0, color=color, alpha=alpha, label=label)

    cells = {"the start": colours.SPECIAL, "the goal": colours.GOAL}
    if len(maze.portals):
        cells["a portal to the cell\nof the same colour"] = colours.PORTALS[0]
    return [
        *(make_handle(label, "s", np.divide(color, 255)) for label, color in cells.items()),
        make_handle("an action; longer\nis more likely", r"$\rightarrow$", COLORS[0]),
        make_handle("the route of the\nmost likely actions", "o", COLORS[4], alpha=0.3),
    ]


def find_greedy_path(maze: MazeEnv, probs: np.ndarray) -> list[int]:
    """Return the states that the most likely actions visit, until the goal or a repeated state."""
    successors = maze.next_state[np.arange(len(probs)), probs.argmax(axis=1)].tolist()
    visited, state = {0: None}, 0
    while state != maze.goal and (state := successors[state]) not in visited:
        visited[state] = None
    return list(visited)
