"""The KL penalty towards a reference policy."""

import io
import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from sb3_reinforce import REINFORCE
from sb3_reinforce.update import Baseline
from toys import (
    UNSCALED,
    BanditEnv,
    LogRecorder,
    NoiseEnv,
    RandomMaskEnv,
    get_state,
    perturb_weights,
    run_updates,
)

LENGTH, TOKEN_COUNT, BETA = 3, 3, 0.5
SEQUENCES = np.array(list(itertools.product(range(TOKEN_COUNT), repeat=LENGTH)))
REWARDS = np.random.default_rng(0).normal(size=len(SEQUENCES))
PREFIX_COUNT = 1 + TOKEN_COUNT + TOKEN_COUNT**2


class SequenceEnv(gym.vector.VectorEnv):
    """Observes the index of the prefix in a tree, and pays `REWARDS` at the end."""

    single_observation_space, single_action_space = (
        spaces.Discrete(PREFIX_COUNT),
        spaces.Discrete(TOKEN_COUNT),
    )
    num_envs = 256

    def reset(self, *, seed=None, options=None):
        self.nodes = np.zeros(self.num_envs, int)
        return self.nodes, {}

    def step(self, tokens):
        self.nodes = TOKEN_COUNT * self.nodes + 1 + tokens
        is_last = self.nodes >= PREFIX_COUNT
        return (
            self.nodes * ~is_last,
            REWARDS[self.nodes - PREFIX_COUNT] * is_last,
            is_last,
            is_last & False,
            {},
        )


def compute_sequence_log_probs(policy):
    log_probs = policy.get_distribution(th.arange(PREFIX_COUNT)).distribution.logits
    nodes, total = np.zeros(len(SEQUENCES), int), 0
    for tokens in SEQUENCES.T:
        nodes, total = TOKEN_COUNT * nodes + 1 + tokens, total + log_probs[nodes, tokens]
    return total


def make_prior():
    return perturb_weights(REINFORCE("MlpPolicy", SequenceEnv(), seed=1, device="cpu"), 1)


@pytest.mark.parametrize("settings", [{}, {"group_size": 4, "use_baseline": False}], ids=str)
def test_the_mean_update_is_the_exact_gradient(settings):
    kwargs = {"initial_preferences": np.random.default_rng(1).normal(size=(PREFIX_COUNT, TOKEN_COUNT))}
    options = {"kl_coef": BETA, "reference_policy": (prior := make_prior()), "policy_kwargs": kwargs}
    model = REINFORCE(
        "LinearPolicy", SequenceEnv(), 0, n_episodes=256, gamma=1, seed=0, **options, **UNSCALED, **settings
    )
    log = LogRecorder(model)
    samples = np.array([-each["action_net.weight"].numpy() for each in run_updates(model, 60).gradients])
    log_probs = compute_sequence_log_probs(model.policy)
    divergence = log_probs.exp() @ (log_probs - compute_sequence_log_probs(prior.policy))
    objective = log_probs.exp() @ th.as_tensor(REWARDS).float() - BETA * divergence
    expected = th.autograd.grad(objective, model.policy.action_net.weight)[0].numpy()
    assert abs((samples.mean(0) - expected) / (samples.std(0) / 60**0.5)).max() < 4
    assert np.linalg.norm(samples.mean(0) - expected) < 0.1 * np.linalg.norm(expected)
    assert np.mean(log["train/reference_kl"]) == pytest.approx(divergence.item(), rel=0.05)
    assert np.mean(log["rollout/ep_rew_mean"]) == pytest.approx(
        log_probs.exp().detach().numpy() @ REWARDS, abs=0.05
    )


def test_fine_tuning_with_no_other_setting_reaches_the_exact_optimum():
    model = REINFORCE("MlpPolicy", SequenceEnv(), gamma=1, kl_coef=BETA, seed=0)
    model.policy.load_state_dict(make_prior().policy.state_dict())
    optimum = (compute_sequence_log_probs(model.policy) + th.as_tensor(REWARDS) / BETA).log_softmax(0)
    log_probs = compute_sequence_log_probs(model.learn(120_000).policy)
    assert log_probs.double().exp() @ (log_probs - optimum) < 0.01


CASES = {
    "box": ("MlpPolicy", lambda: NoiseEnv(None, spaces.Box(0, 9, (2,))), {}),
    "sde": ("MlpPolicy", lambda: NoiseEnv(None, spaces.Box(-1, 1, (2,))), {"use_sde": True}),
    "bits": ("MlpPolicy", lambda: NoiseEnv(None, spaces.MultiBinary(3)), {}),
    "masks": ("MlpPolicy", lambda: RandomMaskEnv(None, spaces.MultiDiscrete([3, 4]), (3, 4)), {}),
    "lstm": ("MlpLstmPolicy", RandomMaskEnv, {"group_size": 2}),
    "attention": (
        "AttentionPolicy",
        lambda: RandomMaskEnv(spaces.Box(0, 9, (3, 2))),
        {"policy_kwargs": {"depth": 1}},
    ),
}


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_the_reference_stays_frozen_and_survives_a_resume(case, is_given):
    policy, make_env, settings = CASES[case]
    reference = REINFORCE(policy, make_env(), seed=0, device="cpu", **settings) if is_given else None
    model = REINFORCE(
        policy,
        make_env(),
        n_steps=16,
        kl_coef=1,
        reference_policy=reference,
        seed=0,
        device="cpu",
        **settings,
    )
    log, initial = (
        LogRecorder(model),
        {name: each.clone() for name, each in model.policy.state_dict().items()},
    )
    model.learn(50).save(file := io.BytesIO())
    assert log["train/reference_kl"][0] == pytest.approx(0, abs=1e-5)
    assert abs(log["train/reference_kl"][-1]) > 1e-5
    loaded = REINFORCE.load(file, make_env(), "cpu")
    for each in (model, loaded):
        each.set_random_seed(1)
        th.testing.assert_close(
            each.learn(30, reset_num_timesteps=False).get_reference().state_dict(), initial
        )
    assert get_state(loaded) == get_state(model)


def test_a_reference_of_another_algorithm_gets_the_masks_and_is_left_alone():
    prior = PPO("MlpPolicy", NoiseEnv(), n_steps=8, batch_size=8, n_epochs=1, seed=0, device="cpu").learn(8)
    log = LogRecorder(
        model := REINFORCE("MlpPolicy", RandomMaskEnv(), kl_coef=1, reference_policy=prior, seed=0)
    )
    model.learn(1)
    assert log["train/reference_kl"] == pytest.approx([0], abs=0.02)  # about 2.6 without masks
    assert all(parameter.requires_grad for parameter in prior.policy.parameters())


def test_a_schedule_gets_the_progress():
    progress = []
    REINFORCE("MlpPolicy", SequenceEnv(), kl_coef=lambda value: progress.append(value) or 1).learn(2 * 768)
    assert progress[-2:] == [0.5, 0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kl_coef": -1}, "kl_coef must be"),
        ({"reference_policy": "prior.zip"}, "reference_policy must be an actor-critic policy"),
        ({"reference_policy": make_prior()}, r"reference_policy has the spaces \(Discrete\(13\)"),
    ],
)
def test_bad_settings_are_rejected(settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        REINFORCE("MlpPolicy", NoiseEnv(), **settings)


@pytest.mark.parametrize(
    ("kl_coef", "n_envs", "expected"), [(0.0, 32, 0.01), (0.5, 1, 0.01), (0.5, 32, 0.04), (0.5, 100, 0.08)]
)
def test_the_kl_limit_grows_with_the_batch_only_under_a_kl_penalty(kl_coef, n_envs, expected):
    class LimitRecorder(Baseline):
        def begin(self, update):
            limits.append(update.target_kl)

    env, limits = make_vec_env(lambda: BanditEnv([64]), n_envs), []
    REINFORCE("MlpPolicy", env, n_steps=64, kl_coef=kl_coef, baseline=LimitRecorder(), seed=0).learn(1)
    assert limits == [pytest.approx(expected)]
