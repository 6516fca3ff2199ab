import copy
import io

import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecNormalize

from sb3_reinforce import REINFORCE, from_preset, make_batched_env
from sb3_reinforce.features import Standardize
from toys import BanditEnv, NoiseEnv, UndeclaredWrapper, get_state, make_dummy_vec_env

INVALID = {
    "learning_rate": [-1e-3, np.nan, "1e-3", lambda _: -1],
    "baseline_learning_rate": [-1, np.inf, [0.1]],
    "n_steps": [0, 2.5, True],
    "n_episodes": [0, -3, "8"],
    "baseline_steps": [0],
    "gamma": [1.01, -0.1, np.nan],
    "use_baseline": ["False", None],
    "discount_gradient": [2],
    "normalize_advantage": ["no"],
    "normalize_observations": ["no"],
    "estimator": ["gae", None],
    "ent_coef": [np.nan, "auto"],
    "barrier_coef": [-0.1, lambda _: np.nan],
    "vf_coef": [-1],
    "max_grad_norm": [0, -1],
    "target_kl": [0, -0.1, "0.01"],
    "episode_limit": [0, 1.5],
    "sde_sample_freq": [-2],
    "seed": [-1, 0.5, 2**32],
}


@pytest.fixture(scope="module")
def saved():
    REINFORCE("MlpPolicy", NoiseEnv()).save(file := io.BytesIO())
    return file


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in INVALID.items() for value in values]
)
def test_a_wrong_setting_is_named_at_construction_and_on_load(name, value, saved):
    with pytest.raises((ValueError, TypeError), match=name):
        REINFORCE("MlpPolicy", NoiseEnv(), **{name: value})
    with pytest.raises((ValueError, TypeError), match=name):
        REINFORCE.load(saved, **{name: value})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (
            lambda: REINFORCE("MlpPolicy", NoiseEnv(), estimator="trajectory", discount_gradient=True),
            "already includes",
        ),
        (lambda: REINFORCE("MlpPolicy", "Pendulum-v1", estimator="all_actions"), "Discrete actions"),
        (lambda: REINFORCE("MlpPolicy", "Pendulum-v1", barrier_coef=0.1), "use ent_coef"),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv(), estimator="reward-to-go"), "Did you mean 'reward_to_go'"),
        (lambda: REINFORCE("MLPPolicy", NoiseEnv()), "Did you mean 'MlpPolicy'"),
        (lambda: REINFORCE(dict, NoiseEnv()), "actor-critic policy"),
        (lambda: REINFORCE("MlpPolicy", None), "env is None"),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv(), stats_window_size=0), "stats_window_size"),
        (lambda: REINFORCE("MaskableMlpPolicy", "Pendulum-v1"), "discrete actions"),
        (lambda: REINFORCE("MlpLstmPolicy", NoiseEnv(spaces.Dict(a=spaces.Discrete(2)))), "MultiInput"),
        (lambda: REINFORCE("LinearPolicy", "Pendulum-v1"), "Discrete actions"),
        (
            lambda: REINFORCE("LinearPolicy", NoiseEnv(), policy_kwargs={"initial_preferences": [0, 1]}),
            "shape",
        ),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv(None, spaces.Discrete(3, start=-1))), "TransformAction"),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv(None, spaces.MultiDiscrete([2], start=[1]))), "start at 0"),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv(spaces.Sequence(spaces.Discrete(2)))), "space Sequence"),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv(spaces.Graph(spaces.Discrete(2), None))), "space Graph"),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv(spaces.MultiDiscrete([[2, 2]]))), "one dimension"),
        (
            lambda: REINFORCE("MultiInputPolicy", NoiseEnv(spaces.Dict(a=spaces.Discrete(3, start=1)))),
            "start at 0",
        ),
        (lambda: REINFORCE("MlpPolicy", "Blackjack-v1"), "FlattenObservation"),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv()).learn(-1), "total_timesteps"),
        (lambda: REINFORCE("MlpPolicy", NoiseEnv()).learn(10, log_interval=0), "log_interval"),
        (lambda: make_batched_env("CartPole-v1", 0), "n_envs"),
        (lambda: from_preset("pnog"), "Did you mean 'pong'"),
        (lambda: from_preset("cartpole-v1"), "Did you mean 'CartPole-v1'"),
        (lambda: from_preset("corridor", gama=1), "Did you mean 'gamma'"),
        (lambda: from_preset("maze", {"maze_sed": 1}), "Did you mean 'maze_seed'"),
        (lambda: from_preset("corridor", policy_kwargs={"netarch": []}), "Did you mean 'net_arch'"),
    ],
)
def test_the_message_names_the_remedy(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_load_refuses_what_the_saved_network_cannot_do(saved):
    with pytest.raises(ValueError, match="all_actions"):
        REINFORCE.load(saved, estimator="all_actions")
    with pytest.raises(ValueError, match="Did you mean 'learning_rate'"):
        REINFORCE.load(saved, learningrate=0.1)
    with pytest.raises(ValueError, match="set_env"):
        REINFORCE.load(saved).learn(1)


def test_numbers_of_any_type_give_the_same_model():
    plain = REINFORCE("MlpPolicy", NoiseEnv(), 3e-3, n_steps=10, gamma=1.0, max_grad_norm=None, seed=3).learn(
        100
    )
    odd = {
        "n_steps": 1e1,
        "gamma": np.float32(1),
        "max_grad_norm": np.inf,
        "seed": np.int8(3),
        "use_baseline": np.True_,
    }
    model = REINFORCE("MlpPolicy", NoiseEnv(), lambda _: np.float64(3e-3), **odd).learn(1e2)
    assert get_state(model) == get_state(plain)


class Breaking(BanditEnv):
    """Returns `value` as its `part`, from the step `at` of an episode on, once it is `broken`."""

    broken = False

    def __init__(self, part, value, at=2):
        super().__init__([3])
        self.part, self.value, self.at = part, value, at

    def step(self, action):
        observation, reward, *rest = super().step(action)
        if self.broken and self.t == self.at:
            return (
                (observation + self.value, reward, *rest)
                if self.part == "observation"
                else (observation, self.value, *rest)
            )
        return observation, reward + action, *rest


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("part", ["observation", "reward"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("path", ["NumPy", "own forward", "VecNormalize"])
def test_a_non_finite_value_changes_nothing(part, value, path):
    env = Breaking(part, value)
    vec_env = VecNormalize(make_dummy_vec_env(env)) if path == "VecNormalize" else env
    model = REINFORCE(
        "MlpPolicy", vec_env, n_steps=6, policy_kwargs={"features_extractor_class": Standardize}, seed=0
    )
    if path == "own forward":
        model.policy.register_forward_hook(lambda *_: None)
    before = get_state(model.learn(30))
    env.broken = True
    with pytest.raises(ValueError, match=f"NaN or infinite {part}"):
        model.learn(30)
    assert get_state(model) == before
    env.broken = False
    assert np.isfinite(get_state(model.learn(30))).all()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_vec_normalize_never_keeps_a_nan_from_a_discarded_step():
    playing, discarded = BanditEnv([3]), Breaking("reward", np.nan, at=3)
    env = VecNormalize(UndeclaredWrapper(make_dummy_vec_env(playing, discarded)))
    model = REINFORCE("MlpPolicy", env, n_episodes=1).learn(0)
    discarded.broken, before = True, copy.deepcopy(vars(env.ret_rms))
    env.norm_reward = False
    with pytest.raises(ValueError, match="NaN"):
        model.learn(1)
    assert vars(env.ret_rms) == before


@pytest.mark.parametrize("name", ["action_net.bias", "value_net.bias"])
def test_a_non_finite_gradient_changes_nothing(name):
    model = REINFORCE(
        "MlpPolicy", NoiseEnv(), n_steps=6, policy_kwargs={"features_extractor_class": Standardize}, seed=0
    )
    before = get_state(model.learn(30))
    model.policy.get_parameter(name).register_hook(lambda gradient: gradient * np.nan)
    with pytest.raises(ValueError, match="gradient is NaN"):
        model.learn(30)
    assert get_state(model) == before
