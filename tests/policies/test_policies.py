"""Every kind of space and policy, with the NumPy backend and without it."""

import copy
import itertools

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor, NatureCNN
from stable_baselines3.common.utils import obs_as_tensor

from sb3_reinforce import REINFORCE, LinearPolicy
from sb3_reinforce.arrays import take_rows
from sb3_reinforce.features import CoarseFrames, PaddleFrames, Standardize
from sb3_reinforce.inference.actor import NumpyActor, make_fastest_actor
from sb3_reinforce.policies.actor import TorchActor
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from sb3_reinforce.policies.evaluator import make_evaluator
from toys import (
    UNSCALED,
    BanditEnv,
    NoiseEnv,
    get_probabilities,
    get_weights,
    make_dummy_vec_env,
    perturb_weights,
    run_updates,
)

VECTOR, CHOICE, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Discrete(3), spaces.Box(0, 255, (2, 36, 36), np.uint8)
CONTROL = spaces.Box(-1, 1, (2,))
MIXED = spaces.Dict(a=VECTOR, b=CHOICE, c=spaces.MultiDiscrete([2, 3]))


class Viewing(th.nn.Module):
    def forward(self, inputs):
        return inputs.view(len(inputs), -1)


class OwnCNN(NatureCNN):
    """Its last layer fails on channels-last tensors."""

    def __init__(self, observation_space):
        super().__init__(observation_space, 8)
        self.cnn = th.nn.Sequential(th.nn.Conv2d(2, 4, 9, 9), Viewing())


def make_case(policy="MlpPolicy", observations=VECTOR, actions=CHOICE, use_sde=False, **policy_kwargs):
    return policy, observations, actions, {"use_sde": use_sde, "policy_kwargs": policy_kwargs}


CASES = {
    "discrete": make_case(),
    "box": make_case(actions=CONTROL, log_std_init=-1),
    "matrix of actions": make_case(actions=spaces.Box(-1, 1, (2, 2))),
    "multi-discrete": make_case(actions=spaces.MultiDiscrete([2, 4])),
    "multi-binary": make_case(actions=spaces.MultiBinary(3)),
    "gSDE": make_case(actions=CONTROL, use_sde=True),
    "squashed gSDE": make_case(actions=CONTROL, use_sde=True, squash_output=True, log_std_init=-2),
    "float64": make_case(observations=spaces.Box(-1, 1, (2, 2), np.float64), activation_fn=th.nn.ReLU),
    "one-hot": make_case(observations=spaces.Discrete(5), activation_fn=th.nn.GELU),
    "multi-hot": make_case(observations=spaces.MultiDiscrete([2, 3])),
    "binary": make_case(observations=spaces.MultiBinary([2, 2]), share_features_extractor=False),
    "flat image": make_case(observations=IMAGE),
    "image": make_case("CnnPolicy", IMAGE),
    "image, channels last": make_case("CnnPolicy", spaces.Box(0, 255, (36, 36, 3), np.uint8)),
    "dict": make_case("MultiInputPolicy", MIXED),
    "dict with image": make_case("MultiInputPolicy", spaces.Dict(a=VECTOR, b=IMAGE)),
    "standardized": make_case(features_extractor_class=Standardize),
    "image, own layers": make_case("CnnPolicy", IMAGE, features_extractor_class=OwnCNN),
    "coarse, shared layers": make_case(
        observations=IMAGE,
        features_extractor_class=CoarseFrames,
        features_extractor_kwargs={"widths": (8, 4)},
        normalize_images=False,
    ),
    "coarse": make_case(observations=IMAGE, features_extractor_class=CoarseFrames, normalize_images=False),
    "around the paddle": make_case(
        observations=spaces.Box(0, 255, (2, 80, 80), np.uint8),
        features_extractor_class=PaddleFrames,
        normalize_images=False,
    ),
    "linear": make_case("LinearPolicy"),
    "table": make_case("LinearPolicy", spaces.Discrete(5)),
    "items": make_case("PointerPolicy", spaces.Box(0, 9, (3, 2))),
    "items and context": make_case(
        "PointerPolicy", spaces.Dict(items=spaces.Box(0, 9, (3, 2)), a=VECTOR, b=CHOICE)
    ),
    "lstm": make_case("MlpLstmPolicy", lstm_hidden_size=8, n_lstm_layers=2),
    "lstm, multi-hot": make_case("MlpLstmPolicy", spaces.MultiDiscrete([2, 3]), lstm_hidden_size=8),
    "lstm, box": make_case("MlpLstmPolicy", actions=CONTROL, lstm_hidden_size=8, enable_critic_lstm=False),
    "lstm, image": make_case("CnnLstmPolicy", IMAGE, lstm_hidden_size=8),
    "lstm, dict": make_case("MultiInputLstmPolicy", MIXED, lstm_hidden_size=8),
}


def build(name, **more):
    policy, observations, actions, settings = CASES[name]
    env = make_dummy_vec_env(NoiseEnv(observations, actions), NoiseEnv(observations, actions))
    return REINFORCE(policy, env, n_steps=8, seed=0, **copy.deepcopy(settings), **more)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("use_baseline", [True, False])
def test_it_trains_saves_and_predicts(name, use_baseline, tmp_path):
    model = build(name, use_baseline=use_baseline, baseline_steps=2, ent_coef=0.01)
    before = get_weights(model)
    model.learn(50).save(tmp_path / "model")
    assert np.isfinite(get_weights(model)).all()
    assert not np.array_equal(get_weights(model), before)
    observations = model.get_env().reset()
    loaded = REINFORCE.load(tmp_path / "model")
    assert np.array_equal(*(each.predict(observations, deterministic=True)[0] for each in (model, loaded)))


@pytest.mark.parametrize("name", CASES)
def test_both_actors_sample_the_same_distribution(name):
    model, count = build(name, device="cpu"), 2000
    policy = perturb_weights(model.learn(20), 1.5).policy
    observations = take_rows(model.get_env().reset(), np.zeros(count, int))
    samples = []
    for actor in (
        make_fastest_actor(ActorCriticAdapter(policy), count),
        TorchActor(ActorCriticAdapter(policy), count),
    ):
        if model.use_sde:
            policy.reset_noise(count)
        # The third step shows the memory too, and the restart of half of the envs.
        for starts in (np.ones(count, bool), np.zeros(count, bool), np.arange(count) % 2 == 0):
            actions = actor.act(observations, starts, None, None)
        samples.append(actions.astype(float))
    assert type(make_fastest_actor(ActorCriticAdapter(policy), count)) is NumpyActor
    assert samples[0].shape == samples[1].shape
    for power in (1, 2):
        in_numpy, own = (sample**power for sample in samples)
        margin = 4.5 * ((in_numpy.var(0) + own.var(0)) / count) ** 0.5
        assert (abs(in_numpy.mean(0) - own.mean(0)) <= margin + 1e-5).all()


@pytest.mark.parametrize("name", [name for name in CASES if "lstm" not in name])
def test_the_numpy_layers_compute_what_the_policys_do(name):
    model = build(name, device="cpu")
    policy, observations = perturb_weights(model.learn(20)).policy, model.get_env().reset()
    actor, outputs, own = make_fastest_actor(ActorCriticAdapter(policy), 2), observations, []
    for layer in filter(None, (actor.encode, actor.extract_features, actor.run_mlp, actor.run_head)):
        outputs = layer(outputs)
    policy.action_net.register_forward_hook(
        lambda module, inputs, output: own.append(output.detach().numpy())
    )
    policy.get_distribution(obs_as_tensor(observations, "cpu"))
    assert outputs == pytest.approx(own[0], abs=1e-4)


def test_the_numpy_lstm_remembers_what_the_policys_does():
    model = perturb_weights(build("lstm", device="cpu"), 2)
    in_numpy, own = (make(ActorCriticAdapter(model.policy), 2) for make in (make_fastest_actor, TorchActor))
    for starts in ([1, 1], [0, 0], [0, 1], [0, 0]):
        observations = model.get_env().reset()
        in_numpy.act(observations, np.array(starts, bool), None, np.array([1]))
        own.act(observations, np.array(starts, bool), None, None)
    th.testing.assert_close(*(th.stack(actor.state.pi)[:, :, 1] for actor in (in_numpy, own)))


class Flipped(ActorCriticPolicy):
    """Overrides what SB3's on-policy algorithms call, so that it takes the action that it scores lower."""

    def forward(self, obs, deterministic=False):
        actions, values, log_probs = super().forward(obs, deterministic)
        return 1 - actions, values, log_probs

    def evaluate_actions(self, obs, actions):
        return super().evaluate_actions(obs, 1 - actions)


@pytest.mark.parametrize("use_baseline", [True, False])
def test_a_custom_policy_acts_and_evaluates_in_its_own_way(use_baseline):
    env = BanditEnv([1], reward=lambda _, action: action)
    model = REINFORCE(Flipped, env, n_steps=16, use_baseline=use_baseline, seed=0).learn(800)
    assert model.rollout_buffer.actions.mean() > 0.9
    assert get_probabilities(model, np.array([1, 0, 0]))[0] > 0.9


def test_a_hook_on_a_layer_is_honoured():
    model = REINFORCE("MlpPolicy", NoiseEnv(), seed=0)
    model.policy.action_net.register_forward_hook(
        lambda module, inputs, output: output + th.tensor([0, 0, 50])
    )
    assert set(model.learn(1).rollout_buffer.actions) == {2}


def test_gsde_gives_each_env_noise_of_its_own():
    class Steered(BanditEnv):
        action_space = CONTROL

    model = REINFORCE(
        "MlpPolicy", make_dummy_vec_env(Steered([1]), Steered([1])), n_episodes=5, use_sde=True, seed=0
    )
    actions = model.learn(1).rollout_buffer.actions
    assert actions[:3] == pytest.approx(actions[[0] * 3], abs=1e-5)
    assert abs(actions[3] - actions[0]).min() > 1e-3


def test_linear_policy_is_a_table_without_biases(tmp_path):
    env = gym.make("ShortCorridor-v0", observe_state=True)
    table = np.array([[0.1, 0.9], [0.8, 0.2], [0.3, 0.7], [0.5, 0.5]])
    model = REINFORCE("LinearPolicy", env, 0.1, policy_kwargs={"initial_preferences": np.log(table)})
    assert np.array([get_probabilities(model, state) for state in range(4)]) == pytest.approx(table)
    assert [name for name, _ in model.policy.named_parameters()] == ["action_net.weight", "value_net.weight"]
    assert type(model.policy.optimizer) is th.optim.SGD
    model.policy.save(tmp_path / "policy")
    assert np.array_equal(LinearPolicy.load(tmp_path / "policy").parameters_to_vector(), get_weights(model))


@pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("ignore:You are trying to run")
@pytest.mark.parametrize("name", CASES)
def test_cuda_gives_the_cpus_gradient(name):
    # Further steps of the baseline would replace its gradient.
    settings = {"ent_coef": 0.1, "barrier_coef": 0.1 * (CASES[name][2] is CHOICE), "baseline_steps": 1}
    on_gpu, on_cpu = (build(name, device=device, **settings, **UNSCALED) for device in ("cuda", "cpu"))
    on_cpu.policy.load_state_dict(perturb_weights(on_gpu).policy.state_dict())
    with th.backends.cudnn.flags(enabled=True, allow_tf32=False):
        run = run_updates(on_gpu)
    on_cpu.learn(0).rollout_buffer = run.batches[0]
    on_cpu.train()
    for parameter, gradient in run.gradients[0].items():
        th.testing.assert_close(
            gradient.cpu(), on_cpu.policy.get_parameter(parameter).grad, rtol=1e-3, atol=1e-4
        )


class Rescaled(ActorCriticPolicy):
    def extract_features(self, obs, features_extractor=None):
        return 5 * super().extract_features(obs) + 1


class Mixing(MlpExtractor):
    def forward(self, features):
        actor, critic = super().forward(features)
        return actor + critic, critic


class OwnMlp(ActorCriticPolicy):
    def _build_mlp_extractor(self):
        self.mlp_extractor = Mixing(self.features_dim, self.net_arch, self.activation_fn)


@pytest.mark.parametrize("policy_class", [Rescaled, OwnMlp])
@pytest.mark.parametrize("use_baseline", [True, False])
def test_a_policy_that_overrides_one_method_is_sampled_and_evaluated_as_its_forward(
    policy_class, use_baseline
):
    model = perturb_weights(
        REINFORCE(policy_class, BanditEnv([1]), 0, n_steps=2000, use_baseline=use_baseline, seed=0), 1.5
    )
    observations = th.tensor([[1.0, 0, 0]]).repeat(2000, 1)
    actions, _, log_probs = model.policy(observations)
    own = th.stack([log_probs[actions == action][0] for action in range(2)]).detach()
    batch = model.learn(1).rollout_buffer
    assert batch.actions.mean() == pytest.approx(own[1].exp().item(), abs=0.04)
    model = perturb_weights(REINFORCE(policy_class, BanditEnv([1]), use_baseline=use_baseline, seed=0), 1.5)
    (chunk,) = make_evaluator(ActorCriticAdapter(model.policy), batch, use_baseline, True).iter_chunks()
    th.testing.assert_close(chunk.log_probs, own[batch.actions])
    th.testing.assert_close(chunk.all_log_probs[0], own)


def test_the_barrier_refuses_a_policy_whose_distribution_is_not_what_it_evaluates():
    with pytest.raises(ValueError, match="override both"):
        perturb_weights(REINFORCE(Flipped, BanditEnv(), barrier_coef=0.1, seed=0)).learn(1)


@pytest.mark.parametrize("own_forward", [False, True])
@pytest.mark.parametrize(("frequency", "runs"), [(-1, [12]), (4, [4, 4, 4]), (5, [5, 5, 2])])
def test_gsde_keeps_its_noise_for_sde_sample_freq_steps(frequency, runs, own_forward):
    env = BanditEnv([1])
    env.action_space = CONTROL
    model = REINFORCE("MlpPolicy", env, 0, n_steps=12, use_sde=True, sde_sample_freq=frequency, seed=0)
    if own_forward:
        model.policy.register_forward_hook(lambda *_: None)
    actions = np.concatenate([batch.actions[:, 0] for batch in run_updates(model, 2).batches])
    assert [len(list(run)) for _, run in itertools.groupby(actions)] == 2 * runs
