"""What the library chooses where the user hasn't."""

import io
import warnings

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import A2C
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_reinforce import REINFORCE, from_preset
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.config import is_faster_on_cpu
from sb3_reinforce.ranks import Ranks
from sb3_reinforce.soap import SOAP
from sb3_reinforce.update.discount import measure_reward_delays
from sb3_reinforce.update.timestep_baseline import TimestepBaseline
from toys import (
    UNSCALED,
    BanditEnv,
    BatchRecorder,
    LogRecorder,
    NoiseEnv,
    get_probabilities,
    get_state,
    get_weights,
    perturb_weights,
    run_updates,
)

FAR = spaces.Box(2400, 2410, (3,))
START = np.array([1, 0, 0], np.float32)


def extract_features(model, observations):
    return model.policy.extract_features(model.policy.obs_to_tensor(observations)[0]).numpy()


@pytest.mark.parametrize(("scale", "shift"), [(1e-3, 0), (1e3, 2400)])
def test_cartpole_is_learned_in_any_units_and_in_short_calls(scale, shift):
    space = spaces.Box(-np.inf, np.inf, (4,))
    env = TransformObservation(gym.make("CartPole-v1"), lambda obs: obs * scale + shift, space)
    model = REINFORCE("MlpPolicy", env, stats_window_size=10, seed=0)
    for _ in range(25):
        model.learn(1000, reset_num_timesteps=False)
    assert np.mean([info["r"] for info in model.ep_info_buffer]) > 150


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy", "MultiInputPolicy"])
def test_box_observations_are_standardised(policy):
    is_dict = "Multi" in policy
    model = REINFORCE(policy, NoiseEnv(spaces.Dict(a=FAR, b=spaces.Discrete(2)) if is_dict else FAR), seed=0)
    seen = model.learn(1).rollout_buffer.observations
    box = (seen["a"] if is_dict else seen).astype(float)
    expected = 15 * np.tanh(np.arcsinh((box - box.mean(0)) / box.std(0) / 3) / 5)
    assert extract_features(model, seen)[:, :3] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"normalize_observations": False},
        {"policy": "LinearPolicy"},
        {"policy_kwargs": {"features_extractor_class": FlattenExtractor}},
    ],
    ids=str,
)
def test_observations_that_stay_as_they_are(settings):
    model = REINFORCE(**{"policy": "MlpPolicy"} | settings, env=NoiseEnv(), seed=0).learn(1)
    assert np.array_equal(
        extract_features(model, model.rollout_buffer.observations), model.rollout_buffer.observations
    )


def test_a_learning_rate_of_0_freezes_the_statistics():
    model, observations = REINFORCE("MlpPolicy", NoiseEnv(), 0, seed=0), np.eye(3, dtype=np.float32)
    before = extract_features(model, observations)
    assert np.array_equal(extract_features(model.learn(1), observations), before)


def test_weights_without_statistics_keep_getting_raw_observations():
    model = REINFORCE("MlpPolicy", NoiseEnv(FAR), seed=0).learn(1)
    model.policy.load_state_dict(A2C("MlpPolicy", NoiseEnv(FAR)).policy.state_dict())
    model.learn(1).save(file := io.BytesIO())
    seen = model.rollout_buffer.observations
    assert np.array_equal(extract_features(REINFORCE.load(file), seen), seen)


@pytest.mark.parametrize("n_envs", [1, 8, 64])
def test_the_batch_has_one_size_for_any_number_of_envs(n_envs):
    model = REINFORCE("MlpPolicy", make_vec_env(lambda: BanditEnv([2]), n_envs))
    assert model.learn(1).rollout_buffer.size() == 512


def test_box_actions_start_in_their_range_and_learn_in_its_units():
    env = BanditEnv([1], reward=lambda _, action: -abs(action[0] - 1300))
    env.action_space = spaces.Box(1000, 1400, (1,))
    model = REINFORCE("MlpPolicy", env, n_steps=128, seed=0)
    first = model.learn(1).rollout_buffer.actions
    assert (first.mean(), first.std()) == pytest.approx((1200, 120), abs=25)
    assert model.learn(8000).predict(START, deterministic=True)[0] == pytest.approx(1300, abs=25)


@pytest.mark.parametrize("learning_rate", [None, 0.01])
def test_a_step_that_overshoots_is_shortened_to_the_target_kl(learning_rate):
    model = REINFORCE(
        "MlpPolicy",
        BanditEnv([1], reward=lambda _, action: action),
        learning_rate,
        512,
        normalize_observations=False,
        target_kl=1e-4,
        seed=0,
    )
    before = get_probabilities(model, START)
    after = get_probabilities(model.learn(1), START)
    assert before @ np.log(before / after) == pytest.approx(1e-4, rel=0.2)


def test_a_given_rate_takes_the_formulas_step():
    kwargs = {"optimizer_class": th.optim.SGD, "net_arch": [128, 128]}
    model = perturb_weights(
        REINFORCE("MlpPolicy", NoiseEnv(), 5.0, n_steps=20, policy_kwargs=kwargs, seed=0, **UNSCALED)
    )
    before = {name: tensor.clone() for name, tensor in model.policy.named_parameters() if "value" not in name}
    gradients = run_updates(model).gradients[0]
    for name, start in before.items():
        th.testing.assert_close(model.policy.get_parameter(name), start - 5 * gradients[name])


def test_the_policy_comes_to_rest_while_all_episodes_turn_out_alike():
    model = REINFORCE("MlpPolicy", BanditEnv([4], reward=lambda env, _: env.episode > 1), n_steps=4, seed=0)
    log = LogRecorder(model)
    model.learn(4 * 200)
    assert log["train/learning_rate"][-1] < 1e-4 * max(log["train/learning_rate"])
    assert get_probabilities(model, START) == pytest.approx(0.5, abs=0.3)


@pytest.mark.parametrize(
    ("calls", "factors"),
    [
        ([80], [1, 1, 1, 1, 1, 3 / 4, 2 / 4, 1 / 4]),
        ([40, 40], [1, 1, 1, 1 / 2] * 2),
        ([20, 11, 20, 1, 10], [1] * 8),
    ],
)
def test_the_rate_decays_in_the_second_half_of_a_call(calls, factors):
    def get_rates(calls):
        model = REINFORCE(
            "MlpPolicy",
            BanditEnv([1], reward=lambda env, _: env.episode),
            n_steps=10,
            target_kl=np.inf,
            seed=0,
        )
        log = LogRecorder(model)
        for steps in calls:
            model.learn(steps, reset_num_timesteps=False)
        return np.array(log["train/learning_rate"][:8])

    assert get_rates(calls) / get_rates([200]) == pytest.approx(factors)


def test_a_reward_that_always_comes_is_still_fetched_sooner():
    class Waiting(BanditEnv):
        def step(self, action):
            return START, float(action), bool(action), False, {}

    assert (
        get_probabilities(
            REINFORCE("MlpPolicy", Waiting(), n_steps=32, gamma=0.9, seed=0).learn(2000), START
        )[1]
        > 0.9
    )


def test_the_baseline_knows_the_time_and_the_policy_does_not():
    class Blind(BanditEnv):
        def get_observation(self):
            return START

    model = REINFORCE("MlpPolicy", Blind([50]), n_steps=50, gamma=1, seed=0)
    log = LogRecorder(model)
    model.learn(50 * 60)
    assert log["train/explained_variance"][-1] > 0.999
    assert model.policy.predict_values(th.as_tensor(START[None])).item() == pytest.approx(25.5, abs=2)


@given(st.floats(-9, 0), st.floats(-100, 100), st.integers(0, 1000))
def test_a_term_fitted_while_v_hardly_varied_stays_in_proportion(log_spread, level, seed):
    times, shape = np.arange(200), np.random.default_rng(seed).standard_normal(200)
    values, term = level + 10**log_spread * shape, TimestepBaseline()
    term.max_length.fill_(200)
    term.fit(values, times, 0.99, values + shape, Ranks())  # errors of about 1, in step with v
    assert abs(term.predict(level + shape, times, 0.99)[0]).max() < 5 * abs(shape).max()


def test_the_optimiser_is_soap_unless_the_user_has_chosen_one():
    assert type(REINFORCE("MlpPolicy", NoiseEnv()).policy.optimizer) is SOAP
    chosen = REINFORCE("MlpPolicy", NoiseEnv(), policy_kwargs={"optimizer_class": th.optim.Adam})
    assert type(chosen.policy.optimizer) is th.optim.Adam


def test_a_schedule_that_replaces_the_librarys_is_followed():
    model = REINFORCE("MlpPolicy", NoiseEnv(), baseline_learning_rate=0, seed=0)
    model.lr_schedule, before = lambda _: 0.0, get_weights(model)
    assert np.array_equal(get_weights(model.learn(1)), before)


def test_a_ppo_scripts_batch_is_warned_of_once():
    model = REINFORCE("MlpPolicy", "CartPole-v1", 3e-4, n_steps=2048)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            model.learn(30_000, lambda *_: False)
        REINFORCE("MlpPolicy", "CartPole-v1").learn(30_000, lambda *_: False)
    assert ["only 15 updates" in str(warning.message) for warning in caught] == [True]


@pytest.mark.parametrize("name", ["batch_size", "n_epochs", "gae_lambda", "clip_range"])
def test_ppos_own_arguments_are_answered(name):
    REINFORCE("MlpPolicy", NoiseEnv()).save(file := io.BytesIO())
    for build in (
        lambda **given: REINFORCE("MlpPolicy", NoiseEnv(), **given),
        lambda **given: from_preset("corridor", **given),
        lambda **given: REINFORCE.load(file, **given),
    ):
        with pytest.raises(TypeError, match=f"no {name}. Leave it out"):
            build(**{name: 1})


class OwnExtractor(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("policy", "space", "network", "is_faster"),
    [
        ("MlpPolicy", FAR, {"net_arch": [256, 256]}, True),
        ("MlpLstmPolicy", FAR, {}, True),
        ("MultiInputPolicy", spaces.Dict(a=FAR), {}, True),
        ("LinearPolicy", spaces.Discrete(200_000), {}, True),
        ("PointerPolicy", spaces.Box(0, 1, (3, 2)), {}, True),
        ("MlpPolicy", FAR, {"net_arch": [1024, 1024]}, False),
        ("MlpPolicy", FAR, {"features_extractor_class": OwnExtractor}, False),
        ("MultiInputPolicy", spaces.Dict(a=spaces.Box(0, 255, (1, 36, 36), np.uint8)), {}, False),
    ],
)
def test_which_networks_leave_a_gpu_alone(policy, space, network, is_faster):
    model = REINFORCE(policy, NoiseEnv(space), policy_kwargs=network, device="cpu")
    assert is_faster_on_cpu(model.policy) == is_faster


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
def test_a_small_network_never_touches_the_gpu_that_sb3_finds(policy, monkeypatch, tmp_path):
    expected = REINFORCE(policy, NoiseEnv(), n_steps=20, seed=0, device="cpu").learn(60)
    monkeypatch.setattr("sb3_reinforce.configured.get_device", lambda _: th.device("cuda"))
    model = REINFORCE(policy, NoiseEnv(), n_steps=20, seed=0).learn(60)
    model.save(tmp_path / "model")
    loaded = REINFORCE.load(tmp_path / "model", NoiseEnv())
    assert get_state(model) == get_state(loaded) == get_state(expected)
    assert {model.device.type, loaded.learn(60).device.type} == {"cpu"}


def test_a_call_that_finishes_an_interrupted_one_continues_its_learning_rates():
    def build():
        return REINFORCE("MlpPolicy", make_env(), n_steps=10, target_kl=np.inf, seed=0)

    def make_env():
        return BanditEnv([1], reward=lambda env, _: env.np_random.random())

    expected = LogRecorder(unbroken := build())
    unbroken.learn(200)
    (model := build()).learn(200, lambda *_: model.n_updates < 17).save(file := io.BytesIO())
    log = LogRecorder(resumed := REINFORCE.load(file, make_env(), num_timesteps=170))
    resumed.learn(30, reset_num_timesteps=False)
    assert log["train/learning_rate"] == pytest.approx(expected["train/learning_rate"][17:])


def test_n_steps_is_a_number_that_follows_the_envs_unless_it_was_given():
    for n_steps, expected in ((None, [128, 256]), (128, [128, 128])):
        (model := REINFORCE("MlpPolicy", make_vec_env(NoiseEnv, 4), n_steps=n_steps)).save(
            file := io.BytesIO()
        )
        assert [model.n_steps, REINFORCE.load(file, make_vec_env(NoiseEnv, 2)).n_steps] == expected


def test_consecutive_seeds_share_no_episode():
    def list_starts(seed):
        batch = (
            REINFORCE("MlpPolicy", make_vec_env(NoiseEnv, 8), n_episodes=8, seed=seed).learn(1).rollout_buffer
        )
        return [tuple(observation) for observation in batch.observations[batch.first_steps]]

    assert len({start for seed in range(5) for start in list_starts(seed)}) == 40


@pytest.mark.parametrize(
    ("period", "gamma", "expected"),
    [(1000, None, 0.99992), (200, None, 0.99), (1, None, 0.99), (1000, 0.99, 0.99)],
)
def test_gamma_follows_the_delay_of_rewards_unless_it_was_given(period, gamma, expected):
    env = BanditEnv([1000], reward=lambda env, _: env.t % period == 0)
    log = LogRecorder(model := REINFORCE("MlpPolicy", env, gamma=gamma, seed=0))
    model.learn(2000).save(file := io.BytesIO())
    assert [*log["train/gamma"], REINFORCE.load(file).gamma] == pytest.approx([0.99, expected, expected])


@pytest.mark.parametrize(
    ("length", "end", "bounds", "expected"),
    [
        (200, (False, True), (-2, 2), 0.95),
        (500, (False, True), (-1, 1), 0.98),
        (1000, (False, True), (-1, 1), 0.99),
        (50, (False, True), (-1, 1), 0.99),
        (200, (True, False), (-1, 1), 0.99),
        (200, (False, True), (0, 2), 0.99),
    ],
)
def test_gamma_starts_lower_in_a_continuing_control_task(length, end, bounds, expected):
    env = BanditEnv([length], reward=lambda env, _: env.np_random.random() + 1, end=end)
    env.action_space = spaces.Box(*bounds, (1,))
    log = LogRecorder(model := REINFORCE("MlpPolicy", env, seed=0).learn(1))
    model.learn(1)
    assert log["train/gamma"] == pytest.approx([expected], abs=2e-4)
    model.learner_state.schedule_position += 2000
    assert model.gamma == 0.99


@given(st.lists(st.lists(st.integers(1, 300), max_size=3), min_size=1, max_size=5))
def test_an_episodes_reward_delay_is_its_longest_one(delays):
    batch = EpisodeBatch()
    episodes = [
        np.concatenate([*(np.arange(1, delay + 1) == delay for delay in each), np.zeros(2)])
        for each in delays
    ]
    batch.rewards, batch.episode_lengths = np.concatenate(episodes), np.array(list(map(len, episodes)))
    assert measure_reward_delays(batch).tolist() == [max(each) for each in delays if each]


@pytest.mark.parametrize(
    ("length", "settings", "expected"),
    [(3000, {}, [[0], [1]]), (3000, {"n_steps": 1}, [[0, 1, 2]] * 2), (300, {}, [[0, 1, 2]] * 2)],
)
def test_fewer_envs_play_where_long_episodes_would_leave_few_updates(length, settings, expected):
    model = REINFORCE("LinearPolicy", make_vec_env(lambda: BanditEnv([length]), 3), **settings)
    model.learn(20_000, recorder := BatchRecorder(2))
    assert [batch.episode_envs.tolist() for batch in recorder.batches] == expected
    for batch in recorder.batches:
        assert batch.observations[:, 2].tolist() == batch.times.tolist()
