"""A run that can't learn says why, and one that learns says nothing."""

import warnings

import numpy as np
import pytest
from gymnasium import spaces

from sb3_reinforce import REINFORCE, diagnostics
from toys import BanditEnv, LogRecorder, UndeclaredWrapper, make_dummy_vec_env


@pytest.fixture(autouse=True)
def shorten_symptoms(monkeypatch):
    monkeypatch.setattr(diagnostics, "MIN_UPDATES", 10)
    monkeypatch.setattr(diagnostics, "MIN_STEPS", 300)


def list_warnings(model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            model.learn(600)
    texts = {text: key for key, text in diagnostics.MESSAGES.items()}
    return [texts[str(warning.message)] for warning in caught]


def test_equal_returns_are_named_once():
    assert list_warnings(REINFORCE("MlpPolicy", BanditEnv(), n_steps=20, seed=0)) == ["equal_returns"]


def test_equal_returns_of_a_solved_task_are_not():
    env = BanditEnv([1], reward=lambda env, action: action or env.episode > 100)
    assert list_warnings(REINFORCE("MlpPolicy", env, n_steps=20, seed=0)) == []


@pytest.mark.parametrize("is_rising", [False, True])
def test_clipped_actions_are_named_unless_the_return_rises(is_rising):
    env = BanditEnv([1], reward=lambda env, _: env.episode % 2 + is_rising * env.episode)
    env.action_space = spaces.Box(-1, 1, (1,))
    model = REINFORCE("MlpPolicy", env, 0, n_steps=20, policy_kwargs={"log_std_init": 12}, seed=0)
    assert list_warnings(model) == ([] if is_rising else ["clipped_actions"])


@pytest.mark.parametrize(
    ("wrap", "expected"), [(UndeclaredWrapper, ["discarded_steps"]), (lambda env: env, [])]
)
def test_discarded_steps_are_named(wrap, expected):
    envs = [BanditEnv([length], reward=lambda env, _: env.episode % 2) for length in (1, 1, 9)]
    assert (
        list_warnings(REINFORCE("MlpPolicy", wrap(make_dummy_vec_env(*envs)), n_steps=1, seed=0)) == expected
    )


def test_the_std_of_the_returns_is_logged():
    log = LogRecorder(model := REINFORCE("MlpPolicy", BanditEnv([1, 2, 6]), n_episodes=3))
    model.learn(1)
    assert log["rollout/ep_rew_std"][0] == pytest.approx(np.std([1, 2, 6]))
