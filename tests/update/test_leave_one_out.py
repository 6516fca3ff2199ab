"""Groups of episodes that start from one seed."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import SubprocVecEnv, VecFrameStack

from sb3_reinforce import REINFORCE, make_batched_env
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.update import leave_one_out
from toys import UNSCALED, NoiseEnv, UndeclaredWrapper, make_dummy_vec_env, run_updates

P = 0.3


def test_each_step_is_compared_with_the_others_at_its_time():
    batch = EpisodeBatch()
    batch.episode_lengths, batch.episode_groups = np.array([2, 1, 1, 3, 1, 1]), np.array([0, 1, 0, 0, 1, 1])
    batch.rewards = errors = np.array([1.0, 2, 10, 3, 5, 6, 7, 20, 40])
    assert leave_one_out.compute_leave_one_out_means(errors, batch).tolist() == [4, 3, 30, 3, 2, 1, 0, 25, 15]


class RandomCostEnv(gym.Env):
    """Ends with action 1. Every step costs 1 on average, but the seed decides how much."""

    observation_space, action_space = gym.spaces.Discrete(1), gym.spaces.Discrete(2)
    true_gradient = (1 - P) / P  # v = −1/p

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cost = self.np_random.uniform(0, 2)
        return 0, {}

    def step(self, action):
        return 0, -self.cost, bool(action), False, {}


def measure_relative_bias(n_envs, **settings):
    """Of the mean update, against ∇J × episodes / B, and its standard error."""
    preferences = {"initial_preferences": np.log([1 - P, P])}
    model = REINFORCE(
        "LinearPolicy",
        make_vec_env(RandomCostEnv, n_envs),
        0,
        gamma=1,
        policy_kwargs=preferences,
        group_size=2,
        seed=0,
        **UNSCALED,
        **settings,
    )
    run = run_updates(model, 200)
    size = settings.get("n_episodes") or settings["n_steps"] * n_envs
    expected = np.array(
        [RandomCostEnv.true_gradient * len(batch.episode_lengths) / size for batch in run.batches]
    )
    errors = [-gradient["action_net.weight"][1, 0].item() for gradient in run.gradients] - expected
    return errors.mean() / expected.mean(), errors.std() / 200**0.5 / expected.mean()


@pytest.mark.parametrize(
    ("n_envs", "settings"), [(1, {"n_episodes": 64, "use_baseline": False}), (7, {"n_steps": 30})], ids=str
)
def test_the_mean_update_is_the_exact_gradient(n_envs, settings):
    bias, standard_error = measure_relative_bias(n_envs, **settings)
    assert abs(bias) < 3.5 * standard_error < 0.12


def test_that_fails_if_an_episode_is_part_of_its_own_baseline(monkeypatch):
    others = leave_one_out.compute_leave_one_out_means
    monkeypatch.setattr(
        leave_one_out,
        "compute_leave_one_out_means",
        lambda errors, batch: (errors + others(errors, batch)) / 2,
    )
    bias, standard_error = measure_relative_bias(16, n_episodes=64, use_baseline=False)
    assert bias == pytest.approx(-0.5, abs=0.07)
    assert abs(bias) > 10 * standard_error


@pytest.mark.parametrize(
    "make",
    [
        lambda: make_vec_env("CartPole-v1"),
        lambda: VecFrameStack(make_vec_env("CartPole-v1", 5), 2),
        lambda: make_vec_env("CartPole-v1", 2, vec_env_cls=SubprocVecEnv),
        lambda: make_batched_env("CartPole-v1", 8),
    ],
    ids=["one env", "wrapped", "processes", "batched"],
)
def test_groups_are_whole_and_each_has_a_start_of_its_own(make):
    model, starts = REINFORCE("MlpPolicy", env := make(), n_steps=40, group_size=3, seed=0), []
    for batch in run_updates(model, 3).batches:
        for group in range(batch.episode_groups.max() + 1):
            first, *others = batch.observations[batch.first_steps[batch.episode_groups == group]].tolist()
            assert others == [first] * 2
            starts.append(tuple(first))
    assert len(set(starts)) == len(starts)
    assert len(np.unique(env.reset(), axis=0)) == env.num_envs
    env.close()


@pytest.mark.parametrize("use_sde", [False, True])
@pytest.mark.parametrize("own_forward", [False, True])
def test_each_episode_has_noise_of_its_own_where_the_env_seeds_torch(use_sde, own_forward):
    class Seeding(NoiseEnv):
        def reset(self, *, seed=None, options=None):
            th.manual_seed(seed or 0)
            return super().reset(seed=seed)

    model = REINFORCE(
        "MlpPolicy",
        Seeding(None, gym.spaces.Box(-1, 1, (1,))),
        n_episodes=4,
        group_size=4,
        use_sde=use_sde,
        seed=0,
    )
    if own_forward:
        model.policy.register_forward_hook(lambda *_: None)
    batch = model.learn(1).rollout_buffer
    assert len(np.unique(batch.actions[batch.first_steps])) == 4


@pytest.mark.parametrize(
    ("make", "settings", "message"),
    [
        (NoiseEnv, {"n_episodes": 6}, "multiple of group_size"),
        (NoiseEnv, {"estimator": "all_actions"}, "all_actions"),
        (lambda: UndeclaredWrapper(make_dummy_vec_env(NoiseEnv())), {}, "can be inactive"),
        (lambda: gym.make("PongRally-v0"), {}, "seed restarts"),
        (lambda: make_batched_env("PongRally-v0", 2), {}, "seed restarts"),
    ],
)
def test_what_cannot_form_groups_is_refused(make, settings, message):
    with pytest.raises(ValueError, match=message):
        REINFORCE("MlpPolicy", make(), group_size=4, **settings).learn(1)


def test_a_group_whose_episodes_turn_out_alike_gives_no_gradient():
    run = run_updates(REINFORCE("MlpPolicy", NoiseEnv(), n_steps=30, group_size=2, barrier_coef=0, seed=0), 6)
    assert [gradients["action_net.weight"].abs().max() for gradients in run.gradients] == [0] * 6
