"""Masks under every policy's name, in training and in evaluation."""

import io
import warnings

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy

from sb3_reinforce import REINFORCE, evaluate_policy
from toys import NoiseEnv, RandomMaskEnv, RecallEnv, make_dummy_vec_env, perturb_weights, run_updates

IMAGE = spaces.Box(0, 255, (1, 36, 36), np.uint8)


@pytest.mark.parametrize(
    ("policy", "arguments"),
    [
        ("MlpPolicy", ()),
        ("CnnPolicy", (IMAGE,)),
        ("MultiInputPolicy", (spaces.Dict(a=spaces.Discrete(2)),)),
        ("LinearPolicy", (spaces.Discrete(4),)),
        ("PointerPolicy", (spaces.Box(0, 1, (3, 2)),)),
        ("MlpLstmPolicy", ()),
        ("MlpLstmPolicy", (None, spaces.MultiDiscrete([2, 4]), (2, 4))),
        ("MlpLstmPolicy", (None, spaces.MultiBinary(3), (2, 2, 2))),
        ("CnnLstmPolicy", (IMAGE,)),
    ],
)
@pytest.mark.parametrize("uses_numpy", [True, False])
def test_no_invalid_action_is_taken_in_training_or_evaluation(policy, arguments, uses_numpy):
    def make():
        return RandomMaskEnv(*arguments)  # which fails on one

    model = REINFORCE(policy, make_vec_env(make, 2), n_steps=16, ent_coef=0.01, seed=0)
    if not uses_numpy:
        model.policy.register_forward_hook(lambda *_: None)
    evaluations = [
        kind(model._wrap_env(make_vec_env(make)), eval_freq=20, verbose=0)
        for kind in (EvalCallback, MaskableEvalCallback)
    ]
    model.learn(100, evaluations)
    assert all(each.model is model and np.isfinite(each.last_mean_reward) for each in evaluations)
    assert np.isfinite(evaluate_policy(model, make_vec_env(make, 2), deterministic=False)).all()


@pytest.mark.parametrize(("space", "mask"), [(None, [0, 1, 0]), (spaces.MultiBinary(2), [0, 1, 1, 0])])
def test_a_forced_action_has_no_gradient_under_an_lstm(space, mask):
    model = REINFORCE(
        "MlpLstmPolicy", ActionMasker(NoiseEnv(None, space), lambda _: mask), n_steps=16, ent_coef=0.1, seed=0
    )
    assert run_updates(perturb_weights(model)).gradients[0]["action_net.weight"].abs().max() == 0


def test_masked_evaluation_keeps_the_lstm_state():
    def make():
        return ActionMasker(RecallEnv(), lambda _: [True, True])

    evaluation = MaskableEvalCallback(
        make_vec_env(make, 3), eval_freq=12_000 // 8, n_eval_episodes=60, verbose=0
    )
    model = REINFORCE("MlpLstmPolicy", make_vec_env(make, 8), n_steps=20, seed=0).learn(12_000, evaluation)
    assert evaluation.last_mean_reward == evaluate_policy(model, make_vec_env(make, 3), 60)[0] == 1


def make_masked_env():
    return ActionMasker(NoiseEnv(), lambda _: [0, 1, 0])


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy", "LinearPolicy"])
@pytest.mark.parametrize("use_masking", [True, False])
def test_a_loaded_model_keeps_its_mode(policy, use_masking):
    model = REINFORCE(policy, make_masked_env(), n_steps=50, seed=0).learn(1, use_masking=use_masking)
    model.save(file := io.BytesIO())
    for each in (model, REINFORCE.load(file, make_masked_env()).learn(1)):
        assert set(each.rollout_buffer.actions) == ({1} if use_masking else {0, 1, 2})


def test_a_class_that_cannot_take_masks_is_refused_unless_they_are_turned_off():
    class Custom(ActorCriticPolicy):
        pass

    model = REINFORCE(Custom, make_masked_env(), n_steps=50, seed=0)
    with pytest.raises(ValueError, match="use_masking=False"):
        model.learn(1)
    assert set(model.learn(1, use_masking=False).rollout_buffer.actions) == {0, 1, 2}


def test_masks_are_never_dropped_in_silence():
    model = REINFORCE("MlpLstmPolicy", make_masked_env(), n_steps=5).learn(1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            model.predict(th.zeros(3).numpy())
    assert ["sb3_reinforce.evaluate_policy" in str(each.message) for each in caught] == [True]
    with pytest.raises(ValueError, match="ActionMasker"):
        evaluate_policy(model, NoiseEnv())
    model.set_env(make_dummy_vec_env(NoiseEnv()))
    with pytest.raises(ValueError, match="ActionMasker"):
        model.learn(1)
