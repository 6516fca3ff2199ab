"""Inactive envs under SB3's wrappers, and discarded steps under any other."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor, load_results
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    SubprocVecEnv,
    VecCheckNan,
    VecEnvWrapper,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
    VecTransposeImage,
)

from sb3_reinforce import REINFORCE, make_batched_env
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from sb3_reinforce.rollout.steppers import make_stepper
from toys import (
    BanditEnv,
    LogRecorder,
    NoiseEnv,
    ScriptedEnv,
    UndeclaredWrapper,
    make_dummy_vec_env,
    perturb_weights,
    run_updates,
)

IMAGE = spaces.Box(0, 255, (5, 6, 1), np.uint8)
WRAPPERS = {
    "normalize": VecNormalize,
    "stack": partial(VecFrameStack, n_stack=2, channels_order="last"),
    "monitor": VecMonitor,
    "transpose": VecTransposeImage,
    "check": partial(VecCheckNan, raise_exception=True),
}


class Reference:
    """What the wrappers do, written out for one env at a time, and fed only the envs that take a step."""

    def __init__(self, names, envs):
        self.names, self.envs = names, envs
        self.observed, self.discounted = RunningMeanStd(), RunningMeanStd()
        self.frames, self.rows = {}, []
        self.returns, self.totals, self.lengths = np.zeros((3, len(envs)))

    def reset(self):
        return self.wrap({row: (env.reset(seed=row)[0], None, True) for row, env in enumerate(self.envs)})

    def step(self, rows):
        steps = {row: self.envs[row].step(0)[:3] for row in rows}
        return self.wrap(
            {
                row: (self.envs[row].reset()[0] if done else seen, reward, done)
                for row, (seen, reward, done) in steps.items()
            }
        )

    def wrap(self, steps):
        for name in self.names:
            if name == "normalize":
                self.observed.update(np.array([seen for seen, _, _ in steps.values()]))
                if rewarded := [row for row in steps if steps[row][1] is not None]:
                    self.returns[rewarded] = 0.99 * self.returns[rewarded] + [
                        steps[row][1] for row in rewarded
                    ]
                    self.discounted.update(self.returns[rewarded])
            steps = {row: getattr(self, name)(row, *step) for row, step in steps.items()}
        return steps

    def normalize(self, row, seen, reward, done):
        self.returns[row] *= not done
        seen = np.clip((seen - self.observed.mean) / (self.observed.var + 1e-8) ** 0.5, -10, 10)
        return seen, reward and np.clip(reward / (self.discounted.var + 1e-8) ** 0.5, -10, 10), done

    def stack(self, row, seen, reward, done):
        earlier, self.frames[row] = np.zeros_like(seen) if done else self.frames[row], seen
        return np.concatenate([earlier, seen], axis=-1), reward, done

    def monitor(self, row, seen, reward, done):
        if reward is not None:
            self.totals[row] += reward
            self.lengths[row] += 1
            if done:
                self.rows.append([self.totals[row], self.lengths[row]])
                self.totals[row] = self.lengths[row] = 0
        return seen, reward, done

    def transpose(self, row, seen, reward, done):
        return seen.transpose(2, 0, 1), reward, done

    def check(self, row, *step):
        return step


@pytest.fixture(scope="module")
def processes():
    env = SubprocVecEnv([partial(NoiseEnv, IMAGE)] * 3, start_method="fork")
    yield env
    env.close()


@given(
    names=st.lists(st.sampled_from(list(WRAPPERS)), unique=True),
    schedule=st.lists(st.sets(st.integers(0, 2), min_size=1), min_size=8, max_size=25),
    in_processes=st.booleans(),
)
def test_wrappers_see_the_active_rows_and_no_others(processes, names, schedule, in_processes):
    if "transpose" in names and "normalize" in names[: names.index("transpose")]:
        names.remove("transpose")  # SB3 transposes bytes only
    env = processes if in_processes else DummyVecEnv([partial(NoiseEnv, IMAGE)] * 3)
    for name in names:
        env = WRAPPERS[name](env)
    env.seed(0)
    reference, stepper, monitor_rows = (
        Reference(names, [NoiseEnv(IMAGE) for _ in range(3)]),
        make_stepper(env),
        [],
    )
    observations, expected = env.reset(), reference.reset()
    for rows in map(sorted, schedule):
        active_mask = np.isin(range(3), rows)
        observations, rewards, dones, infos = stepper.step(
            np.zeros(3, int), None if active_mask.all() else active_mask, observations
        )
        expected = {row: (seen, 0, False) for row, (seen, _, _) in expected.items()} | reference.step(rows)
        for actual, reference_value in zip(
            (observations, rewards, dones), zip(*expected.values(), strict=True), strict=True
        ):
            np.testing.assert_allclose(actual, reference_value, rtol=1e-4, atol=1e-4)
        assert [bool(info) for info in infos] == active_mask.tolist()
        monitor_rows += [[info["episode"][key] for key in "rl"] for info in infos if "episode" in info]
    np.testing.assert_allclose(monitor_rows, reference.rows, atol=1e-4)
    if "normalize" in names:
        for actual, reference_value in (
            (env.obs_rms, reference.observed),
            (env.ret_rms, reference.discounted),
        ):
            for key in ("count", "mean", "var"):
                np.testing.assert_allclose(
                    getattr(actual, key), getattr(reference_value, key), rtol=1e-4, atol=1e-5
                )


def test_a_dict_is_stacked_and_normalized_for_the_active_rows_only():
    def make():
        env = make_vec_env(partial(NoiseEnv, spaces.Dict(a=spaces.Box(-1, 1, (2,)), b=IMAGE)), 2, seed=0)
        return VecNormalize(VecFrameStack(env, 3), norm_obs_keys=["a"])

    partial_env, plain = make(), make()
    stepper, observations, _ = make_stepper(partial_env), partial_env.reset(), plain.reset()
    for row in (0, 1) * 8:
        observations = stepper.step(np.zeros(2, int), np.arange(2) == row, observations)[0]
        if row:
            plain.step(np.zeros(2, int))
            np.testing.assert_equal(partial_env.get_original_obs(), plain.get_original_obs())
            np.testing.assert_equal(partial_env.get_original_reward(), plain.get_original_reward())
    assert partial_env.obs_rms["a"].var == pytest.approx(plain.obs_rms["a"].var)


class CountingSteps(VecEnvWrapper):
    per_env_state = ("counts",)

    def reset(self):
        self.counts = np.zeros(self.num_envs, int)
        return self.venv.reset()

    def step_wait(self):
        self.counts += 1
        return self.venv.step_wait()


def test_a_users_wrapper_can_declare_that_it_allows_inactive_envs():
    env = CountingSteps(make_dummy_vec_env(BanditEnv([2]), BanditEnv([7])))
    assert REINFORCE("MlpPolicy", env, n_episodes=2).learn(1).num_timesteps == 9
    assert env.counts.tolist() == [2, 7]


def make_corridors(path, kind):
    if kind == "VecMonitor":
        return VecMonitor(DummyVecEnv([partial(gym.make, "ShortCorridor-v0")] * 16), str(path))
    processes = {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
    env = make_vec_env(
        "ShortCorridor-v0", 16, monitor_dir=str(path), **processes if kind == "processes" else {}
    )
    return {"VecNormalize": partial(VecNormalize, norm_obs=False), "own": UndeclaredWrapper}.get(
        kind, lambda env: env
    )(env)


@pytest.mark.parametrize("kind", ["VecMonitor", "VecNormalize", "processes", "own"])
def test_monitor_files_read_true(kind, tmp_path):
    env = make_corridors(tmp_path, kind)
    model = REINFORCE("LinearPolicy", env, 0, n_episodes=16, seed=0)
    log = LogRecorder(model)
    model.learn(50_000)
    env.close()
    assert load_results(tmp_path).r.mean() == pytest.approx(-12, abs=0.5)  # 3.4 standard errors
    assert (set(log["rollout/used_fraction"]) == {1}) == (kind != "own")


def test_the_window_of_the_logged_mean_does_not_favour_long_episodes():
    model = REINFORCE("LinearPolicy", make_batched_env("ShortCorridor-v0", 64), 0, n_steps=50, seed=0)
    log = LogRecorder(model)
    model.learn(200_000)
    assert np.mean(log["rollout/ep_rew_mean"]) == pytest.approx(-12, abs=0.5)


@given(
    scripts=st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=4), min_size=2, max_size=4),
    size=st.sampled_from([{"n_steps": 1}, {"n_steps": 9}, {"n_episodes": 1}, {"n_episodes": 5}]),
)
def test_no_episode_is_cut_or_trains_across_batches(scripts, size):
    envs = [
        Monitor(ScriptedEnv(lengths, name), allow_early_resets=False) for name, lengths in enumerate(scripts)
    ]
    model = REINFORCE("LinearPolicy", UndeclaredWrapper(make_dummy_vec_env(*envs)), **size)
    for batch in run_updates(model, 4).batches:
        assert batch.observations[:, 2].tolist() == batch.times.tolist()
        assert len(batch.episode_lengths) == size.get("n_episodes") or batch.size() >= size["n_steps"] * len(
            envs
        )
    for env, lengths in zip(envs, scripts, strict=True):
        assert env.episode_lengths == np.resize(lengths, len(env.episode_lengths)).tolist()


def test_an_lstm_keeps_its_state_through_a_discarded_episode():
    env = UndeclaredWrapper(make_dummy_vec_env(BanditEnv([3]), BanditEnv([50])))
    model = perturb_weights(
        REINFORCE("MlpLstmPolicy", env, 0, n_episodes=1, policy_kwargs={"lstm_hidden_size": 4}), 2
    )
    outputs = []
    model.policy.action_net.register_forward_hook(
        lambda _, inputs, out: outputs.append(out[-1]) if len(out) == 2 and not out.requires_grad else None
    )
    run_updates(model, 2)
    inputs = th.tensor([[1.0, 0, t] for t in range(6)])
    own, _ = model.policy.get_distribution(
        inputs, ActorCriticAdapter(model.policy).make_state(1).pi, th.zeros(6)
    )
    th.testing.assert_close(th.stack(outputs[:6]).log_softmax(1), own.distribution.logits)


class IntsFirst(BanditEnv):
    """Returns Python ints for its first 4,200 steps, and fractions after them."""

    def __init__(self):
        super().__init__([100], reward=lambda env, _: 0 if env.steps <= 4200 else 0.9)

    def get_observation(self):
        return [0, 0, 0] if self.steps <= 4200 else [0.5, 0.5, 0.5]


@pytest.mark.parametrize("wrap", [lambda env: env, UndeclaredWrapper, VecMonitor])
def test_ints_from_another_process_do_not_truncate_later_fractions(wrap):
    env = wrap(SubprocVecEnv([IntsFirst] * 2, start_method="fork"))
    batch = REINFORCE("MlpPolicy", env, n_steps=4300).learn(1).rollout_buffer
    env.close()
    assert (batch.rewards[-1], batch.observations[-1].tolist()) == (pytest.approx(0.9), [0.5] * 3)


def test_an_interrupt_leaves_no_response_in_the_pipes():
    env = SubprocVecEnv([partial(ScriptedEnv, [5], name) for name in range(3)], start_method="fork")
    model = REINFORCE("MlpPolicy", env, n_steps=1)

    def interrupt():
        del env.remotes[1].recv
        raise KeyboardInterrupt

    def interrupt_next_step(*_):
        env.remotes[1].recv = interrupt
        return True

    with pytest.raises(KeyboardInterrupt):
        model.learn(1, interrupt_next_step)
    assert model.learn(1).rollout_buffer.observations[:, 2].tolist() == list(range(5)) * 3
    env.close()
