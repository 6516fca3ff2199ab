"""The faster predictor of `evaluate_policy` and `EvalCallback`, against SB3's own evaluation."""

from functools import partial
from unittest import mock

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from sb3_contrib.common.maskable import evaluation as masked_evaluation
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common import evaluation
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.policies import ActorCriticPolicy

from benchmarks.toys import make_dict_cartpole
from sb3_reinforce import REINFORCE, evaluate_policy
from sb3_reinforce.integrations.evaluation import run_evaluation
from toys import get_probabilities, perturb_weights


def make_masked_acrobot():
    def get_masks(env):
        return [env.unwrapped.state[0] > 0, True, env.unwrapped.state[1] > 0]

    return ActionMasker(gym.make("Acrobot-v1", max_episode_steps=30), get_masks)


def record_actions(evaluate, model, env, **kwargs):
    actions = []
    evaluate(
        model,
        make_vec_env(env, 2, seed=1),
        2,
        callback=lambda values, _: actions.append(values["actions"].tolist()),
        **kwargs,
    )
    return actions


@pytest.mark.parametrize(
    ("policy", "env"),
    [
        ("MlpPolicy", "CartPole-v1"),
        ("MlpPolicy", "Pendulum-v1"),
        ("LinearPolicy", "FrozenLake-v1"),
        ("MultiInputPolicy", make_dict_cartpole),
        ("MlpPolicy", make_masked_acrobot),
    ],
)
def test_greedy_actions_equal_sb3s_without_its_predict(policy, env):
    model = perturb_weights(REINFORCE(policy, make_vec_env(env), n_steps=50, seed=0).learn(1), scale=1)
    evaluate = (masked_evaluation if model.uses_masks else evaluation).evaluate_policy
    expected, rng_state = record_actions(evaluate, model, env), th.get_rng_state()
    with mock.patch("sb3_reinforce.base.downcast_floats", side_effect=AssertionError("predict was called")):
        assert record_actions(evaluate_policy, model, env) == expected
    assert th.get_rng_state().equal(rng_state)


def test_logits_that_tie_after_the_softmax_give_sb3s_action():
    model = REINFORCE("MlpPolicy", "CartPole-v1", seed=0)
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data[1] = 1e-9
    actions = record_actions(evaluate_policy, model, "CartPole-v1")
    assert actions == record_actions(evaluation.evaluate_policy, model, "CartPole-v1")
    assert not np.any(actions)


def test_sampled_actions_have_the_policys_probabilities_and_differ_between_calls():
    model = REINFORCE("MlpPolicy", "ShortCorridor-v0", seed=0)
    model.policy.action_net.bias.data[1] = 3
    first, second = (
        record_actions(evaluate_policy, model, "ShortCorridor-v0", deterministic=False) for _ in range(2)
    )
    expected = get_probabilities(model, model.env.reset()[0])[1]
    assert first != second
    assert np.mean(first + second) == pytest.approx(expected, abs=0.04)


class AlwaysRightPolicy(ActorCriticPolicy):
    def _predict(self, observation, deterministic=False):
        return th.ones(len(observation), dtype=th.long)


class AlwaysRightModel(REINFORCE):
    def predict(self, observation, *args, **kwargs):
        return np.ones(len(observation), int), None


@pytest.mark.parametrize(
    ("algorithm", "policy"), [(REINFORCE, AlwaysRightPolicy), (AlwaysRightModel, "MlpPolicy")]
)
def test_an_overridden_predict_is_used(algorithm, policy):
    model = algorithm(policy, "CartPole-v1", seed=0)
    model.policy.action_net.bias.data[0] = 5
    assert np.all(record_actions(evaluate_policy, model, "CartPole-v1"))


def test_each_evaluation_of_a_callback_has_the_latest_weights(tmp_path):
    class SeededEvaluation(EvalCallback):
        def _on_step(self):
            self.eval_env.seed(1)
            if self.n_calls % self.eval_freq == 0:
                expected.append(evaluation.evaluate_policy(model, make_vec_env("CartPole-v1", seed=1), 1)[0])
            return super()._on_step()

    model, expected = REINFORCE("MlpPolicy", "CartPole-v1", n_steps=100, seed=0), []
    callback = SeededEvaluation(
        make_vec_env("CartPole-v1"), n_eval_episodes=1, eval_freq=300, log_path=tmp_path, verbose=0
    )
    model.learn(1000, callback)
    assert np.ravel(callback.evaluations_results).tolist() == expected
    assert len(set(expected)) > 1


def test_the_masks_of_the_observation_apply_where_the_evaluation_passes_none():
    def make_env():
        env, mask = gym.make("CartPole-v1"), np.array([0, 1], np.int8)
        space = gym.spaces.Dict(state=env.observation_space, action_mask=gym.spaces.MultiBinary(2))
        return gym.wrappers.TransformObservation(env, lambda obs: {"state": obs, "action_mask": mask}, space)

    model = REINFORCE("MultiInputPolicy", make_env(), n_steps=10, seed=0).learn(1)
    model.policy.action_net.bias.data[0] = 5
    assert np.all(record_actions(partial(run_evaluation, evaluation.evaluate_policy), model, make_env))
