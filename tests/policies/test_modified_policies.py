"""Policies that users copy, save alone, or modify after construction."""

import copy
import io

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import FlattenExtractor
from torch import nn
from torch.overrides import TorchFunctionMode

from sb3_reinforce import REINFORCE, evaluate_policy
from sb3_reinforce.policies.actor import TorchActor
from toys import BanditEnv, NoiseEnv, RandomMaskEnv, get_probabilities, get_state

START = np.array([1, 0, 0], np.float32)
CONTROL = spaces.Box(-1, 1, (2,))


@pytest.mark.parametrize(
    ("policy", "env", "use_sde"),
    [
        ("MlpPolicy", NoiseEnv(), False),
        ("MlpPolicy", NoiseEnv(None, CONTROL), True),
        ("MlpPolicy", RandomMaskEnv(None, spaces.MultiDiscrete([2, 4]), (2, 4)), False),
        ("MlpLstmPolicy", RandomMaskEnv(), False),
    ],
)
def test_a_new_trained_or_loaded_model_can_be_copied_and_its_policy_evaluated(policy, env, use_sde):
    model = REINFORCE(policy, env, n_steps=8, use_sde=use_sde, seed=0)
    assert get_state(copy.deepcopy(model)) == get_state(model)
    model.learn(30, lambda *_: True).save(file := io.BytesIO())
    for original in (model, REINFORCE.load(file, env)):
        before, duplicate = get_state(original), copy.deepcopy(original)
        assert get_state(duplicate) == before != get_state(duplicate.learn(30))
        assert get_state(original) == before
        assert np.isfinite(evaluate_policy(copy.deepcopy(original.policy), env, warn=False)).all()


def test_a_policy_that_was_loaded_alone_is_not_changed_by_its_use(tmp_path):
    model = REINFORCE("MlpPolicy", "CartPole-v1", seed=0).learn(2000)
    model.policy.save(tmp_path / "policy")
    policy, observations = ActorCriticPolicy.load(tmp_path / "policy"), th.randn(10_000, 4)
    probabilities = (
        each.get_distribution(observations).distribution.probs for each in (policy, model.policy)
    )
    assert th.equal(*probabilities)
    th.testing.assert_close(policy.state_dict(), model.policy.state_dict())


class NegatingExtractor(FlattenExtractor):
    def forward(self, observations):
        return -super().forward(observations)


def make_sign_model():
    """Return a model whose action is 1 if its first feature is positive, and else 0."""
    model = REINFORCE("MlpPolicy", BanditEnv([1]), 0, n_steps=200, policy_kwargs={"net_arch": []}, seed=0)
    model.policy.action_net.weight.data[:] = th.tensor([[0, 0, 0], [50, 0, 0]])
    return model


def test_a_replaced_extractor_is_used_in_training_and_by_predict():
    model = make_sign_model()
    model.policy.features_extractor = NegatingExtractor(model.observation_space)
    assert {*model.learn(1).rollout_buffer.actions, int(model.predict(START)[0])} == {0}


def test_a_dropout_that_is_appended_later_is_off():
    model = make_sign_model()
    model.policy.mlp_extractor.policy_net.append(nn.Dropout(0.9))
    assert set(model.learn(1).rollout_buffer.actions) == {1}


def test_a_global_forward_hook_is_honoured():
    model = make_sign_model()
    head = model.policy.action_net
    with nn.modules.module.register_module_forward_hook(
        lambda module, _, out: -out if module is head else None
    ):
        assert set(model.learn(1).rollout_buffer.actions) == {0}


def test_it_learns_alike_without_the_numpy_backend():
    class TorchOnly(REINFORCE):
        _make_actor = TorchActor

    def train(algorithm):
        env = BanditEnv([2], reward=lambda env, action: action == env.t - 1)
        return algorithm("MlpPolicy", env, n_steps=100, seed=0).learn(3000)

    for model in map(train, (TorchOnly, REINFORCE)):
        assert min(get_probabilities(model, [1, 0, t])[t] for t in range(2)) > 0.95


class Float64Detector(TorchFunctionMode):
    """Records the calls that would put a float64 tensor on the policy's device."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        result, kwargs = function(*args, **(kwargs or {})), kwargs or {}
        names_device = kwargs.get("device") or function is th.Tensor.to
        if names_device and getattr(result, "dtype", None) == th.float64:
            self.calls.append(function)
        return result


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy"])
@pytest.mark.parametrize("actor", [TorchActor, REINFORCE._make_actor])
def test_no_float64_tensor_reaches_the_policys_device(policy, actor):
    box = spaces.Box(-1, 1, (2,), np.float64)
    model = REINFORCE(policy, NoiseEnv(box, box), n_steps=8, seed=0)
    model._make_actor = actor
    with Float64Detector() as detector:
        model.learn(30).predict(box.sample())
        assert detector.calls == []
        th.as_tensor(box.sample(), device="cpu")
    assert len(detector.calls) == 1
    assert {each.dtype for each in model.policy.to("meta").state_dict().values() if each.is_meta} == {
        th.float32
    }
