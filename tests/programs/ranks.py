"""Trains several small models under torchrun, and leaves what each rank saw in a pickle."""

import contextlib
import copy
import pickle
import weakref
from pathlib import Path
from unittest import mock

import numpy as np
import torch as th
import torch.distributed as dist
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecNormalize

from examples.tsp import TSP
from sb3_reinforce import DistributedREINFORCE
from sb3_reinforce.arrays import to_numpy
from toys import BanditEnv, BatchRecorder, LogRecorder, NoiseEnv, get_state

# SOAP's rotations magnify rounding errors, which differ with the order of a sum.
ADAM = {"policy_kwargs": {"optimizer_class": th.optim.Adam}}
SETTINGS = {
    "baseline": {"baseline_steps": 2, "ent_coef": 0.01, **ADAM},
    "three baseline steps": {"baseline_steps": 3, "target_kl": 1e-5, **ADAM},
    "no baseline": {"use_baseline": False, **ADAM},
    "all actions": {"estimator": "all_actions", "discount_gradient": True, **ADAM},
    "groups": {"group_size": 2, **ADAM},
    "a KL penalty": {"kl_coef": 0.5, **ADAM},
    "a given rate": {"learning_rate": 0.01, **ADAM},
}


class Paying(NoiseEnv):
    """The actions count, so that the episodes of a group differ."""

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward + action, *rest


class Recording(NoiseEnv):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def step(self, action):
        result = super().step(action)
        if not result[2]:  # a last observation never reaches VecNormalize
            self.seen.append(result[0])
        return result

    def reset(self, **kwargs):
        result = super().reset(**kwargs)
        self.seen.append(result[0])
        return result


class Failing(BaseCallback):
    def _on_step(self):
        if dist.get_rank() == 1 and self.n_calls == 30:
            raise KeyError("the simulator broke")
        return True


def build(env=None, **settings):
    """On the GPU, if there is one."""
    return DistributedREINFORCE(
        "MlpPolicy", env or make_vec_env(Paying, 2), n_steps=10, device="cuda", **{"seed": 0, **settings}
    )


def count_exchanges(env):
    """Return the numbers of collective calls in some updates, after the messages have reached their size."""
    model, counts = DistributedREINFORCE("MlpPolicy", env, seed=0, device="cpu"), {}
    with contextlib.ExitStack() as patches:
        names = "all_gather", "all_gather_object", "all_reduce"
        spies = [
            patches.enter_context(mock.patch.object(dist, name, wraps=getattr(dist, name))) for name in names
        ]

        def record_count(*_):
            counts[model.n_updates] = sum(spy.call_count for spy in spies)
            return model.n_updates < 7

        model.learn(10**6, record_count)
    return np.diff([counts[index] for index in range(2, 8)]).tolist()


def main():
    report = {}
    for name, settings in SETTINGS.items():
        model, run = build(**copy.deepcopy(settings)), BatchRecorder(3)
        log = LogRecorder(model)
        model.learn(10**6, run)
        report[name] = {
            "batches": run.batches,
            "state": get_state(model),
            "bulk_sums": model.policy.features_extractor.bulk_sums,
            "log": log.rows,
            "steps": model.num_timesteps,
        }
    rank = dist.get_rank()

    seen = []
    env = VecNormalize(make_vec_env(lambda: Recording(seen), 2))
    callbacks = [
        CheckpointCallback(5, f"checkpoints{rank}"),
        EvalCallback(VecNormalize(make_vec_env(NoiseEnv)), eval_freq=20),
    ]
    model = build(env, learning_rate=lambda progress: 0.01 * progress).learn(
        300, callbacks, progress_bar=True
    )
    model.save("model")
    report["normalized"] = {
        "seen": np.array(seen),
        "statistics": (vars(env.obs_rms), vars(env.ret_rms)),
        "calls": [callback.n_calls for callback in callbacks],
        "state": get_state(model),
        "progress": (model.num_timesteps, model._current_progress_remaining),
    }

    routing = {"gamma": 1, "group_size": 4, "n_episodes": 8, "policy_kwargs": {"width": 8, "depth": 1}}
    (effort_env := BanditEnv([100])).action_space = spaces.Box(-1, 1, (1,))
    for name, model in {
        "vector env": DistributedREINFORCE("AttentionPolicy", TSP(8, 5), seed=0, **routing).learn(200),
        "restarts": build(effort_env).learn(400),
    }.items():
        report[name] = get_state(model), to_numpy(model.rollout_buffer.actions).tolist(), model.num_timesteps

    report["exchanges"] = {
        "defaults": count_exchanges(make_vec_env("CartPole-v1")),
        "VecNormalize": count_exchanges(VecNormalize(make_vec_env("Pendulum-v1"))),
    }
    report["large network"] = get_state(build(policy_kwargs={"net_arch": [200, 200]}).learn(100))

    set_random_seed(0)
    model = build(seed=None).learn(1)
    report["unseeded"] = {"first": model.rollout_buffer.observations[0].tolist(), "state": get_state(model)}

    model = build()
    model.learn(10**6, lambda *_: rank == 0 or model.n_updates < 2)
    report["stopped"] = model.n_updates
    try:
        build().learn(10**6, Failing())
    except Exception as error:
        report["error"] = repr(error)
    model = build(learning_rate=lambda progress: 0.01 * progress)
    with contextlib.suppress(Exception):
        model.learn(10**6, Failing())
    model.learn(200, reset_num_timesteps=False)
    report["after an error"] = model.num_timesteps, get_state(model)
    group = weakref.ref(dist.group.WORLD)
    dist.destroy_process_group()
    report["group is freed"] = group() is None
    Path(f"rank{rank}.pkl").write_bytes(pickle.dumps(report))


if __name__ == "__main__":
    main()
