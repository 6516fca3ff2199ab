"""Stepping a VecEnv in which the envs that have met their quota are inactive, where it supports that."""

from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv, VecEnvWrapper

from sb3_reinforce.arrays import Observations, replace_rows, take_rows
from sb3_reinforce.integrations.private_api import save_observation, stack_observations
from sb3_reinforce.vec_env.attributes import get_env_attribute, split_wrappers
from sb3_reinforce.vec_env.batched import BatchedEnv
from sb3_reinforce.vec_env.gymnasium_vec_env import GymnasiumVecEnv
from sb3_reinforce_envs.emulator import ActAhead

Step = tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]
PartialStep = Callable[[np.ndarray, np.ndarray | None], Step]
"""Takes an action for every env and the mask of the active ones, and returns a row for every env."""

# For each of SB3's wrappers, its arrays that have a row for each env. Others declare `per_env_state`.
PER_ENV_STATE: dict[type, tuple[str, ...]] = {
    vec_env.VecNormalize: ("returns", "old_obs", "old_reward"),
    vec_env.VecMonitor: ("episode_returns", "episode_lengths"),
    vec_env.VecFrameStack: (),  # its stacks are nested: see `_list_per_env_arrays`
    vec_env.VecTransposeImage: (),
    vec_env.VecCheckNan: (),
    vec_env.VecExtractDictObs: (),
}
_IMMUTABLE_TYPES = (float, int, str, np.generic)


class Stepper:
    """Steps every env, which works for any VecEnv."""

    supports_inactive_envs = False

    def __init__(self, env: VecEnv) -> None:
        self._env = env

    def step(self, actions: np.ndarray, active_mask: np.ndarray | None, observations: Observations) -> Step:
        """Return the step's results. An inactive env keeps its observation, with reward 0 and no end."""
        new_obs, rewards, dones, infos = self._env.step(actions)
        return new_obs, np.asarray(rewards, np.float32), np.asarray(dones, bool), infos


class UnwrappedStepper(Stepper):
    """For a VecEnv without wrappers that itself keeps the observations of inactive envs."""

    supports_inactive_envs = True

    def __init__(self, step: PartialStep) -> None:
        self._step = step

    def step(self, actions: np.ndarray, active_mask: np.ndarray | None, observations: Observations) -> Step:
        return self._step(actions, active_mask)


class WrappedStepper(Stepper):
    """
    Runs the wrappers' own ``step`` on the active rows alone, so that they never see an inactive one.

    For that step, each wrapper holds only those rows of its state, and the innermost wraps `_ActiveRows`.
    """

    supports_inactive_envs = True

    def __init__(self, wrappers: list[VecEnvWrapper], base: VecEnv, step: PartialStep) -> None:
        self._wrappers, self._base, self._proxy = wrappers, base, _ActiveRows(base, step)
        self._arrays = [entry for wrapper in wrappers for entry in _list_per_env_arrays(wrapper)]

    def step(self, actions: np.ndarray, active_mask: np.ndarray | None, observations: Observations) -> Step:
        self._proxy.active_mask = active_mask
        if active_mask is None:
            return self._step_wrappers(actions)
        rows = active_mask.nonzero()[0]
        full_arrays = [_ensure_rows(getattr(owner, name), len(active_mask)) for owner, name in self._arrays]
        try:
            for (owner, name), values in zip(self._arrays, full_arrays, strict=True):
                setattr(owner, name, take_rows(values, rows))
            new_obs, rewards, dones, infos = self._step_wrappers(actions[rows])
            full_arrays = [
                replace_rows(values, rows, getattr(owner, name))
                for (owner, name), values in zip(self._arrays, full_arrays, strict=True)
            ]
        finally:
            for (owner, name), values in zip(self._arrays, full_arrays, strict=True):
                setattr(owner, name, values)
        all_rewards, all_dones, all_infos = _make_empty_results(len(active_mask))
        all_rewards[rows], all_dones[rows] = rewards, dones
        for row, info in zip(rows.tolist(), infos, strict=True):
            all_infos[row] = info
        return replace_rows(observations, rows, new_obs), all_rewards, all_dones, all_infos

    def _step_wrappers(self, actions: np.ndarray) -> Step:
        if not self._wrappers:
            self._proxy.step_async(actions)
            return self._proxy.step_wait()
        try:
            self._wrappers[-1].venv = self._proxy  # type: ignore[assignment]
            return self._wrappers[0].step(actions)
        finally:
            self._wrappers[-1].venv = self._base


class _ActiveRows:
    """A proxy of the innermost VecEnv that has only the envs in `active_mask`."""

    active_mask: np.ndarray | None

    def __init__(self, base: VecEnv, step: PartialStep) -> None:
        self._base, self._step = base, step

    def __getattr__(self, name: str) -> Any:
        return getattr(self._base, name)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Step:
        if self.active_mask is None:
            return self._step(self._actions, None)
        rows = self.active_mask.nonzero()[0]
        actions = np.zeros_like(self._actions, shape=(len(self.active_mask), *self._actions.shape[1:]))
        actions[rows] = self._actions
        observations, rewards, dones, infos = self._step(actions, self.active_mask)
        return (
            take_rows(observations, rows),
            rewards[rows],
            dones[rows],
            [infos[row] for row in rows.tolist()],
        )


def make_stepper(env: VecEnv, act_ahead: ActAhead | None = None) -> Stepper:
    """
    Return a stepper that supports inactive envs if every layer of `env` is known to allow them.

    :param act_ahead: Lets unwrapped emulators start their next step while the others finish this one
    """
    wrappers, base = split_wrappers(env)
    is_patched = any(vars(layer).keys() & {"step", "step_async", "step_wait"} for layer in (*wrappers, base))
    is_declared = all(
        type(each) in PER_ENV_STATE or hasattr(type(each), "per_env_state") for each in wrappers
    )
    if is_patched or not is_declared or (step := _get_partial_step(base)) is None:
        return Stepper(env)
    if wrappers or isinstance(base, SubprocVecEnv):
        return WrappedStepper(wrappers, base, step)
    if isinstance(base, BatchedEnv) and base.can_overlap:
        step = partial(base.step_active, act_ahead=act_ahead)
    return UnwrappedStepper(step)


def find_vector_adapter(env: VecEnv) -> GymnasiumVecEnv | None:
    """Return the `GymnasiumVecEnv` of `env`, if it has one and its wrappers allow inactive envs."""
    base = split_wrappers(env)[1]
    return base if isinstance(base, GymnasiumVecEnv) and make_stepper(env).supports_inactive_envs else None


def check_group_support(env: VecEnv, group_size: int) -> None:
    """Raise a ValueError if the episodes of `env` can't be started from chosen seeds."""
    if not make_stepper(env).supports_inactive_envs:
        raise ValueError(
            "group_size needs envs that can be inactive: a DummyVecEnv, a SubprocVecEnv, a Gymnasium "
            "vector env or those of make_batched_env, under SB3's own wrappers or ones that declare "
            "`per_env_state`"
        )
    if (adapter := find_vector_adapter(env)) and not adapter.has_sub_envs and env.num_envs % group_size:
        raise ValueError(
            f"The vector env's num_envs={env.num_envs} must be a multiple of group_size={group_size}"
        )
    if any(get_env_attribute(env, "continues_across_resets", object)):
        raise ValueError(
            "group_size can't be used where a game continues across episodes, and a seed restarts it"
        )


def _get_partial_step(env: VecEnv) -> PartialStep | None:
    if type(env) is BatchedEnv or type(env) is GymnasiumVecEnv:
        return env.step_active
    if type(env) is DummyVecEnv:
        return partial(_step_sequentially, env)
    return partial(_step_in_processes, env) if type(env) is SubprocVecEnv else None


def _list_per_env_arrays(wrapper: VecEnvWrapper) -> list[tuple[object, str]]:
    """Return the owner and the name of each of the wrapper's arrays with a row for each env."""
    inherited = [name for base, names in PER_ENV_STATE.items() if isinstance(wrapper, base) for name in names]
    names = dict.fromkeys([*inherited, *getattr(type(wrapper), "per_env_state", ())])
    arrays: list[tuple[object, str]] = [(wrapper, name) for name in names]
    if isinstance(wrapper, vec_env.VecFrameStack):
        stacks = getattr(wrapper.stacked_obs, "sub_stacked_observations", {None: wrapper.stacked_obs})
        arrays += [(stack, "stacked_obs") for stack in stacks.values()]
    return arrays


def _ensure_rows(values: Any, n_envs: int) -> Any:
    # VecNormalize's `old_reward` is empty before the first step, or as long as it was when it was saved.
    return values if isinstance(values, dict) or len(values) == n_envs else np.zeros(n_envs, values.dtype)


def _make_empty_results(n_envs: int) -> tuple[np.ndarray, np.ndarray, list[dict[str, Any]]]:
    return np.zeros(n_envs, np.float32), np.zeros(n_envs, bool), [{} for _ in range(n_envs)]


def _list_active_rows(n_envs: int, active_mask: np.ndarray | None) -> range | list[int]:
    return range(n_envs) if active_mask is None else active_mask.nonzero()[0].tolist()


def _step_sequentially(env: DummyVecEnv, actions: np.ndarray, active_mask: np.ndarray | None) -> Step:
    rewards, dones, infos = _make_empty_results(env.num_envs)
    for row in _list_active_rows(env.num_envs, active_mask):
        observation, reward, terminated, truncated, env_info = env.envs[row].step(actions[row])
        # Callbacks may read the env's buffers, which keep each env's latest step.
        rewards[row] = env.buf_rews[row] = reward
        env.buf_dones[row], env.buf_infos[row] = terminated or truncated, (info := infos[row])
        for key, value in env_info.items():
            info[key] = value if isinstance(value, _IMMUTABLE_TYPES) else deepcopy(value)
        info["TimeLimit.truncated"] = truncated and not terminated
        if terminated or truncated:
            dones[row] = True
            info["terminal_observation"] = deepcopy(observation)
            observation, env.reset_infos[row] = env.envs[row].reset()
        save_observation(env, row, observation)
    observations: Any = env.buf_obs  # a plain array is stored under the key None
    return take_rows(observations.get(None, observations), None), rewards, dones, infos


def _step_in_processes(env: SubprocVecEnv, actions: np.ndarray, active_mask: np.ndarray | None) -> Step:
    """Return a step with float32 rewards. The observations of inactive rows are placeholders."""
    rewards, dones, infos = _make_empty_results(env.num_envs)
    env.reset_infos, observations, pending = list(env.reset_infos), {}, []
    try:
        for row in _list_active_rows(env.num_envs, active_mask):
            env.remotes[row].send(("step", actions[row]))
            pending.append(row)
        while pending:
            response, row = env.remotes[pending[0]].recv(), pending.pop(0)
            observations[row], rewards[row], dones[row], infos[row], env.reset_infos[row] = response
    finally:
        # After an interrupt, a response left in a pipe would be taken for that of the next request.
        for pending_row in pending:
            with suppress(EOFError, OSError):
                if env.remotes[pending_row].poll(timeout=10):
                    env.remotes[pending_row].recv()
    all_observations = [observations.get(index, observations[row]) for index in range(env.num_envs)]
    return stack_observations(all_observations, env.observation_space), rewards, dones, infos
