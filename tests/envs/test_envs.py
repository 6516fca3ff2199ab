import itertools
import pickle
import subprocess
import sys
import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3.common import env_checker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import SubprocVecEnv

from sb3_reinforce import REINFORCE, make_batched_env
from sb3_reinforce_envs.pong import PongEnv

PONG_IDS = ["PongPixels-v0", "PongRally-v0"]


@pytest.mark.parametrize(
    ("env_id", "kwargs"),
    [
        *(
            (env_id, {})
            for env_id in ("ShortCorridor-v0", "Maze-v0", "Maze5x5-v0", "Maze20x20-v0", *PONG_IDS)
        ),
        ("AtariGame-v0", {}),
        ("AtariLife-v0", {"game": "ms_pacman"}),
        ("ShortCorridor-v0", {"observe_state": True}),
        ("Maze10x10-v0", {"observation": "xy", "loops": True, "portals": 2}),
    ],
)
def test_gymnasium_and_sb3_env_checkers_pass(env_id, kwargs):
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(env_id, render_mode="rgb_array", **kwargs).unwrapped)
        env_checker.check_env(gym.make(env_id, render_mode="rgb_array", **kwargs), skip_render_check=False)


def test_importing_is_silent_and_changes_no_setting():
    program = """if True:
        import sys, gymnasium, sb3_reinforce_envs
        assert not {"torch", "stable_baselines3"} & set(sys.modules)
        gymnasium.spec("ALE/Pong-v5"), gymnasium.spec("PongNoFrameskip-v4"), gymnasium.make("PongRally-v0")
        import numpy, torch, warnings, sb3_contrib
        def get_settings():
            generators = torch.get_rng_state().tolist(), numpy.random.get_state()[1].tolist()
            return (torch.get_num_threads(), generators,
                    list(warnings.filters), torch.distributions.Distribution._validate_args)
        before = get_settings()
        import sb3_reinforce
        assert get_settings() == before
    """
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (process.returncode, process.stdout, process.stderr) == (0, "", "")


def test_the_corridor_swaps_left_and_right_in_the_middle():
    env = gym.make("ShortCorridor-v0", observe_state=True)
    env.reset()
    steps = [env.step(action)[:3] for action in (0, 1, 1, 1, 0, 0, 0, 1)]
    assert steps == [(state, -1, state == 3) for state in (0, 1, 0, 1, 2, 1, 2, 3)]


def test_only_a_stochastic_policy_reaches_the_end_of_the_corridor():
    model = REINFORCE(
        "LinearPolicy",
        "ShortCorridor-v0",
        policy_kwargs={"initial_preferences": np.log([0.414, 0.586])},
        seed=0,
    )
    assert evaluate_policy(model, Monitor(gym.make("ShortCorridor-v0")), 2) == (-1000, 0)
    mean, std = evaluate_policy(model, make_batched_env("ShortCorridor-v0", 200), 20_000, deterministic=False)
    assert mean == pytest.approx(-11.657, abs=4 * std / 20_000**0.5)


@pytest.mark.parametrize("env_id", ["ShortCorridor-v0", "Maze-v0", "PongPixels-v0"])
@pytest.mark.parametrize("action", [-1, 6])
def test_invalid_action_is_rejected(env_id, action):
    env = gym.make(env_id).unwrapped
    env.reset()
    with pytest.raises(ValueError, match="must be in Discrete"):
        env.step(action)


@pytest.mark.parametrize("env_id", PONG_IDS)
def test_pong_matches_ale_with_a_frame_skip_of_4(env_id):
    env = gym.make(env_id, render_mode="rgb_array")
    ale_env = gym.make("PongNoFrameskip-v4").unwrapped
    frames, info = env.reset(seed=1)
    ale_env.reset(seed=0)
    for _ in range(info["episode_frame_number"]):
        ale_env.step(0)
    for action in np.random.default_rng(0).integers(6, size=300):
        previous = frames[1]
        frames, reward, terminated, _, info = env.step(action)
        steps = [ale_env.step(action) for _ in range(4)]
        screen = steps[-1][0]
        assert info["episode_frame_number"] == ale_env.ale.getEpisodeFrameNumber()
        assert reward == sum(step[1] for step in steps)
        assert np.array_equal(frames, [previous, 255 * (screen[34:194:2, ::2] != (144, 72, 17)).any(axis=2)])
        assert np.array_equal(env.render(), screen)
        if terminated:
            assert np.array_equal(env.reset()[0], frames)


def test_pong_starts_on_an_empty_field_after_up_to_30_frames():
    env = gym.make("PongPixels-v0")
    env.reset(seed=0)
    starts = [env.reset() for _ in range(150)]
    assert {info["episode_frame_number"] for _, info in starts} <= set(range(31))
    assert len({info["episode_frame_number"] for _, info in starts}) > 25
    assert max(np.count_nonzero(frames) for frames, _ in starts) <= 4 * 16


def run_noop_episode(env):
    episode_return, done = 0, False
    while not done:
        _, reward, done, _, info = env.step(0)
        episode_return += reward
    return episode_return, info


def test_game_ends_at_21_points_and_rally_at_1():
    game, rally = gym.make("PongPixels-v0"), gym.make("PongRally-v0")
    game.reset(seed=0)
    episode_return, last_info = run_noop_episode(game)
    assert episode_return == last_info["game_score"] == -21
    rally.reset(seed=0)
    for point in range(1, 22):
        episode_return, info = run_noop_episode(rally)
        assert episode_return == -1
        assert (info == last_info) == ("game_score" in info) == (point == 21)
        assert (rally.reset()[1]["episode_frame_number"] <= 30) == (point == 21)


@pytest.mark.parametrize(("steps", "seed", "restarts"), [(0, None, False), (1, None, True), (0, 5, True)])
def test_only_a_seeded_or_mid_rally_reset_restarts_the_game(steps, seed, restarts):
    env = gym.make("PongRally-v0")
    env.reset(seed=0)
    run_noop_episode(env)
    env.reset()
    for _ in range(steps):
        env.step(0)
    assert (env.reset(seed=seed)[1]["episode_frame_number"] <= 30) == restarts


def test_sticky_actions_are_disabled_by_default():
    def collect_frames(**kwargs):
        env = pickle.loads(pickle.dumps(gym.make("PongPixels-v0", **kwargs).unwrapped))
        env.reset(seed=2**40)
        return np.array([env.step(2 + step % 2)[0] for step in range(40)])

    assert np.array_equal(collect_frames(), collect_frames(repeat_action_probability=0))
    assert not np.array_equal(collect_frames(), collect_frames(repeat_action_probability=0.25))


def test_pong_is_reproducible_in_spawned_workers():
    env = make_vec_env(
        "sb3_reinforce_envs:PongPixels-v0",
        2,
        vec_env_cls=SubprocVecEnv,
        vec_env_kwargs={"start_method": "spawn"},
    )

    def collect_frames():
        env.seed(0)
        return np.array([env.reset()] + [env.step(np.array([1, 2]))[0] for _ in range(30)])

    assert np.array_equal(collect_frames(), collect_frames())
    env.close()


@pytest.mark.parametrize("method", ["start_step", "finish_step", "_push_screen"])
def test_seeded_reset_after_an_interrupt_matches_a_new_env(method, monkeypatch):
    def collect_frames(env):
        env.seed(0)
        return [env.reset(), *(env.step(np.full(2, 2))[0] for _ in range(20))]

    def interrupt_the_fiftieth_call(*args):
        if next(calls) == 49:
            raise KeyboardInterrupt
        return original(*args)

    env, original, calls = make_batched_env("PongRally-v0", 2), getattr(PongEnv, method), itertools.count()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(PongEnv, method, interrupt_the_fiftieth_call)
        REINFORCE("MlpPolicy", env, policy_kwargs={"net_arch": []}).learn(1000)
    assert np.array_equal(collect_frames(env), collect_frames(make_batched_env("PongRally-v0", 2)))
