import pickle

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sb3_reinforce import from_preset, make_batched_env
from sb3_reinforce.book import plot_policy
from sb3_reinforce.book.policy_plot import find_greedy_path
from sb3_reinforce.book.transition_table import TransitionTable
from sb3_reinforce_envs.maze import MazeEnv

NORTH, SOUTH, EAST, WEST = range(4)
# Indexed [x, y], 3 wide and 2 high. Each passage has only one of its two bits.
CELLS = np.array([[4, 2], [2, 1], [4, 0]])
EXPECTED_TEXT = """\
#######
#@#   #
# # # #
#   #G#
#######
"""
SIZES = st.tuples(st.integers(1, 9), st.integers(2, 9))


@pytest.fixture
def load_maze(tmp_path):
    def load_maze(cells, **kwargs):
        np.save(tmp_path / "maze.npy", cells)
        return MazeEnv(maze_file=tmp_path / "maze.npy", **kwargs)

    return load_maze


def test_transitions_and_rewards_follow_gym_maze(load_maze):
    env = load_maze(CELLS, observation="xy", render_mode="ansi")
    assert env.reset()[0].tolist() == [0, 0]
    assert env.render() == EXPECTED_TEXT
    assert env.shortest_path_length == 5
    route = [
        (NORTH, 0, 0),
        (EAST, 0, 0),
        (SOUTH, 0, 1),
        (EAST, 1, 1),
        (WEST, 0, 1),
        (EAST, 1, 1),
        (NORTH, 1, 0),
        (EAST, 2, 0),
    ]
    for action, *cell in route:
        observation, *outcome, _ = env.step(action)
        assert (observation.tolist(), outcome) == (cell, [-0.1 / 6, False, False])
    assert env.step(SOUTH)[1:3] == (1, True)


@pytest.mark.parametrize(
    "convert",
    [
        *(lambda a, t=t: a.astype(t) for t in ("u1", "i1", ">i4", "u8", "f2", "f8")),
        np.asfortranarray,
        lambda a: a | [[9, 8], [0, 4], [0, 6]],
    ],
)
def test_file_loads_with_any_dtype_and_memory_order(load_maze, convert):
    assert load_maze(convert(CELLS), render_mode="ansi").render() == EXPECTED_TEXT


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (np.zeros(4, int), "2-D"),
        (np.zeros((2, 2, 2), int), "2-D"),
        (CELLS + 0.5, r"integers in 0-15, but cell \[0, 0\] is 4.5"),
        (CELLS - 1, r"cell \[2, 1\] is -1"),
        (CELLS * 4, r"cell \[0, 0\] is 16"),
        (CELLS * np.nan, "is nan"),
        (CELLS.astype(str), "integers"),
        (CELLS.astype(object), "pickled"),
        (np.zeros((1001, 2), "u1"), "larger than the limit"),
        (np.zeros((1, 1), int), "a start and a goal"),
        (np.zeros((3, 3), int), "no path"),
    ],
)
def test_invalid_array_is_rejected(load_maze, cells, message):
    with pytest.raises(ValueError, match=message):
        load_maze(cells)


@pytest.mark.parametrize("content", [b"", b"4,2\n2,1\n", pickle.dumps(CELLS), b"\x93NUMPY\x01\x00"])
def test_missing_or_non_npy_file_is_rejected(tmp_path, content):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        MazeEnv(maze_file=tmp_path / "maze.npy")
    (tmp_path / "maze.npy").write_bytes(content)
    with pytest.raises(ValueError, match=r"not a \.npy file"):
        MazeEnv(maze_file=tmp_path / "maze.npy")


@pytest.mark.parametrize(
    "kwargs",
    [
        {"size": 5},
        {"size": (2.5, 3)},
        {"size": (0, 3)},
        {"portals": 50},
        {"portals": -1},
        {"observation": "pixels"},
        {"maze_seed": None},
        {"step_limit": -1},
    ],
    ids=str,
)
def test_error_names_the_invalid_argument(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        MazeEnv(**kwargs)


@given(SIZES, st.integers(0, 2**32))
def test_random_maze_is_a_spanning_tree_and_loops_only_add_edges(size, seed):
    maze, cells = MazeEnv(size, seed), size[0] * size[1]
    assert maze.layout.sum() == 2 * (cells - 1)
    reached = {0}
    for _ in range(cells):
        reached |= set(maze.next_state[list(reached)].flat)
    assert len(reached) == cells
    with_loops = MazeEnv(size, seed, loops=True).layout
    assert (with_loops >= maze.layout).all()
    extra = (with_loops.sum() - maze.layout.sum()) / 2
    assert 0 < extra <= round(0.2 * cells) if min(size) > 1 else extra == 0


@given(st.integers(0, 2**32), st.integers(1, 4))
def test_portal_moves_the_agent_to_its_paired_cell(seed, pairs):
    plain, maze = MazeEnv((6, 5), seed), MazeEnv((6, 5), seed, portals=pairs)
    destinations = dict(maze.portals.tolist() + maze.portals[:, ::-1].tolist())
    assert len(destinations) == 2 * pairs
    assert not destinations.keys() & {0, maze.goal}
    for (state, action), target in np.ndenumerate(plain.next_state):
        assert maze.next_state[state, action] == (
            state if target == state else destinations.get(target, target)
        )


def test_layout_depends_only_on_maze_seed():
    def get_transition_table(maze_seed, seed):
        env = make_batched_env("Maze-v0", 2, seed, maze_seed=maze_seed, portals=2)
        env.reset()
        return TransitionTable(env).env.next_state

    assert np.array_equal(get_transition_table(7, 0), get_transition_table(7, 1))
    assert not np.array_equal(get_transition_table(7, 0), get_transition_table(8, 0))


@pytest.mark.parametrize(
    ("env_id", "kwargs", "limit"),
    [
        ("Maze5x5-v0", {}, 2000),
        ("Maze-v0", {"size": (5, 5)}, 2000),
        ("Maze-v0", {}, 10_000),
        ("Maze5x5-v0", {"max_episode_steps": 3000}, 3000),
    ],
)
@pytest.mark.parametrize("n_envs", [1, 2])
def test_episode_is_truncated_at_the_time_limit(env_id, kwargs, limit, n_envs):
    env = make_batched_env(env_id, n_envs, **kwargs)
    env.reset()
    assert [t for t in range(1, limit + 1) if env.step(np.full(n_envs, NORTH))[2].any()] == [limit]
    assert MazeEnv((11, 10)).step_limit == 1_000_000


@pytest.mark.parametrize("kwargs", [{"maze_seed": 7}, {"size": (6, 4), "loops": True, "portals": 1}], ids=str)
def test_the_preset_finds_a_shortest_path(kwargs, tmp_path):
    model = from_preset("maze", kwargs, seed=0).learn(400_000 if "maze_seed" in kwargs else 30_000)
    maze = gym.make("Maze-v0", **kwargs).unwrapped
    route = find_greedy_path(maze, TransitionTable(maze).get_action_probs(model))
    assert (route[-1], len(route) - 1) == (maze.goal, maze.shortest_path_length)
    plot_policy(maze, model, tmp_path / "policy.png")
    assert (tmp_path / "policy.png").read_bytes().startswith(b"\x89PNG")


def test_arrows_point_in_the_direction_of_the_actions(load_maze):
    _, _, arrows = plot_policy(load_maze(CELLS), [0, 0.75, 0.25, 0]).axes[0].collections
    assert (arrows.X[2], arrows.Y[2], arrows.X[6], arrows.Y[6]) == (1, 0, 0, 1)
    assert (arrows.U[0], arrows.V[1], arrows.V[0] / arrows.U[1]) == (0, 0, pytest.approx(3))
