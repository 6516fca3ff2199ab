"""
Every access to a private name of SB3, sb3-contrib, torch or Gymnasium from outside a subclass.

tests/integrations/test_private_api.py checks these, and the protected members that our subclasses use.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any, Self

import gymnasium as gym
import torch as th
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, subproc_vec_env
from torch import nn
from torch.distributions import Distribution

TIME_LIMIT_ATTRIBUTE = "_max_episode_steps"
POLICY_FORWARD_METHODS = "_get_action_dist_from_latent", "_process_sequence"
POLICY_PREDICT_METHODS = "predict", "_predict", "get_distribution", "obs_to_tensor"

save_observation = DummyVecEnv._save_obs
stack_observations = subproc_vec_env._stack_obs
# Each applies one operation to a list of tensors, in one call.
foreach = SimpleNamespace(
    **{name: getattr(th, f"_foreach_{name}") for name in ("add_", "div", "lerp", "mul", "sqrt")}
)


def unwrap_compiled(module: nn.Module) -> Any:
    """Return the module that ``torch.compile`` has wrapped, or else `module`."""
    return getattr(module, "_orig_mod", module)


def has_hooks(module: nn.Module) -> bool:
    """Return whether calling `module` runs more than the ``forward`` of its class."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or "forward" in vars(module)
        or nn.modules.module._has_any_global_hook()
    )


@contextmanager
def skip_distribution_checks() -> Iterator[None]:
    """Turn off torch's validation of distributions, which costs a sixth of a small policy's ``forward``."""
    was_enabled = Distribution._validate_args
    Distribution.set_default_validate_args(False)
    try:
        yield
    finally:
        Distribution.set_default_validate_args(was_enabled)


class CpuModule(nn.Module):
    """A module whose tensors keep their device and dtype when its parent is moved or cast."""

    def _apply(self, *args: Any, **kwargs: Any) -> Self:
        return self


def get_action_distribution(policy: Any, latent: th.Tensor) -> Any:
    return policy._get_action_dist_from_latent(latent)


def run_lstm(policy: Any, lstm: nn.LSTM, features: th.Tensor, state: Any, starts: th.Tensor | None) -> Any:
    """Return the outputs and the final state of one of a recurrent policy's LSTMs."""
    return policy._process_sequence(features, state, starts, lstm)


def cast_features_dim(extractor: Any) -> None:
    """Make ``features_dim`` a Python int, since ``nn.LSTM`` rejects a NumPy integer."""
    extractor._features_dim = int(extractor.features_dim)


def set_reset_seeds(env: VecEnv, seeds: list[int]) -> None:
    """Set each env's seed for the next reset. ``VecEnv.seed`` can only set consecutive ones."""
    env.unwrapped._seeds = list(seeds)


def call_in_workers(env: SubprocVecEnv, function: Callable[[gym.Env], Any]) -> list[Any]:
    """Return ``function(env)`` from each worker. ``get_attr`` would pickle a method with its whole env."""
    env.set_attr("sb3_reinforce_call", partial(_call_with_worker_env, function))
    return env.env_method("sb3_reinforce_call")


def _call_with_worker_env(function: Callable[[gym.Env], Any]) -> Any:
    return function(sys._getframe(1).f_locals["env"])
