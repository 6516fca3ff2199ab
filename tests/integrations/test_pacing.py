"""To a callback that was written for A2C, training looks like A2C."""

import warnings
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3 import A2C
from stable_baselines3.common import callbacks
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import Figure, HParam, Image
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from sb3_reinforce import REINFORCE, make_batched_env
from toys import BanditEnv, BatchRecorder, LogRecorder, NoiseEnv, ScriptedEnv, get_state, make_dummy_vec_env

pytestmark = pytest.mark.filterwarnings("ignore:.*(reads the rows|not wrapped with|not of the same type)")


class Recorder(BaseCallback):
    """Records ``read(self)`` at every `period`-th call."""

    def __init__(self, read, period=1):
        super().__init__()
        self.read, self.period, self.records = read, period, []

    def _on_step(self):
        if self.n_calls % self.period == 0:
            self.records.append(self.read(self))
        return True


class NamedEnv(ScriptedEnv):
    def step(self, action):
        return *super().step(action)[:4], {"name": self.name}


@settings(max_examples=30)
@given(
    scripts=st.lists(st.lists(st.integers(1, 12), min_size=1, max_size=3), min_size=2, max_size=4),
    period=st.integers(1, 9),
    wrap=st.sampled_from([lambda env: env, partial(VecNormalize, norm_reward=False, norm_obs=False)]),
)
def test_a_callback_that_reads_rows_gets_a_real_step_in_every_row(scripts, period, wrap):
    def read(callback):
        names = [info["name"] for info in callback.locals.get("infos")]
        return names, callback.locals["rewards"].tolist(), callback.num_timesteps / callback.n_calls

    env = wrap(make_dummy_vec_env(*(NamedEnv(lengths, name) for name, lengths in enumerate(scripts))))
    recorder, batches, n_envs = Recorder(read, period), BatchRecorder(10**6), len(scripts)
    REINFORCE("LinearPolicy", env, n_steps=3).learn(150, [recorder, batches])
    assert recorder.records == [(list(range(n_envs)), [1] * n_envs, n_envs)] * (recorder.n_calls // period)
    for batch in batches.batches:
        assert batch.observations[:, 2].tolist() == batch.times.tolist()
        assert batch.rewards.tolist() == [1] * batch.size()


@pytest.mark.parametrize("n_episodes", [None, 1])
def test_a_callback_that_reads_rows_misses_no_step(n_episodes):
    envs, recorder = (
        [BanditEnv([2 + index]) for index in range(4)],
        Recorder(lambda c: c.locals["dones"].sum()),
    )
    model = REINFORCE("MlpPolicy", make_dummy_vec_env(*envs), n_episodes=n_episodes).learn(600, recorder)
    assert recorder.n_calls == envs[0].steps
    assert sum(recorder.records) == sum(env.resets - 1 for env in envs)
    assert model.num_timesteps == sum(env.steps for env in envs)


@pytest.mark.parametrize("make_env", [make_vec_env, make_batched_env])
@pytest.mark.parametrize("calls", [1, 5])
def test_any_other_callback_is_called_every_n_envs_steps_and_changes_nothing(make_env, calls):
    def train(callback):
        model = REINFORCE("MlpPolicy", make_env("CartPole-v1", 8), seed=0)
        for _ in range(calls):
            model.learn(3000 // calls, callback, reset_num_timesteps=False)
        return model

    timer = Recorder(lambda callback: (callback.num_timesteps, callback.model.num_timesteps))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = train(timer)
    assert timer.records == [(steps, steps) for steps in range(8, model.num_timesteps + 1, 8)]
    assert get_state(model) == get_state(train(None))


def test_the_buffers_of_a_dummy_vec_env_hold_each_envs_latest_step():
    env = make_dummy_vec_env(NamedEnv([1], 0), NamedEnv([5], 1))
    recorder = Recorder(
        lambda _: ([*env.buf_rews], [*env.buf_dones], [info["name"] for info in env.buf_infos])
    )
    REINFORCE("MlpPolicy", env, n_episodes=2).learn(1, recorder)
    assert recorder.records == [([1, 1], [True, is_last], [0, 1]) for is_last in (False, False, True)]


def test_the_cost_of_reading_rows_is_named_once_and_a_declaration_avoids_it():
    def train(handles_inactive_envs):
        model = REINFORCE("MlpPolicy", make_vec_env(NoiseEnv, 4), n_episodes=4, seed=0)
        log, recorder = LogRecorder(model), Recorder(lambda c: c.locals["active_mask"] & ~c.locals["dones"])
        recorder.handles_inactive_envs = handles_inactive_envs
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            model.learn(100, recorder).learn(100, recorder)
        return ["handles_inactive_envs" in str(each.message) for each in caught], min(
            log["rollout/used_fraction"]
        )

    assert train(True) == ([], 1)
    assert train(False)[0] == [True]


def test_under_groups_a_callback_that_reads_rows_gets_every_step_and_the_active_mask():
    recorder = Recorder(lambda c: (c.locals["rewards"].tolist(), c.locals["active_mask"].tolist()))
    env = make_dummy_vec_env(BanditEnv([1]), BanditEnv([3]))
    REINFORCE("MlpPolicy", env, n_episodes=2, group_size=2).learn(1, recorder)
    assert recorder.records == [([1, 1], [True, True]), *[([0, 1], [False, True])] * 2]


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_values_and_log_probs_are_computed_for_a_callback_that_reads_them(env_id):
    def compare(callback):
        step = callback.locals
        values, log_probs, _ = model.policy.evaluate_actions(
            step["obs_tensor"], th.as_tensor(step["actions"])
        )
        assert np.array_equal(step["obs_tensor"], model._last_obs)
        th.testing.assert_close((step["values"], step["log_probs"]), (values, log_probs))

    model = REINFORCE("MlpPolicy", make_vec_env(env_id, 2), n_steps=5, seed=0)
    model.learn(500, recorder := Recorder(compare, 20))
    assert len(recorder.records) > 10


class DocumentedLoggers(BaseCallback):
    """Logs as the callbacks in SB3's guides to TensorBoard and to callbacks do."""

    def __init__(self, monitor_directory):
        super().__init__()
        self.monitor_directory, self.records = monitor_directory, []

    def _on_training_start(self):
        settings = {"gamma": self.model.gamma, "batch": self.model.n_steps * self.model.n_envs}
        self.logger.record("hparams", HParam(settings, {"rollout/ep_len_mean": 0}), exclude="stdout")

    def _on_step(self):
        if self.n_calls % 50 == 0:
            self.logger.record("image", Image(self.locals["new_obs"], "HW"), exclude="stdout")
            self.logger.record("figure", Figure(None, close=False), exclude="stdout")
            mean_return = load_results(self.monitor_directory).r.mean()
            names = [info["name"] for info in self.locals["infos"]]
            self.records.append((self.num_timesteps, mean_return, names, self.locals["dones"].tolist()))
        if self.num_timesteps % 200 == 0:
            self.records.append(
                (self.n_calls, self.training_env.get_attr("steps"), self.locals["rewards"][0])
            )
        return True


def test_the_callbacks_of_sb3s_docs_record_what_they_do_under_a2c(tmp_path):
    def record(algorithm):
        directory, names = tmp_path / algorithm.__name__, iter(range(4))
        env = make_vec_env(lambda: NamedEnv([3 + 4 * (name := next(names))], name), 4, monitor_dir=directory)
        custom, events = DocumentedLoggers(directory), Recorder(lambda callback: callback.num_timesteps)
        evaluation = EvalCallback(make_vec_env(ScriptedEnv), eval_freq=70, log_path=directory, verbose=0)
        stock = [
            callbacks.CheckpointCallback(110, directory),
            callbacks.EveryNTimesteps(250, events),
            callbacks.StopTrainingOnMaxEpisodes(40),
        ]
        model = algorithm("MlpPolicy", env, seed=0).learn(
            10**5, [custom, evaluation, callbacks.CallbackList(stock)]
        )
        checkpoints = sorted(path.name for path in directory.glob("*.zip"))
        return (
            custom.records,
            events.records,
            evaluation.evaluations_timesteps,
            checkpoints,
            model.num_timesteps,
        )

    records = record(REINFORCE)
    assert all(records)
    assert records == record(A2C)


class CustomEvaluation(Recorder):
    def __init__(self, env, eval_freq):
        super().__init__(lambda _: (self.num_timesteps, evaluate_policy(self.model, env, 1)[0]), eval_freq)


@pytest.mark.parametrize("eval_freq", [50, 250])
@pytest.mark.parametrize("is_custom", [False, True])
@pytest.mark.parametrize("shared", ["gym env", "VecEnv", "processes"])
def test_evaluation_on_the_training_env_leaves_episodes_whole(eval_freq, is_custom, shared, tmp_path):
    def make_env():
        return gym.wrappers.TimeLimit(ScriptedEnv([None]), 100)

    fork = (
        {"vec_env_cls": SubprocVecEnv, "vec_env_kwargs": {"start_method": "fork"}}
        if shared == "processes"
        else {}
    )
    env = make_env() if shared == "gym env" else make_vec_env(make_env, 2, **fork)
    stock = EvalCallback(env, n_eval_episodes=1, eval_freq=eval_freq, log_path=tmp_path, verbose=0)
    custom, batches = CustomEvaluation(env, eval_freq), BatchRecorder(10**6)
    model = REINFORCE("MlpPolicy", env, n_steps=200, seed=0)
    model.learn(800 * model.n_envs, [custom if is_custom else stock, batches])
    env.close()
    assert model.n_updates == 4
    for batch in batches.batches:
        assert batch.observations[:, 2].tolist() == list(range(100)) * 2 * model.n_envs
    period = eval_freq * model.n_envs
    stock_records = zip(stock.evaluations_timesteps, np.ravel(stock.evaluations_results), strict=True)
    assert [*custom.records, *stock_records] == [
        (steps, 100) for steps in range(period, model.num_timesteps + 1, period)
    ]


def test_an_evaluation_on_the_training_env_stops_training_before_the_update():
    env, stop = make_vec_env(ScriptedEnv), callbacks.StopTrainingOnRewardThreshold(3)
    model = REINFORCE("MlpPolicy", env, n_steps=30).learn(
        1000, EvalCallback(env, stop, eval_freq=40, verbose=0)
    )
    assert (model.n_updates, model.num_timesteps, "reset" in vars(env.envs[0].unwrapped)) == (1, 60, False)


def test_a_callback_may_switch_the_env_between_batches():
    class Curriculum(BatchRecorder):
        def _on_rollout_end(self):
            super()._on_rollout_end()
            self.model.set_env(BanditEnv([5]), force_reset=False)

    REINFORCE("MlpPolicy", BanditEnv([2]), n_episodes=1).learn(7, recorder := Curriculum(9))
    assert [batch.size() for batch in recorder.batches] == [2, 5]
