"""Calls a callback as A2C would, although a vector step may move fewer than ``n_envs`` envs."""

from collections import UserDict
from collections.abc import Callable
from contextlib import nullcontext
from copy import copy
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, StopTrainingOnMaxEpisodes

from sb3_reinforce.arrays import to_tensor
from sb3_reinforce.policies.protocol import PolicyInputs
from sb3_reinforce.rollout.steppers import find_vector_adapter
from sb3_reinforce.vec_env.resets import get_reset_targets

STEP_RESULT_KEYS = "actions", "clipped_actions", "rewards", "dones", "infos"
LAZY_KEYS = "obs_tensor", "values", "log_probs"
ROW_KEYS = {*STEP_RESULT_KEYS, *LAZY_KEYS, "new_obs", "action_masks"}


class StepLocals(UserDict):
    """A callback's ``locals``. It reports reads of a step's rows, and computes `LAZY_KEYS` on demand."""

    on_row_read: Callable[[], None] | None = None

    def __getitem__(self, key: str) -> Any:
        if self.on_row_read and key in ROW_KEYS and "dones" in self.data:
            self.on_row_read()
        return super().__getitem__(key)

    def __missing__(self, key: str) -> Any:
        policy = self.data["self"].policy_adapter
        if key not in LAZY_KEYS or (key != "obs_tensor" and policy.make_state(1) is not None):
            raise KeyError(key)
        observations, masks, actions = (
            to_tensor(self.data[name], policy.device) for name in ("last_obs", "action_masks", "actions")
        )
        if key == "obs_tensor":
            return observations
        with th.no_grad():
            actions = actions.flatten(1) if actions.ndim > 1 else actions
            return getattr(
                policy.evaluate_actions(PolicyInputs(observations, masks), actions, True, False), key
            )

    def update(self, other: Any = (), /, **kwargs: Any) -> None:
        self.data.update(() if other is self else other, **kwargs)


class PacedCallback(BaseCallback):
    """
    Decides when one callback is called, by what it does.

    - By default it is called once for every ``n_envs`` steps, with ``num_timesteps`` at that multiple.
    - Once it reads a step's rows, every env takes every step. Under groups, and on a Gymnasium vector
      env, it sees each vector step.
    - With ``handles_inactive_envs = True`` it sees each vector step, and envs still go inactive.
    - Once it resets the training env, its calls wait for the end of each batch.

    :param callback: The callback to call
    :param original: The user's callback, which `callback` may wrap
    """

    model: Any
    locals: Any

    def __init__(self, callback: BaseCallback, original: BaseCallback) -> None:
        super().__init__()
        self._callback, self._original = callback, original
        self._sees_every_step = getattr(
            original, "handles_inactive_envs", type(original) is StopTrainingOnMaxEpisodes
        )
        self._forwards_locals = _overrides_method(original, "update_locals", "update_child_locals")
        self._may_edit_batch = _overrides_method(original, "on_rollout_end", "_on_rollout_end")
        self._reads_rows = self._is_deferred = self._has_been_called = False
        self._deferred_calls: list[tuple[int, dict[str, Any]]] = []
        self._last_steps: dict[int, dict[str, Any]] = {}

    def _init_callback(self) -> None:
        self._callback.init_callback(self.model)

    def _on_training_start(self) -> None:
        self._collector, n_envs = self.model.collector, self.model.n_envs
        self._next_timestep = (self.model.num_timesteps // n_envs + 1) * n_envs
        if isinstance(self._original, EvalCallback):
            shared = get_reset_targets(self._original.eval_env).keys() & get_reset_targets(self.training_env)
            self._is_deferred = bool(shared)
        self.locals = StepLocals(self.locals)
        self.locals.on_row_read = None if self._sees_every_step else self._start_row_reading
        # SB3's callbacks keep this object as their `locals`, and pass it on to their children.
        self._callback.on_training_start(self.locals, self.globals)

    def _on_rollout_start(self) -> None:
        self._callback.on_rollout_start()

    def update_locals(self, locals_: dict[str, Any]) -> None:
        self.locals.data.update(locals_)

    def _on_step(self) -> bool:
        step, continues = self.locals.data, True
        if self.locals.on_row_read and self._collector.quota.active_mask is not None:
            for env in step["dones"].nonzero()[0].tolist():
                self._last_steps[env] = step.copy()
        for timestep in (self.model.num_timesteps,) if self._sees_every_step else self._list_due_timesteps():
            if self._is_deferred:
                self._deferred_calls.append((timestep, step.copy()))
            else:
                continues = continues and self._call_at(timestep)
        while self._deferred_calls and self._collector.quota.is_met and continues:
            timestep, self.locals.data = self._deferred_calls.pop(0)
            continues, self.locals.data = self._call_at(timestep), step
        return continues

    on_step = _on_step  # skips BaseCallback's counters, which nothing reads

    def _on_rollout_end(self) -> None:
        with self.model.rollout_buffer.track_edits() if self._may_edit_batch else nullcontext():
            self._callback.on_rollout_end()
        has_discarded_steps = self._reads_rows and self.logger.name_to_value["rollout/used_fraction"] < 1
        if has_discarded_steps and self._collector.stepper.supports_inactive_envs:
            self.model.warn_once(
                "row_reader",
                f"{type(self._original).__name__} reads the rows of a step, so envs that have met their "
                "quota take steps that are discarded. To avoid those, have the callback skip the rows where "
                'locals["active_mask"] is False, and give it the attribute handles_inactive_envs = True.',
            )

    def _on_training_end(self) -> None:
        self._callback.on_training_end()

    def _list_due_timesteps(self) -> range:
        now, n_envs = self.model.num_timesteps, self.model.n_envs
        # The first call comes at once, since it shows whether the callback reads rows.
        last = (
            max(self._next_timestep, now - now % n_envs)
            if self._reads_rows or not self._has_been_called
            else now
        )
        timesteps = range(last if self._reads_rows else self._next_timestep, last + 1, n_envs)
        if timesteps:
            self._next_timestep, self._has_been_called = timesteps[-1] + n_envs, True
        return timesteps

    def _call_at(self, timestep: int) -> bool:
        model = self.model
        now, reset_count, model.num_timesteps = model.num_timesteps, model.reset_counter.count, timestep
        try:
            if self._forwards_locals:
                self._callback.update_locals(self.locals)
            return self._callback.on_step()
        finally:
            model.num_timesteps = now
            self._is_deferred |= model.reset_counter.count != reset_count

    def _start_row_reading(self) -> None:
        self.locals.on_row_read, step = None, self.locals.data
        if self.model.group_size > 1 or find_vector_adapter(self._collector.env):
            self._sees_every_step = True
            return
        self._reads_rows = self._collector.keeps_envs_active = True
        # For this one call, an inactive env shows its last step, or that of an active env if it has none.
        step.update({key: copy(step[key]) for key in STEP_RESULT_KEYS if key != "rewards"})
        for env in np.flatnonzero(~step["active_mask"]).tolist():
            source, row = (
                (self._last_steps[env], env)
                if env in self._last_steps
                else (step, step["active_mask"].argmax())
            )
            for key in STEP_RESULT_KEYS:
                step[key][env] = source[key][row]


def _overrides_method(callback: BaseCallback, *names: str) -> bool:
    return any(vars(cls).keys() & names for cls in type(callback).__mro__ if cls is not BaseCallback)
