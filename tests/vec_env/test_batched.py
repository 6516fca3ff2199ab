from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, VecTransposeImage

from sb3_reinforce import REINFORCE, make_batched_env
from sb3_reinforce.rollout.steppers import make_stepper
from sb3_reinforce.vec_env.batched import BatchedEnv
from toys import LogRecorder, NoiseEnv, ScriptedEnv, UndeclaredWrapper, make_dummy_vec_env

VECTOR_FORMS = [
    ("CartPole-v1", 8, {}),
    ("CartPole-v1", 9, {"max_episode_steps": 11, "sutton_barto_reward": True}),
    ("ShortCorridor-v0", 3, {"observe_state": True, "max_episode_steps": 9}),
    ("CartPole-v1", 8, {"max_episode_steps": -1, "disable_env_checker": True}),
    ("Maze-v0", 3, {"size": (3, 2), "observation": "xy", "portals": 1}),
    ("PongRally-v0", 2, {"repeat_action_probability": 0.25}),
    ("PongPixels-v0", 2, {"max_episode_steps": 40}),
    ("AtariLife-v0", 2, {}),
]


def assert_steps_equal(actual, expected):
    for actual_array, expected_array in zip(actual[:3], expected[:3], strict=True):
        np.testing.assert_allclose(actual_array, expected_array, atol=1e-6)
    for row in expected[2].nonzero()[0]:
        info, expected_info = actual[3][row], expected[3][row]
        assert info.keys() == expected_info.keys()
        assert info["TimeLimit.truncated"] == expected_info["TimeLimit.truncated"]
        assert [info["episode"][key] for key in "rl"] == pytest.approx(
            [expected_info["episode"][key] for key in "rl"]
        )
        np.testing.assert_allclose(
            info["terminal_observation"], expected_info["terminal_observation"], atol=1e-6
        )


def register_spec(monkeypatch, **fields):
    monkeypatch.setitem(gym.registry, "Custom-v0", EnvSpec("Custom-v0", **fields))
    return "Custom-v0"


@pytest.mark.parametrize("uses_active_mask", [False, True])
@pytest.mark.parametrize(("env_id", "n_envs", "kwargs"), VECTOR_FORMS)
def test_vector_form_matches_gym_make(env_id, n_envs, kwargs, uses_active_mask):
    env = make_batched_env(env_id, n_envs, seed=np.int64(5), **kwargs)
    singles = [make_vec_env(partial(gym.make, env_id, **kwargs), seed=5 + row) for row in range(n_envs)]
    assert type(env) is BatchedEnv
    rng, episode_count = np.random.default_rng(0), 0
    observations = [single.reset() for single in singles]
    np.testing.assert_allclose(env.reset(), np.concatenate(observations), atol=1e-6)
    for _ in range(200):
        actions = rng.integers(env.action_space.n, size=n_envs)
        active_mask = (rng.random(n_envs) > 0.3) | (not uses_active_mask)
        actual = env.step_active(actions, active_mask) if uses_active_mask else env.step(actions)
        row_steps = [
            single.step(actions[[row]]) if active_mask[row] else (observations[row], [0], [False], [{}])
            for row, single in enumerate(singles)
        ]
        observations = [step[0] for step in row_steps]
        expected = [np.concatenate(column) for column in zip(*row_steps, strict=True)]
        assert_steps_equal(actual, expected)
        for key in ("episode_frame_number", "game_score"):
            assert [info.get(key) for info in actual[3]] == [info.get(key) for info in expected[3]]
        assert env.reset_infos == [single.reset_infos[0] for single in singles]
        episode_count += actual[2].sum()
    assert episode_count >= 3


@pytest.mark.parametrize(("env_id", "n_envs"), [("CartPole-v1", 8), ("PongPixels-v0", 2)])
def test_reset_uses_a_seed_or_none_for_each_row(env_id, n_envs):
    envs = make_batched_env(env_id, n_envs, seed=0), make_vec_env(env_id, n_envs, seed=0)
    for env in envs:
        env.reset()
        env._seeds = [7, None, 7, 3, None, 0, 0, 1][:n_envs]
    np.testing.assert_allclose(envs[0].reset(), envs[1].reset(), atol=1e-6)
    assert envs[0].reset_infos == envs[1].reset_infos


@pytest.mark.parametrize(
    ("env_id", "n_envs", "names"),
    [
        ("CartPole-v1", 8, ["state", "gravity"]),
        ("Maze5x5-v0", 2, ["state", "steps", "shortest_path_length"]),
        ("PongRally-v0", 2, ["logged_info", "continues_across_resets"]),
    ],
)
def test_get_attr_matches_single_envs(env_id, n_envs, names):
    env, expected_env = make_batched_env(env_id, n_envs, seed=0), make_vec_env(env_id, n_envs, seed=0)
    for each_env in (env, expected_env):
        each_env.reset()
        each_env.step(np.arange(n_envs) % 2)
    for name in [*names, "observation_space", "action_space"]:
        for value, expected in zip(env.get_attr(name), expected_env.get_attr(name), strict=True):
            assert value == (pytest.approx(expected) if name == "state" else expected)
    assert not env.has_attr("action_masks")


@pytest.mark.parametrize(("limit", "length"), [(-1, None), (None, 1000), (7, 7)])
def test_max_episode_steps_is_interpreted_as_in_gym_make(limit, length):
    env = make_batched_env("ShortCorridor-v0", 8, max_episode_steps=limit)
    env.reset()
    assert next((t for t in range(1, 1100) if env.step(np.zeros(8, int))[2].any()), None) == length
    assert env.get_attr("spec")[0].max_episode_steps == length
    assert env.get_attr("max_episode_steps")[0] == (length or np.inf)


def test_cartpole_registered_without_a_time_limit_has_none(monkeypatch):
    env = make_batched_env(
        register_spec(monkeypatch, entry_point=gym.spec("CartPole-v1").entry_point), 8, seed=0
    )
    assert type(env) is BatchedEnv
    observations = env.reset()
    for _ in range(520):
        observations, _, dones, _ = env.step((observations @ [0.1, 0.5, 10, 2] > 0).astype(int))
        assert not dones.any()


def test_stepper_matches_dummy_vec_env_step():
    def make_env():
        images = partial(NoiseEnv, gym.spaces.Box(0, 255, (6, 5, 3), np.uint8))
        env = VecTransposeImage(make_vec_env(images, 3, seed=0))
        env.reset()
        return env

    env, expected_env, actions = make_env(), make_env(), np.zeros(3, int)
    for _ in range(20):
        assert_steps_equal(make_stepper(env).step(actions, None, None), expected_env.step(actions))


def test_envs_go_inactive_only_if_no_custom_step_is_bypassed():
    class DummyVecEnvSubclass(DummyVecEnv):
        pass

    patched = make_dummy_vec_env(ScriptedEnv())
    patched.step_wait = patched.step_wait
    for env in (
        DummyVecEnvSubclass([ScriptedEnv]),
        patched,
        UndeclaredWrapper(make_dummy_vec_env(ScriptedEnv())),
        UndeclaredWrapper(make_batched_env("Maze-v0", 2)),
    ):
        assert not make_stepper(env).supports_inactive_envs


@pytest.mark.parametrize("env_id", ["Pendulum-v1", "ALE/Pong-v5", "gymnasium:FrozenLake"])
@pytest.mark.filterwarnings("ignore:.*latest versioned")
def test_other_ids_are_seeded_as_single_envs(env_id):
    env = make_batched_env(env_id, 2, seed=3)
    assert np.array_equal(env.reset()[1], gym.make(env_id).reset(seed=4)[0])


class MaskedEnv(ScriptedEnv):
    """Allows one action at each step, and has a non-string info key."""

    def action_masks(self):
        return np.arange(2) == self.t % 2

    def step(self, action):
        assert self.action_masks()[action]
        return *super().step(action)[:4], {0: self.t}


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_id_with_a_third_party_vector_form_behaves_as_gym_make(mode, monkeypatch):
    def make_vector_env(num_envs):
        return gym.vector.SyncVectorEnv([MaskedEnv] * num_envs, autoreset_mode=mode)

    env_id = register_spec(monkeypatch, entry_point=MaskedEnv, vector_entry_point=make_vector_env)
    env = make_batched_env(env_id, 2, max_episode_steps=2)
    env.reset()
    assert [info[0] for info in env.step(np.zeros(2, int))[3]] == [1, 1]
    env.set_attr("name", 7, indices=1)
    assert env.get_attr("name") == [0, 7]
    model = REINFORCE("MlpPolicy", env, seed=0).learn(100)
    assert {info["l"] for info in model.ep_info_buffer} == {2}


def test_subclass_of_cartpole_keeps_its_own_physics(monkeypatch):
    class FrozenCartPole(CartPoleEnv):
        def step(self, action):
            self.tau = 0
            return super().step(action)

    vector_entry_point = gym.spec("CartPole-v1").vector_entry_point
    env = make_batched_env(
        register_spec(monkeypatch, entry_point=FrozenCartPole, vector_entry_point=vector_entry_point), 8
    )
    assert np.array_equal(env.reset(), env.step(np.zeros(8, int))[0])


@pytest.mark.parametrize("env_id", ["CartPole-v1", "ShortCorridor-v0"])
@pytest.mark.filterwarnings("ignore:.*HumanRendering")
def test_human_render_mode_renders_every_step(env_id, monkeypatch):
    frames = []
    monkeypatch.setattr("pygame.display.flip", lambda: frames.append(None))
    monkeypatch.setitem(gym.make(env_id).unwrapped.metadata, "render_fps", 10_000)
    env = make_batched_env(env_id, 8, render_mode="human")
    env.reset()
    env.step(np.zeros(8, int))
    env.close()
    assert len(frames) == 2 * 8


@pytest.mark.parametrize("render_mode", ["rgb_array", "rgb_array_list"])
@pytest.mark.parametrize("env_id", ["CartPole-v1", "Maze5x5-v0"])
def test_rendered_frames_match_gym_make(env_id, render_mode):
    env, single = (
        make_batched_env(env_id, 8, 0, render_mode=render_mode),
        gym.make(env_id, render_mode=render_mode),
    )
    env.reset(), single.reset(seed=3)
    frames = env.get_images() if render_mode == "rgb_array" else env.env_method("render")
    assert np.array_equal(frames[3], single.render())


@pytest.mark.filterwarnings("error")
def test_ppo_learns_on_a_batched_env():
    env = make_batched_env("CartPole-v1", 16, seed=0)
    model = PPO("MlpPolicy", env, n_steps=64, batch_size=256, learning_rate=3e-3, seed=0, device="cpu")
    # Greedy actions would not do: an untrained network may balance the pole with them.
    assert evaluate_policy(model, env, 16, deterministic=False)[0] < 50
    assert evaluate_policy(model.learn(10_000), env, 16, deterministic=False)[0] > 100


def test_set_attr_applies_to_all_rows():
    env = make_batched_env("ShortCorridor-v0", 2)
    env.set_attr("step_limit", 1)
    env.reset()
    assert env.step(np.zeros(2, int))[2].all()
    with pytest.raises(ValueError, match="indices must be all rows"):
        env.set_attr("step_limit", 5, indices=0)


def test_game_scores_are_logged_when_episodes_are_rallies():
    model = REINFORCE(
        "MlpPolicy", make_batched_env("PongRally-v0", 2), 0, policy_kwargs={"net_arch": []}, seed=0
    )
    log = LogRecorder(model)
    model.learn(2500)
    assert -21 <= log["rollout/game_score_mean"][-1] <= -17
    assert -1 <= log["rollout/ep_rew_mean"][-1] < -0.8
    assert set(log["rollout/used_fraction"]) == {1}
