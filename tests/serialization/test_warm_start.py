"""Weights from other algorithms, and from imitation."""

import io

import numpy as np
import pytest
import torch as th
from sb3_contrib import MaskablePPO, RecurrentPPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3 import A2C, DQN, PPO

from sb3_reinforce import REINFORCE
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from sb3_reinforce.policies.evaluator import make_evaluator
from toys import NoiseEnv, get_state, perturb_weights


def compute_log_probs(policy, batch):
    chunks = make_evaluator(ActorCriticAdapter(policy), batch, False, True).iter_chunks()
    return th.cat([chunk.all_log_probs for chunk in chunks]).detach()


@pytest.mark.parametrize("algorithm", [PPO, A2C, MaskablePPO, RecurrentPPO])
@pytest.mark.parametrize("how", ["load", "load without an env", "set_parameters"])
def test_another_algorithms_file_gives_the_same_probabilities(algorithm, how):
    env = ActionMasker(NoiseEnv(), lambda _: [1, 1, 0]) if algorithm is MaskablePPO else NoiseEnv()
    policy = "MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy"
    (other := perturb_weights(algorithm(policy, env, seed=0))).save(file := io.BytesIO())
    model = REINFORCE(policy, env, n_steps=20, seed=0).learn(1)
    batch = model.rollout_buffer
    if how == "set_parameters":
        model.set_parameters(file)
    else:
        model = REINFORCE.load(file, env if how == "load" else None)
        model.set_env(env)
        assert (model.learning_rate, model.n_steps) == (None, 512)
    th.testing.assert_close(compute_log_probs(model.policy, batch), compute_log_probs(other.policy, batch))
    assert (2 in model.learn(1).rollout_buffer.actions) == (algorithm is not MaskablePPO)


def clone_expert(policy):
    observations = th.randn(2000, 4) * th.tensor([1, 1, 0.1, 1])
    actions = (observations @ th.tensor([0.1, 0.5, 10, 2]) > 0).long()
    optimizer = th.optim.Adam(policy.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        (-policy.get_distribution(observations).log_prob(actions).mean()).backward()
        optimizer.step()
    return policy


@pytest.mark.parametrize("student", [A2C, REINFORCE, "in place", "in place, then saved"])
def test_the_first_updates_keep_what_was_imitated(student):
    model = REINFORCE("MlpPolicy", "CartPole-v1", seed=0)
    if isinstance(student, str):
        clone_expert(model.policy)
    else:
        model.policy.load_state_dict(clone_expert(student("MlpPolicy", "CartPole-v1").policy).state_dict())
    if student == "in place, then saved":
        model.save(file := io.BytesIO())
        model = REINFORCE.load(file, model.env)
    assert np.mean([info["r"] for info in model.learn(5000).ep_info_buffer]) > 490
    assert model.learner_state.schedule_position >= 2000


@pytest.mark.parametrize("change", ["bias", "another initialisation", "set_parameters"])
def test_an_untrained_policy_is_no_warm_start(change):
    model, other = (REINFORCE("MlpPolicy", NoiseEnv(), n_steps=20, seed=seed) for seed in (0, 1))
    if change == "bias":
        model.policy.action_net.bias.data[0] = 2
    elif change == "set_parameters":
        model.set_parameters(other.get_parameters())
    else:
        model.policy.load_state_dict(other.policy.state_dict())
    assert model.learn(1).learner_state.schedule_position == 1
    assert model.policy.features_extractor.sums[0, 0] == model.num_timesteps


def test_a_converted_file_trains_as_the_original_does():
    perturb_weights(PPO("MlpPolicy", NoiseEnv(), seed=0)).save(original := io.BytesIO())
    REINFORCE.load(original).save(converted := io.BytesIO())
    direct, indirect = (
        REINFORCE.load(file, NoiseEnv(), n_steps=20, seed=1).learn(100) for file in (original, converted)
    )
    assert get_state(indirect) == get_state(direct)
    assert direct.learner_state.schedule_position > 2000


@pytest.mark.parametrize("how", ["load", "set_parameters"])
def test_gsde_noise_comes_from_the_loaded_weights(how):
    (other := PPO("MlpPolicy", "Pendulum-v1", use_sde=True, seed=0)).policy.log_std.data.fill_(-6)
    other.save(file := io.BytesIO())
    model = REINFORCE.load(file) if how == "load" else REINFORCE("MlpPolicy", "Pendulum-v1", use_sde=True)
    if how == "set_parameters":
        model.set_parameters(file)
    observations = np.random.default_rng(0).normal(size=(100, 3))
    assert (
        0 < np.std(model.predict(observations)[0] - other.predict(observations, deterministic=True)[0]) < 0.02
    )


def test_a_file_of_another_kind_is_refused_and_changes_nothing(tmp_path):
    DQN("MlpPolicy", NoiseEnv(), buffer_size=1).save(tmp_path / "dqn.zip")
    model = REINFORCE("MlpPolicy", NoiseEnv())
    before = get_state(model)
    for opening in (REINFORCE.load, model.set_parameters):
        with pytest.raises(ValueError, match=r"dqn\.zip has no actor-critic"):
            opening(tmp_path / "dqn.zip")
    assert get_state(model) == before
