"""`AttentionPolicy`, and what it shares with `PointerPolicy`: extra actions and other numbers of items."""

import copy
import io

import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from sb3_contrib import MaskablePPO
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_vec_env

from examples import cvrp, tsp
from sb3_reinforce import REINFORCE, AttentionPolicy, evaluate_policy, sample_episodes
from sb3_reinforce.arrays import take_rows, to_tensor
from sb3_reinforce.policies import evaluator
from sb3_reinforce.policies.attention import EncodingCache
from sb3_reinforce.policies.attention_layers import DISTANCE_GAIN, DistanceBias
from toys import UNSCALED, NoiseEnv, get_probabilities, get_state, perturb_weights, run_updates
from vector_toys import CUDA

pytestmark = pytest.mark.filterwarnings("ignore:Evaluation environment")
SMALL = {"width": 8, "depth": 1, "heads": 2}
POLICIES = ["AttentionPolicy", "PointerPolicy"]


class ItemEnv(NoiseEnv):
    """Random values under every kind of key, with two extra actions. The items change at some steps."""

    def __init__(self, count=4, change_probability=0.0):
        space = spaces.Dict(
            items=spaces.Box(100, 200, (count, 2)),
            item_state=spaces.Box(0, 5, (count, 3)),
            last_item=spaces.Discrete(count + 3),
            action_mask=spaces.MultiBinary(count + 2),
            clock=spaces.Box(0, 9, (1,)),
            shift=spaces.Discrete(2),
        )
        super().__init__(space, spaces.Discrete(count + 2))
        self.change_probability = change_probability

    def reset(self, **kwargs):
        self.shown, info = super().reset(**kwargs)
        self.shown["action_mask"][-1] = 1
        return self.shown, info

    def step(self, action):
        assert self.shown["action_mask"][action]
        observation, reward, *results = super().step(action)
        if self.np_random.random() >= self.change_probability:
            observation["items"] = self.shown["items"]
        self.shown, observation["action_mask"][-1] = observation, 1
        return observation, reward + action, *results


def make_model(env, policy="AttentionPolicy", **options):
    kwargs = SMALL if policy == "AttentionPolicy" else {}
    return REINFORCE(policy, env, policy_kwargs=kwargs, seed=0, **{"n_steps": 8, "device": "cpu"} | options)


def count_encoded_instances(policy):
    counts, encode = [], policy.mlp_extractor.encode
    policy.mlp_extractor.encode = lambda items: counts.append(len(items)) or encode(items)
    return counts


@pytest.mark.parametrize("policy", POLICIES)
@settings(max_examples=12)
@given(st.integers(1, 6).flatmap(lambda count: st.permutations(range(count))), st.integers(0, 99))
def test_reordering_the_items_reorders_the_probabilities(policy, order, seed):
    env, options = ItemEnv(len(order)), [*order, *range(len(order), len(order) + 3)]
    model, observation = perturb_weights(make_model(env, policy).learn(1)), env.reset(seed=seed)[0]
    reordered = observation | {key: observation[key][order] for key in ("items", "item_state")}
    reordered |= {
        "action_mask": observation["action_mask"][options[:-1]],
        "last_item": options.index(observation["last_item"]),
    }
    expected = get_probabilities(model, observation)
    assert get_probabilities(model, reordered) == pytest.approx(expected[options[:-1]], abs=1e-4)
    assert np.ptp(expected) > 1e-3


@pytest.mark.parametrize("key", ["items", "item_state", "last_item", "clock", "shift"])
def test_every_key_reaches_the_probabilities(key):
    model = perturb_weights(make_model(env := ItemEnv()).learn(1))
    first, second = (
        env.reset(seed=seed)[0] | {"action_mask": np.ones(6), "shift": seed, "last_item": seed}
        for seed in (0, 1)
    )
    assert (
        abs(get_probabilities(model, first) - get_probabilities(model, first | {key: second[key]})).max()
        > 1e-4
    )


@pytest.mark.parametrize("device", ["cpu", CUDA])
@settings(max_examples=10)
@given(st.sampled_from([0, 0.2, 1]), st.sampled_from([1, 2, 4]), st.sampled_from([2**9, 2**12, 2**23]))
def test_shared_encodings_give_the_gradient_of_separate_ones(
    device, change_probability, group_size, chunk_floats
):
    env = make_vec_env(ItemEnv, 2, env_kwargs={"change_probability": change_probability})
    options = {"n_episodes": 4, "group_size": group_size, "use_baseline": False, "gamma": 0, "device": device}
    model = perturb_weights(make_model(env, learning_rate=0, **UNSCALED, **options))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evaluator, "INSTANCE_CHUNK_FLOATS", (chunk_floats, chunk_floats))
        run = run_updates(model)
    (batch,), (gradients,) = run.batches, run.gradients
    groups = np.arange(4) if group_size == 1 else batch.episode_groups
    keys = 10 * groups.repeat(batch.episode_lengths) + batch.times
    weights = batch.rewards - (np.bincount(keys, batch.rewards)[keys] - batch.rewards) / max(
        1, group_size - 1
    )
    model.policy.zero_grad()
    for row, weight in enumerate(weights):
        observation = to_tensor(take_rows(batch.observations, [row]), device)
        log_prob = model.policy.evaluate_actions(observation, to_tensor(batch.actions[[row]], device))[1]
        (-weight * log_prob / 4).backward()
    for name, gradient in gradients.items():
        th.testing.assert_close(gradient, model.policy.get_parameter(name).grad, atol=2e-4, rtol=2e-3)


@given(st.integers(1, 5), st.integers(1, 4), st.integers(0, 2), st.sampled_from([1e-3, 1, 1e4]))
@settings(max_examples=20)
def test_the_distances_are_euclidean_in_the_scaled_features(item_count, feature_count, extra_count, scale):
    th.manual_seed(0)
    bias, items = DistanceBias(feature_count, 1, 8, 1, 2), scale * th.randn(2, item_count, feature_count)
    points = items * bias.feature_scales.data.uniform_(0, 2) * (2 / feature_count) ** 0.5
    expected = th.zeros(2, item_count + extra_count, item_count + extra_count)
    expected[:, :item_count, :item_count] = th.cdist(points, points).hypot(th.tensor(1e-3**0.5))
    distances = bias.compute_distances(items, extra_count)
    th.testing.assert_close(distances, expected, atol=3e-3 * scale + 1e-6, rtol=1e-4)
    assert th.autograd.grad(distances.sum(), bias.feature_scales)[0].isfinite().all()


@pytest.mark.parametrize("depot_distance", [1, 100])
def test_a_distant_depot_does_not_saturate_the_logits(depot_distance):
    space = spaces.Dict(
        items=spaces.Box(-100, 1, (4, 2)), current_item=spaces.Discrete(4), action_mask=spaces.MultiBinary(4)
    )
    policy = AttentionPolicy(space, spaces.Discrete(4), lambda _: 0, standardize=False, distances=True)
    policy.action_net.weight.data.zero_()
    policy.action_net.bias.data.zero_()
    policy.mlp_extractor.distance_bias.coefficients.bias.data[0] = -1 / DISTANCE_GAIN
    observation = {
        "items": th.tensor([[[-depot_distance, 0], [0, 0], [0.1, 0], [0.2, 0]]]),
        "current_item": th.tensor([0]),
        "action_mask": th.tensor([[0, 1, 1, 1]]),
    }
    expected = 10 * th.tensor([-0.9, -1, -1.1]).tanh()
    th.testing.assert_close(policy.compute_logits(observation)[0][0, 1:], expected, atol=2e-3, rtol=0)


def test_the_distances_learn_which_features_matter():
    class NearestEnv(NoiseEnv):
        """Pays minus the chosen item's distance from item 0 in the first feature. The second is noise."""

        def reset(self, **kwargs):
            observation, info = super().reset(**kwargs)
            self.shown = observation | {"current_item": 0, "action_mask": np.arange(12) > 0}
            return self.shown, info

        def step(self, action):
            return self.shown, -abs(np.subtract(*self.shown["items"][[0, action], 0])), True, False, {}

    space = spaces.Dict(
        items=spaces.Box(0, 1, (12, 2)), current_item=spaces.Discrete(12), action_mask=spaces.MultiBinary(12)
    )
    env = NearestEnv(space, spaces.Discrete(12))
    model = make_model(env, n_steps=64).learn(5000)
    relevant, irrelevant = model.policy.mlp_extractor.distance_bias.feature_scales.tolist()
    assert relevant > 1.5 * abs(irrelevant)
    assert evaluate_policy(model, env, 100)[0] > -0.08  # a random item is 1/3 away, and the nearest 0.045


def test_undiscounted_groups_weigh_every_step_by_its_episodes_total():
    model = make_model(
        make_vec_env(ItemEnv, 2), learning_rate=0, gamma=1, n_episodes=6, group_size=3, **UNSCALED
    )
    run = run_updates(model)
    (batch,), (gradients,) = run.batches, run.gradients
    totals, groups = np.add.reduceat(batch.rewards, batch.first_steps), batch.episode_groups
    weights = (1.5 * (totals - np.bincount(groups, totals)[groups] / 3)).repeat(batch.episode_lengths)
    log_probs = model.policy.evaluate_actions(
        to_tensor(batch.observations, "cpu"), th.as_tensor(batch.actions)
    )[1]
    (expected,) = th.autograd.grad(
        -log_probs @ th.as_tensor(weights).float() / 6, model.policy.action_net.weight
    )
    assert expected.abs().max() > 1e-3
    th.testing.assert_close(gradients["action_net.weight"], expected, atol=1e-4, rtol=1e-3)


@given(st.lists(st.lists(st.integers(0, 2), min_size=5, max_size=5), min_size=1, max_size=5))
@settings(max_examples=25)
def test_the_cache_follows_any_change_of_the_items(steps):
    policy = make_model(NoiseEnv(spaces.Box(0, 1, (3, 2)))).policy
    instances, cache = th.rand(3, 3, 2), EncodingCache()
    with th.no_grad():
        expected = policy.compute_logits(instances)[0]
        for rows in steps:
            th.testing.assert_close(
                policy.compute_logits(instances[rows], cache=cache)[0], expected[rows], atol=1e-4, rtol=0
            )


def test_an_instance_is_encoded_once_for_acting_and_once_for_the_gradient():
    model = tsp.make_model(6, 24, n_episodes=24, learning_rate=1e-3, policy_kwargs=SMALL)
    counts = count_encoded_instances(model.learn(1).policy)
    model.learn(1)
    assert counts == [3, 3]
    sample_episodes(model, tsp.TSP(50, 9), 50, options={"group_size": 50})
    assert counts == [3, 3, 1]


@pytest.mark.parametrize("policy", POLICIES)
def test_a_model_predicts_loads_and_trains_with_another_number_of_items(policy):
    (model := make_model(ItemEnv(4), policy).learn(30)).save(file := io.BytesIO())
    loaded, observation = REINFORCE.load(file, ItemEnv(9), "cpu"), ItemEnv(9).reset(seed=0)[0]
    assert get_state(loaded) == get_state(model)
    best = (get_probabilities(loaded, observation) * observation["action_mask"]).argmax()
    assert (
        model.predict(observation, deterministic=True)[0]
        == loaded.predict(observation, deterministic=True)[0]
        == best
    )
    assert model.action_space.n == model.policy.action_space.n == 6
    model.set_env(ItemEnv(9))
    for each in (model, loaded):
        each.set_random_seed(1)
        each.learn(30, reset_num_timesteps=False)
    assert get_state(loaded) == get_state(model)
    assert model.rollout_buffer.actions.max() >= 6


@pytest.mark.parametrize("policy", POLICIES)
def test_other_differences_between_the_spaces_are_still_rejected(policy):
    make_model(NoiseEnv(spaces.Box(0, 1, (3, 2))), policy).save(file := io.BytesIO())
    for shape, action_count in (((5, 3), 5), ((5, 2), 6)):
        with pytest.raises(ValueError, match="spaces do not match"):
            REINFORCE.load(file, NoiseEnv(spaces.Box(0, 1, shape), spaces.Discrete(action_count)))


@pytest.mark.parametrize("policy", POLICIES)
def test_an_extra_action_is_learned_in_natural_units(policy):
    class OfferEnv(NoiseEnv):
        """Pays the chosen offer's excess over 1,700, or 0 for the extra action."""

        def reset(self, **kwargs):
            self.offers, info = super().reset(**kwargs)
            return self.offers, info

        def step(self, action):
            return self.offers, [*self.offers[:, 0] - 1700, 0][action], True, False, {}

    env = OfferEnv(spaces.Box(1000, 2000, (3, 1)), spaces.Discrete(4))
    model = REINFORCE(policy, env, n_steps=128, seed=0, device="cpu")
    model.learn(4000 if policy == "AttentionPolicy" else 8000)
    offers = np.array([[1100, 1950, 1400], [1300, 1050, 1350]], np.float32)[:, :, None]
    assert model.predict(offers, deterministic=True)[0].tolist() == [1, 3]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("example", [tsp, cvrp])
def test_routes_get_shorter_with_no_settings(example, device):
    model, env_class = (
        example.make_model(8, num_envs=64, device=device, seed=0),
        getattr(example, example.__name__[9:].upper()),
    )
    before = evaluate_policy(model, env_class(256, 8, device=device), 256, deterministic=False)[0]
    after = evaluate_policy(model.learn(20_000), env_class(256, 8, device=device), 256)[0]
    assert after > 0.78 * before


@pytest.mark.parametrize("is_class_patched", [False, True])
def test_a_replaced_forward_chooses_the_actions(is_class_patched, monkeypatch):
    def choose_last_action(*args, **kwargs):
        return th.tensor([5]), th.zeros(1, 1), th.zeros(1)

    model = REINFORCE("AttentionPolicy", ItemEnv(), n_steps=20, policy_kwargs=SMALL, seed=0)
    monkeypatch.setattr(AttentionPolicy if is_class_patched else model.policy, "forward", choose_last_action)
    assert set(model.learn(1).rollout_buffer.actions.tolist()) == {5}


def test_it_trains_under_maskable_ppo_copies_and_saves_alone(tmp_path):
    env = ActionMasker(ItemEnv(), lambda env: env.shown["action_mask"])
    model = MaskablePPO(
        AttentionPolicy, env, n_steps=32, batch_size=32, policy_kwargs=SMALL, seed=0, device="cpu"
    )
    before = copy.deepcopy(model.policy)
    model.learn(32).policy.save(tmp_path / "policy")
    th.testing.assert_close(
        AttentionPolicy.load(tmp_path / "policy", "cpu").state_dict(), model.policy.state_dict()
    )
    assert not before.action_net.weight.equal(model.policy.action_net.weight)


@pytest.mark.parametrize("method", ["trace", "export", "onnx"])
@pytest.mark.filterwarnings("ignore")
def test_an_export_gives_the_same_outputs_where_other_rows_are_equal(method):
    class Greedy(th.nn.Module):
        def __init__(self):
            super().__init__()
            self.policy = model.policy

        def forward(self, observations):
            return self.policy(observations, deterministic=True)

    model = perturb_weights(make_model(ItemEnv()).learn(1))
    example, others = (
        to_tensor(take_rows(model.rollout_buffer.observations, rows), "cpu")
        for rows in ([0, 0, 0], [0, 1, -1])
    )
    if method == "onnx":
        program = th.onnx.export(Greedy().eval(), (example, {}), dynamo=True, verbose=False)
        runtime = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
        inputs = zip(runtime.get_inputs(), others.values(), strict=True)
        outputs = tuple(
            map(th.as_tensor, runtime.run(None, {each.name: value.numpy() for each, value in inputs}))
        )
    else:
        exported = (
            th.jit.trace(Greedy(), (example,))
            if method == "trace"
            else th.export.export(Greedy(), (example,)).module()
        )
        outputs = exported(others)
    th.testing.assert_close(outputs, Greedy()(others), atol=1e-3, rtol=1e-3)
