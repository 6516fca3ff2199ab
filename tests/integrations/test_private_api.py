"""Each test fails, and names the member, if a new release of a library changes a private one that we use."""

import inspect
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from torch import nn

from sb3_reinforce.integrations import private_api
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from sb3_reinforce.policies.categorical import FastCategorical
from toys import NoiseEnv, ScriptedEnv

# The protected methods that our subclasses override or call, with their parameters.
METHODS = {
    A2C: {
        "_setup_model": "self",
        "_setup_lr_schedule": "self",
        "_setup_learn": "self total_timesteps callback reset_num_timesteps tb_log_name progress_bar",
        "_wrap_env": "env verbose monitor_wrapper",
        "_maybe_recommend_cpu": "self mlp_class_name",
        "_update_current_progress_remaining": "self num_timesteps total_timesteps",
        "_update_info_buffer": "self infos dones",
        "_excluded_save_params": "self",
        "_get_torch_save_params": "self",
    },
    ActorCriticPolicy: {
        "_build": "self lr_schedule",
        "_build_mlp_extractor": "self",
        "_get_constructor_parameters": "self",
        "_get_action_dist_from_latent": "self latent_pi",
        "_dummy_schedule": "progress_remaining",
    },
    MaskableActorCriticPolicy: {
        "_build": "self lr_schedule",
        "_get_action_dist_from_latent": "self latent_pi",
    },
    RecurrentActorCriticPolicy: {"_process_sequence": "features lstm_states episode_starts lstm"},
    DummyVecEnv: {"_reset_seeds": "self", "_reset_options": "self", "_get_indices": "self indices"},
    BaseCallback: dict.fromkeys(
        ("_init_callback", "_on_training_start", "_on_step", "_on_rollout_end"), "self"
    ),
}
MODEL_ATTRIBUTES = (
    "_n_updates _episode_num _last_obs _last_episode_starts _total_timesteps _current_progress_remaining "
    "_stats_window_size _vec_normalize_env"
)


@pytest.mark.parametrize(("owner", "name"), [(owner, name) for owner in METHODS for name in METHODS[owner]])
def test_a_protected_method_has_the_expected_parameters(owner, name):
    assert " ".join(inspect.signature(getattr(owner, name)).parameters) == METHODS[owner][name]


def test_the_protected_attributes_exist():
    model = A2C("MlpPolicy", NoiseEnv())
    assert set(MODEL_ATTRIBUTES.split()) - vars(model).keys() == set()
    assert {"_seeds", "_options"} - vars(model.env).keys() == set()
    assert getattr(gym.wrappers.TimeLimit(NoiseEnv(), 7), private_api.TIME_LIMIT_ATTRIBUTE) == 7


@pytest.mark.parametrize(
    "kind", ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
)
@pytest.mark.parametrize("is_global", [False, True])
def test_has_hooks_finds_every_kind(kind, is_global):
    layer = nn.Tanh()
    register = (
        getattr(nn.modules.module, f"register_module_{kind}")
        if is_global
        else getattr(layer, f"register_{kind}")
    )
    with register(lambda *_: None):
        assert private_api.has_hooks(layer)
    assert not private_api.has_hooks(layer)


@pytest.mark.parametrize("name", private_api.POLICY_FORWARD_METHODS + private_api.POLICY_PREDICT_METHODS)
def test_a_method_whose_overrides_are_detected_exists(name):
    assert callable(getattr(RecurrentActorCriticPolicy, name))


def test_a_patch_of_sb3s_own_class_counts_as_an_override(monkeypatch):
    policy = A2C("MlpPolicy", NoiseEnv()).policy
    assert ActorCriticAdapter(policy).overrides == set()
    monkeypatch.setattr(ActorCriticPolicy, "evaluate_actions", lambda *_: None)
    assert ActorCriticAdapter(policy).overrides == {"evaluate_actions"}


def test_fast_categorical_has_the_attributes_of_torchs():
    fast, plain = (kind(logits=th.zeros(2, 3)) for kind in (FastCategorical, th.distributions.Categorical))
    assert vars(plain).keys() - vars(fast).keys() == set()
    assert fast.param_shape == plain.param_shape


def test_foreach_applies_an_operation_to_each_tensor():
    roots = private_api.foreach.sqrt([th.tensor(4.0), th.tensor(9.0)])
    assert private_api.foreach.lerp(roots, private_api.foreach.mul(roots, roots), 0.5) == (3, 6)


def test_unwrap_compiled_returns_the_original_module():
    assert private_api.unwrap_compiled(th.compile(layer := nn.Tanh(), backend="eager")) is layer


def test_a_cpu_module_stays_as_it_is_when_its_parent_moves():
    (child := private_api.CpuModule()).register_buffer("sums", th.zeros(1, dtype=th.float64))
    nn.Sequential(child).to("meta", th.float32)
    assert (child.sums.is_cpu, child.sums.dtype) == (True, th.float64)


def test_cast_features_dim_gives_a_python_int():
    private_api.cast_features_dim(extractor := FlattenExtractor(gym.spaces.MultiDiscrete([2, 3])))
    assert (type(extractor.features_dim), extractor.features_dim) == (int, 5)


def test_save_observation_and_stack_observations_fill_a_row_for_each_env():
    env = DummyVecEnv([ScriptedEnv] * 2)
    private_api.save_observation(env, 1, [1, 2, 3])
    stacked = private_api.stack_observations([np.zeros(3), np.array([1, 2, 3])], env.observation_space)
    assert env.buf_obs[None].tolist() == stacked.tolist() == [[0, 0, 0], [1, 2, 3]]


def get_seed(env):
    return env.np_random_seed


def test_set_reset_seeds_and_call_in_workers_reach_each_process():
    env = SubprocVecEnv([partial(ScriptedEnv, [1])] * 2, start_method="fork")
    private_api.set_reset_seeds(env, [9, 4])
    env.reset()
    assert private_api.call_in_workers(env, get_seed) == [9, 4]
    env.close()
