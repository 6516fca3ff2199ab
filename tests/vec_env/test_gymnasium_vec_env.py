"""Training and evaluation on Gymnasium's vector envs."""

import io
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.wrappers import vector as vector_wrappers
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.vec_env import VecFrameStack, VecMonitor, VecNormalize

from sb3_reinforce import REINFORCE, GymnasiumVecEnv, evaluate_policy
from sb3_reinforce.arrays import get_device, to_numpy
from toys import (
    UNSCALED,
    LogRecorder,
    NoiseEnv,
    RandomMaskEnv,
    ScriptedEnv,
    UndeclaredWrapper,
    get_state,
    run_updates,
)
from vector_toys import DEVICES, MODES, CoinEnv

P = 0.3


def assert_episodes_are_whole(batch):
    observations, actions = to_numpy(batch.observations), to_numpy(batch.actions)
    states = observations["state"] if isinstance(observations, dict) else observations
    assert states[:, 0].tolist() == batch.times.tolist()
    assert actions.tolist() == np.roll(batch.episode_starts, -1).tolist()
    assert set(batch.rewards) == {-1}
    assert np.array_equal(states[:, 1], states[batch.first_steps, 1].repeat(batch.episode_lengths))


@pytest.mark.parametrize("mask_form", [None, "key", "method"])
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", MODES)
def test_batches_and_logs_have_whole_episodes_and_no_other_steps(mode, device, mask_form):
    policy = "MultiInputPolicy" if mask_form == "key" else "MlpPolicy"
    model = REINFORCE(policy, CoinEnv(8, mode, device, mask_form), n_steps=6, stats_window_size=999, seed=0)
    log, batches = LogRecorder(model), run_updates(model, 3).batches
    for batch in batches:
        assert_episodes_are_whole(batch)
        assert getattr(get_device(batch.observations), "type", None) == device
        assert batch.size() > 24
    lengths = np.concatenate([batch.episode_lengths for batch in batches])
    assert log["time/total_timesteps"][2] == lengths.sum()
    assert sorted((info["l"], info["r"]) for info in model.ep_info_buffer) == [
        (n, -n) for n in sorted(lengths)
    ]
    assert model.device.type == (device or "cpu")


@pytest.mark.parametrize(
    "settings", [{"n_episodes": 96}, {"n_steps": 5}, {"n_steps": 5, "group_size": 4}], ids=str
)
@pytest.mark.parametrize("mode", MODES)
def test_the_mean_update_is_the_gradient(mode, settings):
    class BlindCoinEnv(CoinEnv):
        def __init__(self):
            super().__init__(64, mode)
            self.single_observation_space = spaces.Discrete(1)

        def get_observations(self):
            return np.zeros(self.num_envs, int)

    kwargs = {"initial_preferences": np.log([1 - P, P])}
    model = REINFORCE(
        "LinearPolicy", BlindCoinEnv(), 0, gamma=1, policy_kwargs=kwargs, seed=0, **UNSCALED, **settings
    )
    run, batch_size = run_updates(model, 100), settings.get("n_episodes", 5 * 64)
    # v = −1/p, so the gradient for an episode is (1 − p) / p.
    expected = np.array([(1 - P) / P * len(batch.episode_lengths) / batch_size for batch in run.batches])
    errors = [-gradient["action_net.weight"][1, 0].item() for gradient in run.gradients] - expected
    assert abs(errors.mean()) < 3.5 * errors.std() / 10 < 0.15 * expected.mean()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("mode", MODES)
def test_sb3s_interface_reports_each_episode_once(mode, device):
    env, rng, episodes = (
        GymnasiumVecEnv(CoinEnv(4, mode, device, "method", limit=3)),
        np.random.default_rng(0),
        [],
    )
    env.reset()
    totals = np.zeros(4)
    for _ in range(60):
        assert np.array(env.env_method("action_masks")).tolist() == [[True, True, False]] * 4
        observations, rewards, dones, infos = env.step((rng.random(4) < 0.3).astype(int))
        totals += rewards
        assert ["episode" in info for info in infos] == dones.tolist()
        for row in dones.nonzero()[0]:
            info, length = infos[row], infos[row]["episode"]["l"]
            assert observations[row, 0] == 0
            assert (
                -totals[row]
                == -info["episode"]["r"]
                == length
                == info["step"]
                == info["terminal_observation"][0]
            )
            episodes.append((length, info["TimeLimit.truncated"]))
            totals[row] = 0
    assert set(episodes) == {(1, False), (2, False), (3, False), (3, True)}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.filterwarnings("ignore:The environment is already wrapped")
def test_sb3s_wrappers_see_whole_episodes(mode):
    env = VecNormalize(
        VecFrameStack(VecMonitor(GymnasiumVecEnv(CoinEnv(4, mode, "cpu"))), 2),
        norm_obs=False,
        norm_reward=False,
    )
    model = REINFORCE("MlpPolicy", env, n_steps=10, seed=0)
    for batch in run_updates(model, 2).batches:
        assert batch.observations[:, 2].tolist() == batch.times.tolist()
        assert np.array_equal(batch.observations[:, 1] == 0, batch.episode_starts)
    assert sorted(info["r"] for info in model.ep_info_buffer)[0] > -30


@pytest.mark.parametrize("mode", MODES)
def test_it_learns_under_an_undeclared_wrapper_and_ppo_does_too(mode):
    env = UndeclaredWrapper(GymnasiumVecEnv(CoinEnv(8, mode)))
    for model in (
        REINFORCE("MlpPolicy", env, n_steps=8, seed=0),
        PPO("MlpPolicy", env, 1e-2, 64, 512, seed=0, device="cpu"),
    ):
        assert evaluate_policy(model, CoinEnv(50, mode), 200, deterministic=False)[0] == pytest.approx(
            -2, abs=0.3
        )
        assert evaluate_policy(model.learn(2500), CoinEnv(50, mode), 200, deterministic=False)[0] > -1.4


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("vector_class", [SyncVectorEnv, AsyncVectorEnv])
def test_gymnasiums_own_classes_with_masks_groups_and_attributes(vector_class, mode):
    vector_env = vector_class([RandomMaskEnv] * 4, autoreset_mode=mode)
    vector_class([RandomMaskEnv], autoreset_mode=AutoresetMode.SAME_STEP).close()  # it shares `metadata`
    model = REINFORCE("MlpLstmPolicy", vector_env, n_steps=10, seed=0).learn(100)
    assert model.uses_masks
    assert {info["l"] for info in model.ep_info_buffer} <= {2, 3, 4, 5, 6}
    batch = REINFORCE("MlpPolicy", vector_env, n_episodes=8, group_size=2, seed=0).learn(1).rollout_buffer
    starts = batch.observations[batch.first_steps, 0]
    assert np.array_equal(starts[:, None] == starts, batch.episode_groups[:, None] == batch.episode_groups)
    model.env.set_attr("name", 7)
    assert (model.env.get_attr("name"), model.env.has_attr("absent")) == ([7] * 4, False)
    model.env.close()


@pytest.mark.parametrize(
    ("space", "sizes"),
    [(spaces.MultiDiscrete([3, 4]), (3, 4)), (spaces.MultiBinary(2), (2, 2)), (spaces.Box(2, 3, (2,)), ())],
    ids=str,
)
def test_ignored_rows_get_valid_actions_of_any_space(space, sizes):
    make_env = partial(RandomMaskEnv, None, space, sizes) if sizes else partial(NoiseEnv, None, space)
    assert REINFORCE("MlpPolicy", SyncVectorEnv([make_env] * 4), n_steps=5, seed=0).learn(100).n_updates > 2


def make_wrapped_cartpoles():
    env = vector_wrappers.RecordEpisodeStatistics(gym.make_vec("CartPole-v1", 16))
    return vector_wrappers.TransformReward(
        vector_wrappers.NormalizeObservation(env), lambda rewards: 2 * rewards
    )


def make_envpool():
    return pytest.importorskip("envpool").make("CartPole-v1", env_type="gymnasium", num_envs=16, seed=0)


@pytest.mark.parametrize(("make_env", "reward"), [(make_wrapped_cartpoles, 2), (make_envpool, 1)])
@pytest.mark.filterwarnings("ignore:.*(precision lowered|EnvPool seeds)")
def test_third_party_cartpoles_are_learned(make_env, reward):
    model = REINFORCE("MlpPolicy", make_env(), stats_window_size=16, seed=0).learn(25_000)
    assert all(info["r"] == reward * info["l"] for info in model.ep_info_buffer)
    assert np.mean([info["l"] for info in model.ep_info_buffer]) > 80


@pytest.mark.parametrize("device", DEVICES)
def test_groups_share_an_instance_and_a_seed_gives_the_same_weights(device):
    def train():
        return REINFORCE("MlpPolicy", CoinEnv(8, None, device), n_steps=6, group_size=4, seed=0).learn(100)

    batch = (model := train()).rollout_buffer
    instances = to_numpy(batch.observations)[batch.first_steps, 1]
    assert np.array_equal(
        instances[:, None] == instances, batch.episode_groups[:, None] == batch.episode_groups
    )
    assert get_state(model) == get_state(train())


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, None])
def test_a_terminal_observation_may_be_nan(mode):
    env = CoinEnv(8, mode)
    env.get_observations = lambda: np.where(env.has_ended[:, None], np.nan, env.state)
    assert_episodes_are_whole(REINFORCE("MlpPolicy", env, n_steps=6, seed=0).learn(100).rollout_buffer)


def test_the_mode_of_another_vector_env_is_not_inherited():
    gym.make_vec("ALE/Pong-v5", 1).close()
    del (env := CoinEnv()).metadata
    assert GymnasiumVecEnv(env).autoreset_mode is None


def test_load_and_set_env_take_a_vector_env():
    REINFORCE("MlpPolicy", CoinEnv(), seed=0).learn(1).save(file := io.BytesIO())
    model = REINFORCE.load(file, CoinEnv(4, AutoresetMode.NEXT_STEP))
    assert_episodes_are_whole(model.learn(1).rollout_buffer)
    model.set_env(CoinEnv(4, device="cpu"))
    assert_episodes_are_whole(model.learn(1).rollout_buffer)


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, None])
def test_evaluation_on_the_training_env_leaves_episodes_whole(mode):
    model = REINFORCE("MlpPolicy", vector_env := CoinEnv(4, mode), n_steps=10, seed=0)
    evaluation = EvalCallback(GymnasiumVecEnv(vector_env), eval_freq=3, deterministic=False, verbose=0)
    assert_episodes_are_whole(model.learn(200, evaluation).rollout_buffer)
    assert -6 < evaluation.last_mean_reward <= -1


@pytest.mark.parametrize("mode", MODES)
def test_a_callback_reads_the_info_of_each_active_row(mode):
    steps = []

    def record_steps(values, _):
        steps.extend(info["step"] for info in values["infos"] if info)
        assert not any(values["infos"][row] for row in np.flatnonzero(~values["active_mask"]))
        return True

    model = REINFORCE("MlpPolicy", CoinEnv(4, mode, "cpu"), n_steps=10, seed=0).learn(1, record_steps)
    assert set(steps) == set(model.rollout_buffer.times + 1)


def replace_result(env, index, transform):
    step = env.step
    env.step = lambda actions: tuple(
        transform(each) if i == index else each for i, each in enumerate(step(actions))
    )
    return env


class UngroupedEnv(CoinEnv):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)


class TiledEnv(CoinEnv):
    def reset_rows(self, rows, group_size=1):
        super().reset_rows(rows)
        self.state[:, 1] = np.tile(self.state[: self.num_envs // group_size, 1], group_size)


def make_mislabelled_env():
    (env := CoinEnv()).metadata = {"autoreset_mode": AutoresetMode.NEXT_STEP}
    return env


@pytest.mark.parametrize(
    ("make_env", "group_size", "message"),
    [
        (UngroupedEnv, 4, "ignores the reset option group_size=4"),
        (partial(TiledEnv, 16), 4, "repeat_interleave"),
        (partial(CoinEnv, 6), 4, "num_envs=6 must be a multiple of group_size=4"),
        (
            lambda: replace_result(CoinEnv(), 0, np.transpose),
            1,
            r"observations of the shape \(2, 8\).*\(8, 2\)",
        ),
        (
            lambda: replace_result(CoinEnv(), 1, lambda rewards: rewards[:, None]),
            1,
            r"rewards of the shape \(8, 1\)",
        ),
        (lambda: replace_result(CoinEnv(), 3, lambda _: False), 1, r"truncated flags of the shape \(\)"),
        (lambda: replace_result(CoinEnv(device="cpu"), 0, lambda values: values * th.nan), 1, "NaN"),
        (make_mislabelled_env, 1, "declares next-step autoreset"),
    ],
)
def test_a_broken_contract_is_named(make_env, group_size, message):
    with pytest.raises(ValueError, match=message):
        REINFORCE("MlpPolicy", make_env(), group_size=group_size, seed=0).learn(1)


def test_a_time_limit_in_the_sub_envs_is_logged_as_truncation():
    model = REINFORCE("MlpPolicy", SyncVectorEnv([partial(ScriptedEnv, end=(False, True))] * 2), n_steps=4)
    log = LogRecorder(model)
    model.learn(1)
    assert (log["rollout/truncated_fraction"][0], log["rollout/ep_len_mean"][0]) == (1, 3)
