import copy
import multiprocessing
from collections import deque

import cv2
import gymnasium as gym
import numpy as np
import pytest
from ale_py import AtariVectorEnv

NOOP, FIRE = 0, 1


@pytest.mark.parametrize(("game", "serve_steps"), [("breakout", 2), ("ms_pacman", 0)])
def test_game_matches_ale_vector_env_except_for_serves_and_padding(game, serve_steps):
    env = gym.make("AtariGame-v0", game=game)
    ale_env = AtariVectorEnv(game, 1, repeat_action_probability=0.25, reward_clipping=False)
    ale_frames, ale_info = ale_env.reset(seed=int(np.random.default_rng(3).integers(2**31)))
    expected_stack = deque([ale_frames[0, -1]] * 4, maxlen=4)
    assert np.array_equal(env.reset(seed=3)[0], expected_stack)
    rng, score, life_steps, done = np.random.default_rng(0), 0, 0, False
    while not done:
        action, previous_lives = rng.integers(env.action_space.n), ale_info["lives"].item()
        frames, reward, done, _, info = env.step(action)
        ale_action = np.array([FIRE if life_steps < serve_steps else action])
        ale_frames, ale_reward, ale_done, _, ale_info = ale_env.step(ale_action)
        expected_stack.append(ale_frames[0, -1])
        assert np.array_equal(frames, expected_stack)
        assert (reward, done) == (ale_reward[0], ale_done[0])
        life_steps = 0 if ale_info["lives"].item() < previous_lives else life_steps + 1
        score += reward
    assert info["game_score"] == score > 0


def step_until_done(env, max_steps):
    """Take NOOP actions, and return the last step's terminated flag, truncated flag and info."""
    for _ in range(max_steps):
        _, _, terminated, truncated, info = env.step(NOOP)
        if terminated or truncated:
            break
    return terminated, truncated, info


@pytest.mark.parametrize("full_action_space", [False, True])
@pytest.mark.parametrize(("env_id", "episode_count"), [("AtariLife-v0", 5), ("AtariGame-v0", 1)])
def test_breakout_serves_every_life(env_id, episode_count, full_action_space):
    env = gym.make(env_id, full_action_space=full_action_space)
    env.reset(seed=0)
    for _ in range(episode_count):
        terminated, _, info = step_until_done(env, 300)
        assert terminated
        env.reset()
    assert "game_score" in info


def test_sticky_actions_do_not_drop_the_first_serve():
    env = gym.make("AtariLife-v0")
    env.reset(seed=0)
    for _ in range(40):
        assert step_until_done(env, 100)[0]
        # A reset in the middle of a life starts a new game.
        env.step(NOOP)
        assert env.reset()[1]["episode_frame_number"] <= 30


@pytest.mark.parametrize(
    ("max_frames", "truncated"),
    [(0, False), (None, False), (-1, False), (2**40, False), (40, True), (4e1, True)],
)
def test_max_num_frames_per_episode_is_interpreted_as_in_ale(max_frames, truncated):
    env = gym.make("AtariGame-v0", max_num_frames_per_episode=max_frames)
    first_frame_number = env.reset(seed=0)[1]["episode_frame_number"]
    expected_info = {"episode_frame_number": first_frame_number + (40 if truncated else 60)}
    _, is_truncated, info = step_until_done(env, 15)
    assert is_truncated == truncated
    assert info.items() >= expected_info.items()


def test_lives_are_episodes_of_one_game_with_its_unclipped_score():
    game, life = (gym.make(env_id, game="ms_pacman") for env_id in ("AtariGame-v0", "AtariLife-v0"))
    game.reset(seed=0), life.reset(seed=0)
    rng, lives, is_over = np.random.default_rng(0), 0, False
    while not is_over:
        action = rng.integers(9)
        frames, points, is_over, _, game_info = game.step(action)
        life_frames, reward, done, _, info = life.step(action)
        assert np.array_equal(life_frames, frames)
        assert (reward, info) == (points > 0, game_info)
        if done:
            lives += 1
            assert np.array_equal(life.reset()[0], frames) != is_over
    assert lives == 3
    assert info["game_score"] >= 100


@pytest.mark.parametrize("seed", [None, 1])
def test_rendered_image_matches_the_observation(seed):
    env, rng = gym.make("AtariLife-v0", render_mode="rgb_array"), np.random.default_rng(0)
    env.reset(seed=seed)
    for _ in range(500):
        frames, _, done, *_ = env.step(rng.integers(4))
        image = env.render()
        assert image.shape == (210, 160, 3)
        # Sticky actions would soon put the paddle elsewhere in another game.
        resized = cv2.resize(image.max(2), (84, 84), interpolation=cv2.INTER_AREA)
        assert (resized > 100).any() and frames[-1][resized > 100].all()
        if done:
            env.reset()


@pytest.mark.parametrize("game", ["MsPacman", "combat", "joust", "maze_craze", "warlords"])
def test_unknown_or_two_player_game_is_rejected(game):
    with pytest.raises(ValueError, match=f"'ms_pacman', not '{game}'"):
        gym.make("AtariGame-v0", game=game)


@pytest.mark.parametrize("settings", [{"id": "PongPixels-v0"}, {"id": "AtariGame-v0", "game": "breakout"}])
def test_a_forked_process_can_delete_and_reset_inherited_envs(settings):
    def delete_and_reset():
        del envs[0]
        envs[0].reset(seed=0)
        np.testing.assert_equal(envs[0].step(2), expected)

    envs = [gym.make(**settings), copy.deepcopy(gym.make(**settings))]
    envs[0].reset(seed=0)
    expected = envs[0].step(2)
    process = multiprocessing.get_context("fork").Process(target=delete_and_reset, daemon=True)
    process.start()
    process.join(timeout=20)
    assert process.exitcode == 0
