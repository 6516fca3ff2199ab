"""Construction of a model and its envs from a task's name and overrides of its settings."""

import inspect
import re
from collections.abc import Callable, Iterable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from importlib.metadata import requires
from typing import Any

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.checks import check_bool, check_integer, suggest_name
from sb3_reinforce.presets import PRESETS, Preset
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.runs.atari import ALE_ENTRY_POINT, get_atari_preset
from sb3_reinforce.runs.parsing import parse_class
from sb3_reinforce.runs.tuples import FlattenTuples, has_tuple_spaces
from sb3_reinforce.validation import PPO_ARGUMENTS, check_space, reject_arguments
from sb3_reinforce.vec_env.batched import find_spec, make_batched_env


def from_preset(task: str, env_kwargs: dict[str, Any] | None = None, **overrides: Any) -> REINFORCE:
    """
    Build a model with its envs, as the command line does.

    :param task: A preset's name or a Gymnasium id
    :param env_kwargs: Arguments of the env, which override the preset's
    :param overrides: Arguments of `REINFORCE`, and ``n_envs``. ``policy_kwargs`` are merged into the preset's
    :return: The untrained model, ready for `learn`
    """
    return build_model(customize_preset(find_preset(task, env_kwargs), env_kwargs, **overrides))


def find_preset(task: str, env_kwargs: dict[str, Any] | None = None) -> Preset:
    """
    Return the preset with the name or id `task`, or the defaults for any other Gymnasium id.

    :param env_kwargs: The user's arguments of the env, which select the preset of an ALE id
    """
    if task in PRESETS:
        return PRESETS[task]
    try:
        spec = find_spec(task)
    except gym.error.Error:
        hint = suggest_name(task, [*PRESETS, *gym.registry], otherwise=PRESETS)
        raise ValueError(f"{task!r} is neither a preset nor a Gymnasium id. {hint}") from None
    if spec.entry_point == ALE_ENTRY_POINT:
        return get_atari_preset(spec, env_kwargs or {})
    return PRESETS.get(spec.id, Preset(task, policy=None))


def customize_preset(preset: Preset, env_kwargs: dict[str, Any] | None = None, **overrides: Any) -> Preset:
    """Return a deep copy of `preset` with a policy, and with the overrides that `from_preset` takes."""
    reject_arguments(overrides.keys() & PPO_ARGUMENTS.keys(), ())
    _check_names("setting", overrides, (_get_defaults(REINFORCE).keys() - {"env"}) | {"n_envs"})
    _check_kwargs("the env", env_kwargs or {}, _load_env_creator(preset.env_id), _get_defaults(gym.make))
    preset, env_kwargs = deepcopy(preset), preset.env_kwargs | (env_kwargs or {})
    if preset.policy is None:  # an id without a preset
        with gym.make(preset.env_id, **env_kwargs) as env:
            wrapper = FlattenTuples if has_tuple_spaces(env) else None
            preset = replace(preset, wrapper=wrapper, policy=select_policy(wrapper(env) if wrapper else env))
    policy = overrides.pop("policy", None) or preset.policy
    # The preset's policy_kwargs apply only to its own policy.
    policy_kwargs = preset.policy_kwargs if policy == preset.policy else {}
    settings = preset.settings | (
        preset.all_actions_settings if overrides.get("estimator") == "all_actions" else {}
    )
    if "n_steps" in overrides:
        settings.pop("n_episodes", None)
    return replace(
        preset,
        policy=policy,
        n_envs=check_integer("n_envs", overrides.pop("n_envs", preset.n_envs)),
        policy_kwargs=policy_kwargs | (overrides.pop("policy_kwargs", None) or {}),
        env_kwargs=env_kwargs,
        settings=settings | overrides,
    )


def select_policy(env: gym.Env | VecEnv) -> str:
    """Return the name of the policy that fits the spaces of `env`. Raise ValueError if none supports them."""
    check_space(observation_space := env.observation_space, "observation")
    check_space(action_space := env.action_space, "action")
    if not isinstance(observation_space, gym.spaces.Dict):
        return "CnnPolicy" if is_image_space(observation_space) else "MlpPolicy"
    shape: Any = getattr(observation_space.get("items"), "shape", ())
    selects_item = (
        len(shape) == 2 and isinstance(action_space, gym.spaces.Discrete) and action_space.n == shape[0]
    )
    return "PointerPolicy" if selects_item else "MultiInputPolicy"


def build_model(preset: Preset, algorithm: type[REINFORCE] = REINFORCE, **settings: Any) -> REINFORCE:
    """Return an untrained model with its envs, for a `preset` from `customize_preset`."""
    env, name = make_env(preset), preset.policy
    policy: Any = parse_class("policy", name) if isinstance(name, str) and set(name) & {".", ":"} else name
    if isinstance(policy_class := algorithm.policy_aliases.get(policy, policy), type):
        _check_kwargs("the policy", preset.policy_kwargs, policy_class)
    try:
        return algorithm(
            policy, env, policy_kwargs=deepcopy(preset.policy_kwargs), **preset.settings | settings
        )
    except (AssertionError, RuntimeError, AttributeError, KeyError) as error:
        # SB3 and torch raise these for a network that doesn't fit the spaces.
        arguments = "".join(f", {key}={value!r}" for key, value in preset.policy_kwargs.items())
        reason = str(error).partition("\n")[0]
        raise ValueError(f"policy={name}{arguments} can't be built for {preset.env_id}: {reason}") from error


def make_env(preset: Preset) -> VecEnv:
    """Return the preset's training envs, with its arguments and wrapper."""
    _load_env_creator(preset.env_id)  # reports a missing extra
    if preset.wrapper is None:
        return make_batched_env(preset.env_id, preset.n_envs, **preset.env_kwargs)
    return make_vec_env(
        partial(gym.make, preset.env_id, **preset.env_kwargs), preset.n_envs, wrapper_class=preset.wrapper
    )


def make_eval_env(preset: Preset, n_envs: int = 1) -> VecEnv:
    """Return `n_envs` of the preset's evaluation env."""
    return make_env(replace(preset, env_id=preset.eval_env_id or preset.env_id, n_envs=n_envs))


def get_env_defaults(env_id: str) -> dict[str, Any]:
    """Return the default value of each of the env's arguments."""
    return _get_defaults(_load_env_creator(env_id)) | find_spec(env_id).kwargs


def _load_env_creator(env_id: str) -> Callable:
    entry_point: Any = find_spec(env_id).entry_point
    try:
        return entry_point if callable(entry_point) else gym.envs.registration.load_env_creator(entry_point)
    except (gym.error.DependencyNotInstalled, ModuleNotFoundError) as error:
        # These extras are named after Gymnasium's subpackages.
        if extra := re.match(r"gymnasium\.envs\.(mujoco|box2d)", entry_point):
            raise make_missing_extra_error(env_id, extra[1]) from error
        raise


def make_missing_extra_error(feature: str, extra: str) -> Exception:
    """Return an error with the pip command that installs the `extra` that `feature` needs."""
    parts = (requirement.partition(";") for requirement in requires("sb3-reinforce") or ())
    packages = " ".join(f'"{package.strip()}"' for package, _, marker in parts if f'"{extra}"' in marker)
    return ModuleNotFoundError(f"{feature} needs the {extra} extra. To get it, run: pip install {packages}")


def _get_defaults(function: Callable) -> dict[str, Any]:
    return {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD
    }


def _check_kwargs(
    owner: str, kwargs: dict[str, Any], function: Callable, extra_names: Iterable[str] = ()
) -> None:
    defaults = _get_defaults(function)
    if len(defaults) == len(inspect.signature(function).parameters):  # otherwise it takes **kwargs
        _check_names(f"argument of {owner}", kwargs, {*defaults, *extra_names})
    for name, value in kwargs.items():
        # Any non-empty string would be truthy.
        if isinstance(defaults.get(name), bool) and isinstance(value, str):
            check_bool(name, value)


def _check_names(kind: str, names: Iterable[str], known_names: set[str]) -> None:
    for name in names:
        if name not in known_names:
            raise ValueError(f"Unknown {kind} {name!r}. {suggest_name(name, known_names)}")
