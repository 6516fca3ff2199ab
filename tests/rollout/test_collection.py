import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_reinforce import REINFORCE, make_batched_env
from sb3_reinforce import batch as batch_module
from sb3_reinforce.update.estimators import compute_reward_to_go
from toys import (
    BanditEnv,
    LogRecorder,
    NoiseEnv,
    ScriptedEnv,
    UndeclaredWrapper,
    make_dummy_vec_env,
    run_updates,
)

TINY = {"policy_kwargs": {"net_arch": []}, "seed": 0}


def compute_returns(batch, gamma=1.0):
    return compute_reward_to_go(batch.rewards, batch.episode_lengths, gamma).tolist()


def make_reference_batch(scripts, n_steps, n_episodes):
    """The rule, for one env at a time: the (env, episode, step) of every step of the first batch."""
    steps = []
    for env, lengths in enumerate(scripts):
        episode = taken = 0
        while episode * len(scripts) + env < n_episodes if n_episodes else taken < n_steps:
            length = lengths[episode % len(lengths)]
            steps += [[env, episode, t] for t in range(length)]
            episode, taken = episode + 1, taken + length
    return steps


@given(
    scripts=st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=4), min_size=1, max_size=5),
    n_steps=st.integers(1, 25),
    n_episodes=st.none() | st.integers(1, 12),
    allows_inactive=st.booleans(),
    block_steps=st.sampled_from([1, 3, 4096]),
)
def test_batches_follow_the_rule(scripts, n_steps, n_episodes, allows_inactive, block_steps):
    envs = [
        ScriptedEnv(lengths, name, reward=lambda env, _: 100 * env.name + env.t)
        for name, lengths in enumerate(scripts)
    ]
    env = make_dummy_vec_env(*envs) if allows_inactive else UndeclaredWrapper(make_dummy_vec_env(*envs))
    model = REINFORCE("MlpPolicy", env, n_steps=n_steps, n_episodes=n_episodes, **TINY)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch_module, "BLOCK_STEPS", block_steps)
        first, second = run_updates(model, 2).batches

    expected = make_reference_batch(scripts, n_steps, n_episodes)
    assert first.observations.tolist() == expected
    assert (
        model.num_timesteps == first.size() + second.size() + len(envs[: n_episodes or None])
        or not allows_inactive
    )
    assert model.num_timesteps == sum(env.steps for env in envs)
    for batch in (first, second):
        names, episodes, times = batch.observations.T.astype(int)
        assert times.tolist() == [t for length in batch.episode_lengths for t in range(length)]
        assert batch.rewards.tolist() == (100 * names + times + 1).tolist()
        starts = batch.episode_starts
        whole = [
            scripts[n][e % len(scripts[n])] for n, e in zip(names[starts], episodes[starts], strict=True)
        ]
        assert batch.episode_lengths.tolist() == whole
        assert batch.episode_envs.tolist() == names[starts].tolist()


def test_a_late_reward_reaches_every_step():
    model = REINFORCE("MlpPolicy", ScriptedEnv([50], reward=lambda env, _: env.last), n_steps=8, **TINY)
    assert compute_returns(run_updates(model).batches[0]) == [1] * 50


@pytest.mark.parametrize("wrap", [lambda env: env, UndeclaredWrapper])
@pytest.mark.parametrize(
    ("n_episodes", "expected_envs"),
    [(4, [[0, 0, 1, 1]] * 3), (3, [[0, 0, 1], [0, 1, 1], [0, 0, 1]]), (1, [[0], [1], [0]])],
)
def test_envs_share_the_episodes_whatever_their_length(wrap, n_episodes, expected_envs):
    model = REINFORCE(
        "MlpPolicy",
        wrap(make_dummy_vec_env(ScriptedEnv([1]), ScriptedEnv([10]))),
        n_episodes=n_episodes,
        **TINY,
    )
    assert [batch.episode_envs.tolist() for batch in run_updates(model, 3).batches] == expected_envs


@pytest.mark.parametrize(("end", "truncated_fraction"), [((False, True), 1), ((True, True), 0)])
def test_nothing_is_added_at_a_time_limit(end, truncated_fraction):
    model = REINFORCE("MlpPolicy", ScriptedEnv([2], end=end), n_episodes=2, **TINY)
    model.policy.value_net.bias.data.fill_(100)
    log = LogRecorder(model)
    assert compute_returns(run_updates(model).batches[0]) == [2, 1, 2, 1]
    assert log["rollout/truncated_fraction"][0] == truncated_fraction


def test_an_array_that_the_env_overwrites_is_copied():
    model = REINFORCE("MlpPolicy", ScriptedEnv([4], in_place=True), n_steps=1, **TINY)
    assert run_updates(model).batches[0].observations[:, 2].tolist() == [0, 1, 2, 3]


def test_stacked_frames_are_copied():
    model = REINFORCE("MlpPolicy", VecFrameStack(make_dummy_vec_env(ScriptedEnv([4])), 2), n_steps=1, **TINY)
    assert run_updates(model).batches[0].observations[:, [2, 5]].tolist() == [[0, 0], [0, 1], [1, 2], [2, 3]]


def test_the_batch_holds_what_the_policy_saw_and_chose():
    class Observer(BaseCallback):
        def _on_step(self):
            seen.append(self.model._last_obs[0].copy())
            sent.append(self.locals["clipped_actions"][0])
            return True

    seen, sent = [], []
    env = VecNormalize(make_dummy_vec_env(NoiseEnv(action_space=gym.spaces.Box(-0.1, 0.1, (2,)))))
    batch = REINFORCE("MlpPolicy", env, n_steps=30, **TINY).learn(1, Observer()).rollout_buffer
    assert np.array_equal(batch.observations, seen)
    assert abs(batch.actions).max() > 0.11
    assert np.array_equal(batch.actions.clip(-0.1, 0.1), sent)


@pytest.mark.parametrize("wrap", [lambda env: env, UndeclaredWrapper])
def test_one_env_wastes_no_step_and_no_reset(wrap):
    env = ScriptedEnv([3, 5])
    model = REINFORCE(
        "MlpPolicy", wrap(make_dummy_vec_env(Monitor(env, allow_early_resets=False))), n_steps=4, **TINY
    )
    log = LogRecorder(model)
    model.learn(80)
    assert set(log["rollout/used_fraction"]) == {1}
    assert (env.steps, env.resets) == (80, 21)


def test_discarded_steps_are_counted_but_their_episodes_are_not():
    env = UndeclaredWrapper(make_dummy_vec_env(Monitor(ScriptedEnv([1])), Monitor(ScriptedEnv([10]))))
    model = REINFORCE("MlpPolicy", env, n_episodes=2, **TINY)
    log = LogRecorder(model)
    model.learn(1)
    assert model.num_timesteps == 20
    assert log["rollout/used_fraction"] == [11 / 20]
    assert log["rollout/ep_len_mean"][0] == 5.5


@pytest.mark.parametrize(
    "make",
    [make_vec_env, make_batched_env, lambda *args: UndeclaredWrapper(make_vec_env(*args))],
    ids=["dummy", "batched", "discarded"],
)
def test_the_logged_return_on_the_corridor_is_unbiased(make):
    model = REINFORCE(
        "LinearPolicy", make("ShortCorridor-v0", 8), 0, n_steps=16, stats_window_size=10**6, seed=0
    )
    returns = [info["r"] for info in model.learn(100_000).ep_info_buffer]
    assert np.mean(returns) == pytest.approx(-12, abs=4 * np.std(returns) / len(returns) ** 0.5)


@pytest.mark.parametrize("reset_num_timesteps", [True, False])
def test_an_episode_left_half_way_never_trains(reset_num_timesteps):
    model = REINFORCE("MlpPolicy", ScriptedEnv([10]), n_steps=1, **TINY)
    model.learn(100, lambda *_: model.num_timesteps < 4)
    assert model.n_updates == 0
    for _ in range(2):
        model.learn(1, reset_num_timesteps=reset_num_timesteps)
        assert model.rollout_buffer.observations[:, 2].tolist() == list(range(10))
        model.get_env().step(np.array([0]))


def test_an_env_that_never_ends_is_refused():
    model = REINFORCE("MlpPolicy", BanditEnv([None]), episode_limit=500, **TINY)
    with pytest.raises(RuntimeError, match="TimeLimit"):
        model.learn(10)
    assert model.num_timesteps == 500


def test_episodes_may_end_on_the_limit():
    model = REINFORCE(
        "MlpPolicy",
        make_dummy_vec_env(BanditEnv([3, 50]), BanditEnv([50, 2])),
        episode_limit=50,
        n_steps=120,
        **TINY,
    )
    assert model.learn(1).rollout_buffer.episode_lengths.max() == 50


class Wide(BanditEnv):
    """Observations so large that the default limit is its lowest, 27,000."""

    observation_space = gym.spaces.Box(0, 1, (2500,), np.float64)

    def get_observation(self):
        return np.zeros(2500)


def test_the_default_limit_yields_to_a_declared_one():
    # Only one env plays, which keeps the batch small.
    def learn(wrap):
        env = make_dummy_vec_env(*(wrap(Wide([None])) for _ in range(2)))
        return REINFORCE("MlpPolicy", env, n_episodes=1, **TINY).learn(1)

    with pytest.raises(RuntimeError, match="27,000 steps"):
        learn(lambda env: env)
    assert learn(lambda env: gym.wrappers.TimeLimit(env, 27_001)).num_timesteps == 27_001
