"""sb3-contrib's masks and LSTMs."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib.common.envs import InvalidActionEnvDiscrete
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate_with_masks
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from sb3_reinforce import REINFORCE, make_batched_env
from sb3_reinforce.features import Standardize
from sb3_reinforce.policies import evaluator
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from toys import (
    UNSCALED,
    NoiseEnv,
    RandomMaskEnv,
    RecallEnv,
    UndeclaredWrapper,
    make_dummy_vec_env,
    perturb_weights,
    run_updates,
)


@pytest.mark.parametrize(
    ("policy", "arguments"),
    [
        ("MaskableMlpPolicy", ()),
        ("MaskableMlpPolicy", (None, spaces.MultiDiscrete([2, 4]), (2, 4))),
        ("MaskableMlpPolicy", (None, spaces.MultiBinary(3), (2, 2, 2))),
        ("MaskableCnnPolicy", (spaces.Box(0, 255, (1, 36, 36), np.uint8),)),
        ("MaskableMultiInputPolicy", (spaces.Dict(a=spaces.Discrete(2)),)),
    ],
)
@pytest.mark.parametrize("uses_numpy", [True, False])
def test_a_masked_action_is_never_taken(policy, arguments, uses_numpy):
    env = make_dummy_vec_env(*(RandomMaskEnv(*arguments) for _ in range(3)))
    model = REINFORCE(
        policy, env if uses_numpy else UndeclaredWrapper(env), n_steps=16, use_baseline=uses_numpy, seed=0
    )
    if not uses_numpy:
        model.policy.register_forward_hook(lambda *_: None)
    assert model.learn(400).num_timesteps >= 400


@pytest.mark.parametrize(
    "settings", [{}, {"use_baseline": False}, {"estimator": "all_actions"}, {"barrier_coef": 0.1}], ids=str
)
def test_a_forced_action_has_no_gradient(settings):
    env = ActionMasker(NoiseEnv(), lambda _: [0, 1, 0])
    run = run_updates(
        perturb_weights(REINFORCE("MaskableMlpPolicy", env, n_steps=16, ent_coef=0.1, seed=0, **settings))
    )
    assert run.gradients[0]["action_net.weight"].abs().max() == 0


@pytest.mark.parametrize("vec_env_class", [DummyVecEnv, SubprocVecEnv])
@pytest.mark.filterwarnings("ignore:Training and eval env")
def test_masks_work_with_contribs_evaluation(vec_env_class):
    def make():
        return gym.wrappers.TimeLimit(InvalidActionEnvDiscrete(dim=8, n_invalid_actions=4, ep_length=10), 10)

    env = make_vec_env(make, 2, vec_env_cls=vec_env_class)
    callback = MaskableEvalCallback(make_vec_env(make), eval_freq=1500, verbose=0)
    model = REINFORCE("MaskableMlpPolicy", env, 0.01, n_steps=50, gamma=0, seed=0).learn(6000, callback)
    assert callback.last_mean_reward == evaluate_with_masks(model, env)[0] == 10
    env.close()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (ActionMasker(NoiseEnv(), lambda _: [False] * 3), "all false"),
        (ActionMasker(NoiseEnv(None, spaces.MultiDiscrete([2, 2])), lambda _: [1, 1, 0, 0]), "all false"),
        (ActionMasker(NoiseEnv(), lambda _: [True] * 2), "3 entries"),
        (NoiseEnv(), "ActionMasker"),
    ],
)
def test_a_wrong_mask_is_a_clear_error(env, message):
    with pytest.raises(ValueError, match=message):
        REINFORCE("MaskableMlpPolicy", env).learn(1)


def test_predict_refuses_masks_that_it_cannot_honour():
    for policy, message in (("MaskableMlpPolicy", "all false"), ("MlpPolicy", "maskable policy")):
        with pytest.raises(ValueError, match=message):
            REINFORCE(policy, NoiseEnv()).predict(np.zeros(3), action_masks=np.zeros(3))


@pytest.mark.parametrize(
    ("policy", "kwargs", "low", "high"),
    [("MlpLstmPolicy", {"lstm_hidden_size": 32}, 0.95, 1), ("MlpPolicy", {}, 0.4, 0.6)],
)
def test_only_an_lstm_remembers_the_cue(policy, kwargs, low, high):
    model = REINFORCE(policy, make_vec_env(RecallEnv, 8), n_steps=20, policy_kwargs=kwargs, seed=0).learn(
        20_000
    )
    assert low <= evaluate_policy(model, model.get_env(), 400, deterministic=False)[0] <= high


def test_an_lstm_beats_the_corridors_memoryless_optimum():
    env = make_batched_env("ShortCorridor-v0", 8)
    model = REINFORCE("MlpLstmPolicy", env, n_steps=32, seed=0).learn(1)
    while model.num_timesteps < 150_000 and np.mean([info["r"] for info in model.ep_info_buffer]) < -3.5:
        model.learn(5000, reset_num_timesteps=False)
    assert evaluate_policy(model, env, 200, deterministic=False)[0] > -4


@pytest.mark.parametrize("chunk_steps", [2, 13, 4096])
@pytest.mark.parametrize("use_baseline", [True, False])
@pytest.mark.parametrize(
    "critic", [{}, {"enable_critic_lstm": False}, {"enable_critic_lstm": False, "shared_lstm": True}], ids=str
)
def test_gradients_run_through_whole_episodes_at_any_chunk_size(
    monkeypatch, chunk_steps, use_baseline, critic
):
    def build():
        kwargs = {"lstm_hidden_size": 8, **critic}
        return perturb_weights(
            REINFORCE(
                "MlpLstmPolicy",
                make_dummy_vec_env(NoiseEnv(), NoiseEnv()),
                n_steps=10,
                gamma=0,
                use_baseline=use_baseline,
                policy_kwargs=kwargs,
                seed=0,
                **UNSCALED,
            )
        )

    monkeypatch.setattr(evaluator, "CHUNK_STEPS", chunk_steps)
    run, policy = run_updates(build()), build().policy
    batch = run.batches[0]
    # The reference is sb3-contrib's slow path: one long sequence that restarts with each episode.
    observations, actions, rewards, starts = map(
        th.as_tensor, (batch.observations, batch.actions, batch.rewards, batch.episode_starts)
    )
    values, log_probs, _ = policy.evaluate_actions(
        observations, actions, ActorCriticAdapter(policy).make_state(1), starts.float()
    )
    (-((rewards - use_baseline * values.detach().ravel()) * log_probs).sum() / 20).backward()
    for name, parameter in policy.lstm_actor.named_parameters():
        th.testing.assert_close(run.gradients[0][f"lstm_actor.{name}"], parameter.grad, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    ("space", "sizes"), [(spaces.Discrete(6), [6]), (spaces.MultiDiscrete([3, 3]), [3, 3])]
)
def test_masked_sampling_follows_the_softmax_of_the_valid_actions(space, sizes):
    mask, odds = np.array([1, 0, 1, 0, 1, 1]), np.array([1, 50, 3, 50, 4, 2])
    env = ActionMasker(NoiseEnv(None, space), lambda _: mask)
    model = REINFORCE("MaskableMlpPolicy", env, 0, n_steps=4000, seed=0)
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data[:] = th.as_tensor(np.log(odds))
    actions = model.learn(1).rollout_buffer.actions.reshape(-1, len(sizes))
    for taken, valid in zip(actions.T, np.split(mask * odds, len(sizes)), strict=True):
        assert np.bincount(taken) / len(taken) == pytest.approx(valid / valid.sum(), abs=0.025)


@pytest.mark.parametrize("beyond_the_extractor", [False, True])
def test_running_statistics_under_an_lstm_count_no_padding(beyond_the_extractor):
    kwargs = {"features_extractor_class": Standardize, "lstm_hidden_size": 4, "net_arch": [4]}
    kwargs |= {"activation_fn": lambda: th.nn.BatchNorm1d(4)} if beyond_the_extractor else {}
    model = REINFORCE("MlpLstmPolicy", NoiseEnv(), n_steps=100, policy_kwargs=kwargs, seed=0).learn(1)
    seen = model.rollout_buffer.observations
    count, total, _ = model.policy.features_extractor.sums.numpy()
    assert (count[0], total) == (len(seen), pytest.approx(seen.sum(0), abs=1e-4))


def test_an_lstm_is_evaluated_without_its_dropout():
    def gradient(dropout):
        kwargs = {"lstm_hidden_size": 4, "n_lstm_layers": 2, "lstm_kwargs": {"dropout": dropout}}
        # "cuda" is the CPU where there is no GPU.
        model = REINFORCE(
            "MlpLstmPolicy", NoiseEnv(), n_steps=20, policy_kwargs=kwargs, seed=0, device="cuda"
        )
        perturb_weights(model)
        modes = set()
        model.policy.lstm_actor.register_forward_hook(
            lambda lstm, _, outputs: modes.add((outputs[0].requires_grad, lstm.training))
        )
        gradients = run_updates(model).gradients[0]
        assert (True, False) not in modes  # cuDNN would refuse that
        assert (model.policy.lstm_actor.dropout, model.policy.lstm_actor.training) == (dropout, False)
        return gradients

    th.testing.assert_close(gradient(0.5), gradient(0.0))
