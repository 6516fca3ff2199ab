"""The baseline, the scales and the optimiser step."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor

from sb3_reinforce import REINFORCE
from sb3_reinforce.features import Standardize
from sb3_reinforce.soap import SOAP
from sb3_reinforce.update import scaling
from sb3_reinforce.update.baselines import StateValueBaseline
from sb3_reinforce.update.estimators import compute_reward_to_go
from toys import (
    UNSCALED,
    BanditEnv,
    BatchRecorder,
    LogRecorder,
    NoiseEnv,
    get_probabilities,
    get_state,
    get_weights,
    perturb_weights,
    run_updates,
)

START = np.array([1, 0, 0], np.float32)


def test_without_a_baseline_the_value_head_is_never_run():
    def train(fill):
        model = REINFORCE("MlpPolicy", "CartPole-v1", use_baseline=False, seed=0)
        model.policy.value_net.weight.data.fill_(fill)
        model.policy.value_net.register_forward_hook(lambda *_: pytest.fail("the value head ran"))
        return model.learn(1000).policy.action_net.weight

    assert th.equal(train(np.nan), train(0))


@pytest.mark.parametrize("length", [1, 5])
@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_one_episode_per_update_learns_the_better_first_action(length, scale):
    env = BanditEnv([length], reward=lambda env, _: scale * env.last * (1 + env.first_action))
    model = REINFORCE("MlpPolicy", env, n_episodes=1, seed=0).learn(200 * length)
    assert get_probabilities(model, START)[1] > 0.9


@pytest.mark.parametrize("use_baseline", [True, False])
@pytest.mark.parametrize("rewards_at_first", [0, 5])
def test_it_learns_after_a_long_time_without_reward(use_baseline, rewards_at_first):
    def reward(env, action):
        return action if env.episode >= 8 * 200 else env.episode < rewards_at_first

    model = REINFORCE(
        "MlpPolicy",
        BanditEnv([1], reward=reward),
        n_episodes=8,
        use_baseline=use_baseline,
        max_grad_norm=None,
        seed=0,
    )
    log = LogRecorder(model)
    model.learn(8 * 260)
    assert max(log["train/grad_norm"]) < 1 / scaling.MIN_RELATIVE_STD
    assert get_probabilities(model, START)[1] > 0.9


def test_all_zero_rewards_change_nothing():
    model = REINFORCE("MlpPolicy", BanditEnv(reward=lambda *_: 0), n_steps=8, seed=0)
    before = get_weights(model)
    assert np.array_equal(get_weights(model.learn(100)), before)


def test_without_a_baseline_every_rewarded_action_is_reinforced():
    env = BanditEnv([1], reward=lambda env, action: 1 + 9 * action)
    run = run_updates(REINFORCE("LinearPolicy", env, n_episodes=1, use_baseline=False, seed=0), 50)
    taken = [batch.actions[0] for batch in run.batches]
    assert set(taken) == {0, 1}
    assert all(
        grads["action_net.weight"][action, 0] < 0 for action, grads in zip(taken, run.gradients, strict=True)
    )


def measure_step_weights(rewards, **settings):
    """The factor on ∇log π in each update, where every batch is one step with the next of `rewards`."""
    env = BanditEnv([1], reward=lambda env, _: rewards[env.episode % len(rewards)])
    model = REINFORCE("LinearPolicy", env, 0, n_episodes=1, max_grad_norm=None, seed=0, **settings)
    run = run_updates(model, len(rewards))
    pairs = zip(run.batches, run.gradients, strict=True)
    return [-2 * grads["action_net.weight"][batch.actions[0], 0].item() for batch, grads in pairs]


def test_advantages_are_scaled_by_earlier_batches():
    rms = ((0.9 * 2**2 + 4**2) / 1.9) ** 0.5
    assert measure_step_weights([2, 4, 9], use_baseline=False) == pytest.approx([1, 1, 9 / rms])
    # With a baseline, held at 0 here, they are centred too. Its first batch doesn't count.
    mean = (0.9 * 2 + 4) / 1.9
    centred = (9 - mean) / (rms**2 - mean**2) ** 0.5
    assert measure_step_weights([7, 2, 4, 9], baseline_learning_rate=0) == pytest.approx([1, 1, 1, centred])


def test_the_baseline_is_read_before_it_is_fitted():
    assert measure_step_weights([3, 5, 4], baseline_learning_rate=1, normalize_advantage=False) == [3, 2, -1]


@pytest.mark.parametrize(("scale", "offset"), [(1e-6, 0), (1, 0), (1e6, 0), (1, 1000)])
@pytest.mark.parametrize("baseline_steps", [1, 3])
def test_the_baseline_reads_in_reward_units(scale, offset, baseline_steps):
    env = BanditEnv([3], reward=lambda env, _: scale + offset * env.last)
    decaying = {"baseline_learning_rate": lambda progress: 0.01 * progress}
    model = REINFORCE(
        "MlpPolicy", env, n_steps=3, gamma=1, baseline_steps=baseline_steps, seed=0, **decaying
    ).learn(900)
    values = model.policy.predict_values(th.tensor([[1.0, 0, t] for t in range(3)])).detach().numpy().ravel()
    assert (values - offset) / scale == pytest.approx([3, 2, 1], abs=0.1)


class Trunk(BaseFeaturesExtractor):
    def __init__(self, space, extra=th.nn.Identity):
        super().__init__(space, 8)
        self.layers = th.nn.Sequential(th.nn.Linear(3, 8), extra())

    def forward(self, observations):
        return self.layers(observations)


@pytest.mark.parametrize("shared", [True, False])
def test_the_baselines_rate_moves_only_what_is_its_own(shared):
    kwargs = {"features_extractor_class": Trunk, "share_features_extractor": shared}
    model = REINFORCE("MlpPolicy", NoiseEnv(), 0, n_steps=8, baseline_steps=3, policy_kwargs=kwargs, seed=0)
    before = {name: tensor.clone() for name, tensor in model.policy.named_parameters()}
    moved = {
        name
        for name, tensor in model.learn(30).policy.named_parameters()
        if not th.equal(tensor, before[name])
    }
    assert moved == {name for name in before if "value_net" in name or name.startswith("vf_")}


def test_further_baseline_steps_leave_the_policy_its_one_step():
    def train(baseline_steps):
        kwargs = {"features_extractor_class": Trunk}
        model = perturb_weights(
            REINFORCE("MlpPolicy", NoiseEnv(), baseline_steps=baseline_steps, policy_kwargs=kwargs, seed=0)
        )
        return model.learn(1).policy

    one, five = train(1), train(5)
    assert th.equal(one.action_net.weight, five.action_net.weight)
    assert th.equal(one.features_extractor.layers[0].weight, five.features_extractor.layers[0].weight)
    assert not th.equal(one.value_net.weight, five.value_net.weight)


def test_the_gradient_is_clipped():
    model = REINFORCE("LinearPolicy", "CartPole-v1", 1.0, max_grad_norm=0.001, seed=0)
    log = LogRecorder(model)
    assert model.learn(1).policy.action_net.weight.norm().item() == pytest.approx(0.001, rel=1e-3)
    assert log["train/grad_norm"][0] > 0.002


def test_a_schedule_never_turns_negative():
    schedule = {"learning_rate": lambda p: 1e-3 * p, "baseline_learning_rate": lambda p: 1e-2 * p}
    model = REINFORCE("MlpPolicy", BanditEnv([5, 500]), n_steps=1, **schedule)
    log = LogRecorder(model)
    model.learn(10)
    assert log["train/learning_rate"] == [5e-4, 0]
    assert [group["lr"] for group in model.policy.optimizer.param_groups] == [0, 0, 0]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_the_seed_decides_the_weights(env_id):
    def train(seed):
        return get_weights(REINFORCE("MlpPolicy", make_vec_env(env_id, 3), n_steps=50, seed=seed).learn(1500))

    assert np.array_equal(train(1), train(1))
    assert not np.array_equal(train(1), train(2))


@pytest.mark.parametrize(
    "extra", [th.nn.Dropout, lambda: th.nn.BatchNorm1d(8)], ids=["dropout", "batch norm"]
)
def test_the_policy_is_evaluated_as_it_acted(extra):
    def build():
        kwargs = {"features_extractor_class": Trunk, "features_extractor_kwargs": {"extra": extra}}
        return perturb_weights(
            REINFORCE(
                "MlpPolicy",
                NoiseEnv(),
                n_steps=20,
                gamma=0,
                use_baseline=False,
                policy_kwargs=kwargs,
                seed=0,
                **UNSCALED,
            )
        )

    run, policy = run_updates(build()), build().policy.eval()
    batch = run.batches[0]
    log_probs = policy.get_distribution(th.as_tensor(batch.observations)).log_prob(
        th.as_tensor(batch.actions)
    )
    (-(log_probs * th.as_tensor(batch.rewards)).sum() / 20).backward()
    th.testing.assert_close(run.gradients[0]["action_net.weight"], policy.action_net.weight.grad)


def test_standardize_knows_all_earlier_batches():
    env = NoiseEnv(gym.spaces.Box(100, 110, (3,)))
    model = REINFORCE(
        "MlpPolicy", env, n_steps=20, policy_kwargs={"features_extractor_class": Standardize}, seed=0
    )
    seen = np.concatenate([batch.observations for batch in run_updates(model, 3).batches])
    features = model.policy.extract_features(th.as_tensor(seen)).numpy()
    assert features == pytest.approx((seen - seen.mean(0)) / seen.std(0), abs=1e-4)


def test_the_entropy_bonus_works_without_a_closed_form():
    env = NoiseEnv(action_space=gym.spaces.Box(-1, 1, (1,)))
    kwargs = {"squash_output": True, "log_std_init": -3}
    model = REINFORCE(
        "MlpPolicy",
        env,
        0,
        use_sde=True,
        sde_sample_freq=1,
        ent_coef=1e6,
        policy_kwargs=kwargs,
        seed=0,
        **UNSCALED,
    )
    assert all(grads["log_std"].sum() < -1e5 for grads in run_updates(model, 5).gradients)


@pytest.mark.parametrize("policy", ["MlpPolicy", "MlpLstmPolicy", "MaskableMlpPolicy"])
@pytest.mark.parametrize("use_baseline", [True, False])
@pytest.mark.parametrize("preference", [0.0, 2.0, 200.0])
def test_the_barrier_pulls_towards_even_odds_however_dead_an_action_is(policy, use_baseline, preference):
    env = BanditEnv([2, 3], reward=lambda *_: 0.0)
    env.action_space = gym.spaces.Discrete(3)
    valid = np.array([1, 1, "Maskable" not in policy])
    env.action_masks = lambda: valid
    model = REINFORCE(policy, env, 0, n_episodes=2, use_baseline=use_baseline, barrier_coef=0.1, **UNSCALED)
    model.policy.action_net.weight.data.zero_()
    model.policy.action_net.bias.data[0] = preference
    odds = np.exp([preference, 0, 0]) * valid
    expected = 0.1 * 5 / 2 * (odds / odds.sum() - valid / valid.sum())  # 5 steps, and B = 2
    assert run_updates(model).gradients[0]["action_net.bias"].tolist() == pytest.approx(expected, abs=1e-6)


def test_the_barrier_follows_its_schedule_through_a_save(tmp_path):
    env = BanditEnv([5], reward=lambda *_: 0.0)
    settings = {"n_episodes": 1, "barrier_coef": lambda progress: progress}
    REINFORCE("MlpPolicy", env, 0, **settings, **UNSCALED).save(tmp_path / "model")
    model = REINFORCE.load(tmp_path / "model", env)
    model.policy.action_net.bias.data[0] = 100
    model.learn(25, recorder := BatchRecorder(10))
    pulls = [gradients["action_net.bias"][0].item() for gradients in recorder.gradients]
    assert pulls == pytest.approx([5 * 0.5 * progress for progress in (0.8, 0.6, 0.4, 0.2)])


def iter_optimizer_steps(optimizer_class, gradients):
    weight = th.nn.Parameter(th.zeros_like(gradients[0]))
    optimizer = optimizer_class([weight], lr=1, betas=(0.9, 0.99))
    for gradient in gradients:
        before, weight.grad = weight.detach().clone(), gradient
        optimizer.step()
        yield weight.detach() - before


def test_soap_is_adam_on_vectors():
    gradients = th.randn(30, 5, generator=th.manual_seed(0))
    th.testing.assert_close(*(list(iter_optimizer_steps(each, gradients)) for each in (SOAP, th.optim.Adam)))


def test_soap_steps_as_far_in_weak_directions_as_in_strong_ones():
    th.manual_seed(0)
    directions = th.linalg.qr(th.randn(6, 6)).Q
    gradients = (th.randn(1000, 4, 6) * th.logspace(0, -2, 6)) @ directions

    def measure_step_ratio(optimizer_class):
        sizes = (th.stack(list(iter_optimizer_steps(optimizer_class, gradients)))[500:] @ directions.T).std(
            (0, 1)
        )
        return sizes[-1] / sizes[0]

    assert measure_step_ratio(SOAP) == pytest.approx(1, abs=0.3)
    assert measure_step_ratio(th.optim.Adam) < 0.5


@pytest.mark.parametrize("kind", [int, bool, np.int8, np.uint8, np.float16, np.float64, np.bool_, np.array])
def test_any_type_of_reward_gives_the_same_model(kind):
    def train(kind):
        return get_state(
            REINFORCE("MlpPolicy", BanditEnv(reward=lambda _, action: kind(action)), n_steps=8, seed=0).learn(
                30
            )
        )

    assert train(kind) == train(float)


@pytest.mark.parametrize("method", ["parameters", "named_parameters"])
def test_an_optimiser_that_the_user_puts_in_gets_both_rates(method):
    model = REINFORCE("MlpPolicy", NoiseEnv(), 0.1, baseline_learning_rate=0.2, seed=0)
    model.policy.optimizer = th.optim.SGD(getattr(model.policy, method)())
    model.baseline_steps = 2  # the first step of all comes before the head has a unit
    groups = model.learn(1).policy.optimizer.param_groups
    assert [len(group["params"]) for group in groups] == [6, 4, 2]
    std = compute_reward_to_go(model.rollout_buffer.rewards, model.rollout_buffer.episode_lengths, 0.99).std()
    assert [group["lr"] for group in groups] == pytest.approx([0.1, 0.2, 0.2 * std], rel=0.01)


def test_a_running_statistic_outside_the_extractor_sees_each_batch_once():
    kwargs = {"net_arch": [4], "activation_fn": lambda: th.nn.BatchNorm1d(4)}
    model = REINFORCE("MlpPolicy", NoiseEnv(), n_steps=20, baseline_steps=3, policy_kwargs=kwargs, seed=0)
    run_updates(model, 2)
    assert model.policy.mlp_extractor.policy_net[1].num_batches_tracked == 2


@pytest.mark.parametrize("use_baseline", [True, False])
def test_it_trains_on_however_long_the_rewards_have_been_0(use_baseline, monkeypatch):
    # Statistics that fade a hundred times as fast underflow within these 300 batches.
    monkeypatch.setattr(StateValueBaseline, "decay", 1e-5)
    monkeypatch.setattr(scaling, "DECAY", 1e-5)
    env = BanditEnv([1], reward=lambda env, action: env.episode < 8 or (env.episode >= 8 * 300) * action)
    model = REINFORCE("MlpPolicy", env, n_episodes=8, use_baseline=use_baseline, seed=0).learn(8 * 300)
    monkeypatch.undo()
    assert get_probabilities(model.learn(8 * 100), START)[1] > 0.9
    assert np.isfinite(get_state(model)).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_difference_of_one_in_a_thousand_is_learned(seed):
    env = BanditEnv([5], reward=lambda env, _: env.last * (1000 + env.first_action))
    model = REINFORCE("MlpPolicy", env, n_episodes=1, seed=seed).learn(5 * 1000)
    assert get_probabilities(model, START)[1] > 0.9


def test_the_logged_losses_are_those_of_the_batch():
    model = REINFORCE(
        "LinearPolicy", BanditEnv([2]), 0, n_episodes=2, gamma=1, baseline_learning_rate=0, seed=0, **UNSCALED
    )
    model.policy.action_net.weight.data[:, 0] = th.tensor([0.25, 0.75]).log()
    model.policy.value_net.weight.data[:] = th.tensor([1.5, 0, -0.25])
    log = LogRecorder(model)
    actions = model.learn(1).rollout_buffer.actions
    errors, times = np.array([2 - 1.5, 1 - 1.25] * 2), np.array([0, 1] * 2)
    gradient = np.array([[1, 1, 1, 1], times]) @ (errors * (actions - 0.75)) / 2
    assert {
        key[6:]: value for key, value in log.rows[-1].items() if key.startswith("train/")
    } == pytest.approx(
        {
            "policy_loss": -errors @ np.log([0.25, 0.75])[actions] / 2,
            "entropy_loss": 0.25 * np.log(0.25) + 0.75 * np.log(0.75),
            "value_loss": (0.5**2 + 0.25**2) / 2,
            "explained_variance": 1 - 0.375**2 / 0.5**2,
            "grad_norm": 2**0.5 * np.linalg.norm(gradient),
            "learning_rate": 0,
            "n_updates": 1,
            "gamma": 1,
        },
        rel=1e-5,
    )
