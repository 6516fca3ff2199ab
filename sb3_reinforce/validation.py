"""Validation of a model's settings, at construction and on load."""

import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_reinforce.checks import check_bool, check_integer, check_number, check_schedule, suggest_name
from sb3_reinforce.integrations.private_api import unwrap_compiled
from sb3_reinforce.policies.adapter import BASE_POLICIES
from sb3_reinforce.policies.items import differs_in_item_count
from sb3_reinforce.policies.registry import get_policy_name, requires_masks
from sb3_reinforce.seeds import check_seed
from sb3_reinforce.update.baselines import Baseline
from sb3_reinforce.update.bonuses import Bonus, make_bonuses
from sb3_reinforce.update.estimators import get_estimator
from sb3_reinforce.update.reference import copy_frozen

Check = Callable[[str, Any], Any]


def _allow_none(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def _check_instance(expected_type: type, name: str, value: Any) -> Any:
    if not isinstance(value, expected_type):
        raise TypeError(
            f"{name} takes an instance of sb3_reinforce.update.{expected_type.__name__}, not {value!r}"
        )
    return value


def _check_limit(name: str, value: Any) -> float:
    if value == 0:
        raise ValueError(f"{name}=0 would erase every step; {name}=math.inf sets no limit")
    return math.inf if value == math.inf else check_number(name, value)


def _copy_reference(name: str, value: Any) -> Any:
    if not isinstance(policy := unwrap_compiled(getattr(value, "policy", value)), BASE_POLICIES):
        raise TypeError(f"{name} must be an actor-critic policy, or a model that has one, not {value!r}")
    return copy_frozen(policy).cpu()  # so that its pickle opens without a GPU


CHECKS: dict[str, Check] = {
    "learning_rate": _allow_none(check_schedule),
    "baseline_learning_rate": _allow_none(check_schedule),
    "barrier_coef": _allow_none(check_schedule),
    "kl_coef": check_schedule,
    "reference_policy": _allow_none(_copy_reference),
    "n_steps": _allow_none(check_integer),
    "n_episodes": _allow_none(check_integer),
    "episode_limit": _allow_none(check_integer),
    "group_size": check_integer,
    "baseline_steps": _allow_none(check_integer),
    "gamma": _allow_none(partial(check_number, high=1)),
    "ent_coef": partial(check_number, low=-math.inf),
    "vf_coef": check_number,
    "max_grad_norm": _allow_none(_check_limit),
    "target_kl": _allow_none(_check_limit),
    "use_baseline": check_bool,
    "discount_gradient": check_bool,
    "normalize_advantage": check_bool,
    "normalize_observations": check_bool,
    "use_sde": check_bool,
    "sde_sample_freq": partial(check_integer, low=-1),
    "seed": _allow_none(check_seed),
    "baseline": _allow_none(partial(_check_instance, Baseline)),
    "bonuses": lambda name, values: [_check_instance(Bonus, name, value) for value in np.atleast_1d(values)],
    "_stats_window_size": check_integer,
}


PPO_ARGUMENTS = {
    "batch_size": "each update is one step on the whole batch, whose size n_steps or n_episodes sets",
    "n_epochs": "each batch is used once; for more updates, leave n_steps out too",
    "gae_lambda": "returns are never bootstrapped; a lower gamma lowers their variance",
    "clip_range": "target_kl limits each step's KL divergence instead",
    "clip_range_vf": "the baseline's steps aren't clipped",
}


def reject_arguments(names: Iterable[str], known: Iterable[str]) -> None:
    """Raise a TypeError for any `names`. For PPO's arguments it says what to do instead."""
    messages = [
        f"REINFORCE has no {name}. "
        + (f"Leave it out: {PPO_ARGUMENTS[name]}." if name in PPO_ARGUMENTS else suggest_name(name, known))
        for name in names
    ]
    if messages:
        raise TypeError("\n".join(messages))


def check_settings(model: Any) -> None:
    """Raise an error for invalid settings, and convert those of `model` to plain Python values."""
    if not hasattr(model, "action_space"):
        raise ValueError("env is None: pass a Gymnasium env, its id or a VecEnv")
    _check_policy(model.policy_class, model.observation_space, model.action_space, model.policy_kwargs)
    for name, check in CHECKS.items():
        setattr(model, name, check(name.lstrip("_"), vars(model)[name]))
    estimator = get_estimator(model.estimator)
    estimator.check(model.action_space, model.discount_gradient)
    if model.baseline is not None and (estimator.needs_action_values or not model.use_baseline):
        raise ValueError("baseline would have no effect under use_baseline=False or estimator='all_actions'")
    if model.group_size > 1 and estimator.needs_action_values:
        raise ValueError("group_size gives a baseline, which cancels under estimator='all_actions'")
    if (model.n_episodes or 0) % model.group_size:
        raise ValueError(f"n_episodes={model.n_episodes} must be a multiple of group_size={model.group_size}")
    for bonus in make_bonuses(model.ent_coef, model.barrier_coef or 0, model.bonuses):
        bonus.check(model.action_space)
    check_spaces(model)
    if (reference := model.reference_policy) is not None:
        _check_reference_spaces(reference, model)


def _check_reference_spaces(reference: Any, model: Any) -> None:
    own, expected = ((each.observation_space, each.action_space) for each in (reference, model))
    if own != expected and not differs_in_item_count(type(reference), *own, model):
        raise ValueError(f"reference_policy has the spaces {own}, but the env has {expected}")


def _check_policy(
    policy_class: type, observations: spaces.Space, actions: spaces.Space, kwargs: dict
) -> None:
    if not (isinstance(policy_class, type) and issubclass(policy_class, BASE_POLICIES)):
        raise TypeError(f"policy must be a name or an actor-critic policy class, not {policy_class!r}")
    if requires_masks(policy_class) and isinstance(actions, spaces.Box):
        raise ValueError(
            f"A maskable policy needs discrete actions, not {actions}: use a policy without masks"
        )
    name = get_policy_name(policy_class)
    takes_arrays = ("Mlp" in name or "Cnn" in name) and "features_extractor_class" not in kwargs
    if takes_arrays and isinstance(observations, spaces.Dict):
        raise ValueError(f"A Dict of observations needs {re.sub('Mlp|Cnn', 'MultiInput', name)}, not {name}")
    if name and isinstance(width := kwargs.get("net_arch"), Integral | str):
        raise TypeError(f"net_arch must be a list of layer widths, such as [64, 64], not {width!r}")


def check_spaces(env: Any) -> None:
    """Raise a ValueError for spaces that SB3's policies would crash on or misread."""
    check_space(env.observation_space, "observation")
    check_space(env.action_space, "action")


def check_space(space: spaces.Space, role: str) -> None:
    observation_wrapper = "FlattenObservation" if space.is_np_flattenable else "TransformObservation"
    remedy = "gymnasium.wrappers." + ("TransformAction" if role == "action" else observation_wrapper)
    if isinstance(space, spaces.Dict):
        for subspace in space.values():
            check_space(subspace, role)
    elif not isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary):
        raise ValueError(f"SB3's policies don't support the {role} space {space}: convert it with {remedy}")
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete) and np.any(space.start):
        raise ValueError(
            f"The {role} space {space} must start at 0, as SB3 assumes: convert it with {remedy}"
        )
    elif isinstance(space, spaces.MultiDiscrete) and space.nvec.ndim != 1:
        raise ValueError(f"The {role} space {space} must have one dimension: convert it with {remedy}")
