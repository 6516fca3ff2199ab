"""Detection of resets of the training env, which a callback causes by evaluating on it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from sb3_reinforce.vec_env.attributes import split_wrappers
from sb3_reinforce.vec_env.gymnasium_vec_env import GymnasiumVecEnv


def get_reset_targets(env: VecEnv) -> dict[int, Any]:
    """Return the innermost objects that a reset of `env` reaches, by their id."""
    base = split_wrappers(env)[1]
    targets = [sub_env.unwrapped for sub_env in base.envs] if isinstance(base, DummyVecEnv) else [base]
    if isinstance(base, GymnasiumVecEnv):
        targets = [base.unwrapped_vector_env]
    return {id(target): target for target in targets}


class ResetCounter:
    """Counts the resets of an env, whichever wrappers they come through."""

    count = 0

    @contextmanager
    def watch_env(self, env: VecEnv) -> Iterator[None]:
        with ExitStack() as stack:
            for target in get_reset_targets(env).values():
                # Not `mock.patch`: reading `__dict__` slows down every later attribute access on the env.
                stack.callback(_restore_reset, target, target.reset)
                target.reset = partial(self._count_call, target.reset)
            yield

    def _count_call(self, reset: Callable, *args: Any, **kwargs: Any) -> Any:
        self.count += 1
        return reset(*args, **kwargs)


def _restore_reset(target: Any, reset: Callable) -> None:
    del target.reset
    if getattr(target, "reset", None) != reset:  # the instance had its own
        target.reset = reset
