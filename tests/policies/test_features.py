"""`LinearPolicy` with the book's x(s, a)."""

import io

import gymnasium as gym
import numpy as np
import pytest
import torch as th

from sb3_reinforce import REINFORCE
from sb3_reinforce.book import exact_gradient
from toys import get_probabilities

BOOK = {
    "learning_rate": 2**-6,
    "n_episodes": 1,
    "gamma": 1,
    "normalize_advantage": False,
    "max_grad_norm": None,
}


def build(features, env="ShortCorridor-v0", theta=0.0, **settings):
    kwargs = {"features": features, "initial_preferences": theta}
    return REINFORCE("LinearPolicy", env, policy_kwargs=kwargs, seed=0, **settings)


def test_a_step_is_the_books_formula():
    x = np.array([[[0, 1, 2], [1, 0, 0]], [[0, 1, -1], [1, 0, 3]], [[0, 1, 0], [1, 0, 1]], [[0] * 3] * 2])
    theta = np.array([0.2, -0.1, 0.3])
    model = build(
        lambda state: x[state], gym.make("ShortCorridor-v0", observe_state=True), theta, **BOOK
    ).learn(1)
    batch = model.rollout_buffer
    probs = np.exp(x @ theta) / np.exp(x @ theta).sum(1, keepdims=True)
    eligibilities = [
        x[s, a] - probs[s] @ x[s] for s, a in zip(batch.observations, batch.actions, strict=True)
    ]
    step = 2**-6 * np.arange(-batch.size(), 0) @ eligibilities
    assert model.policy.action_net.weight.tolist() == pytest.approx(theta + step, rel=1e-4)


def test_the_books_two_vectors():
    model = build(lambda _: [[0, 1], [1, 0]], theta=np.log([0.3, 0.7]), gamma=1)
    assert exact_gradient("ShortCorridor-v0", model)["action_net.weight"] == pytest.approx(
        [8.476, -8.476], abs=1e-3
    )
    model.learn(30_000).save(file := io.BytesIO())
    assert get_probabilities(REINFORCE.load(file), 0)[1] == pytest.approx(0.586, abs=0.1)


@pytest.mark.parametrize(
    "space",
    [gym.spaces.Box(1, 9, (2, 2)), gym.spaces.MultiDiscrete([3, 4]), gym.spaces.MultiBinary(3)],
    ids=str,
)
def test_the_function_gets_the_observation_as_the_env_gave_it(space):
    def features(observation):
        assert observation in space
        return [[0], [observation.sum()]]

    space.seed(0)
    env = gym.wrappers.TransformObservation(gym.make("ShortCorridor-v0"), lambda _: space.sample(), space)
    model = build(features, env, [0.05], learning_rate=0).learn(1)
    observation = model.rollout_buffer.observations[0]
    assert get_probabilities(model, observation)[1] == pytest.approx(
        1 / (1 + np.exp(-0.05 * observation.sum()))
    )


@pytest.mark.parametrize(
    ("features", "theta", "message"),
    [
        (np.eye(2), 0, "must be a function"),
        (lambda _: [1, 0], 0, "a row for each of 2 actions"),
        (lambda _: np.eye(3), 0, "a row for each of 2 actions"),
        (lambda _: [[np.nan], [0]], 0, "must be finite"),
        (lambda _: np.eye(2), [0, 0, 0], "initial_preferences"),
    ],
)
def test_bad_features_are_refused(features, theta, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build(features, theta=theta)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_is_refused_since_it_would_be_constant():
    with pytest.raises(RuntimeError, match="can't be exported"):
        th.jit.trace(build(lambda _: np.eye(2)).policy, th.zeros(1))
