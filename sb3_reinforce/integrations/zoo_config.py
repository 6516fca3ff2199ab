"""The presets as a configuration of RL Zoo, and the search space for its ``--optimize``."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any

from stable_baselines3.common.atari_wrappers import AtariWrapper

from sb3_reinforce.presets import PRESETS, Preset

AUTO_POLICY = "auto"  # replaced with the policy that fits the env's spaces
# RL Zoo looks up settings by env id. Of the presets that share an id, the first is used.
_PRESET_BY_ID = {preset.env_id: preset for preset in reversed(PRESETS.values())}
GREEDY_ENV_IDS = {env_id for env_id, preset in _PRESET_BY_ID.items() if preset.greedy}
# For each argument: the parameter that Optuna samples, its bounds, and whether its scale is logarithmic.
SEARCH_SPACE: dict[str, tuple[str, float, float, bool]] = {
    "learning_rate": ("learning_rate", 1e-4, 3e-2, True),
    "baseline_learning_rate": ("baseline_learning_rate", 1e-3, 3e-2, True),
    "gamma": ("one_minus_gamma", 1e-4, 0.1, True),
    "ent_coef": ("ent_coef", 1e-5, 0.1, True),
    "n_steps": ("n_steps_pow", 5, 11, False),
    "baseline_steps": ("baseline_steps", 1, 8, True),
}


def _convert_preset(preset: Preset) -> dict[str, Any]:
    entry = {"policy": preset.policy, "n_timesteps": preset.steps, "n_envs": preset.n_envs, **preset.settings}
    optional = {"policy_kwargs": preset.policy_kwargs, "env_wrapper": preset.wrapper}
    if limit := preset.env_kwargs.get("max_episode_steps"):
        optional["env_wrapper"] = {"gymnasium.wrappers.TimeLimit": {"max_episode_steps": limit}}
    if callable(schedule := entry.get("learning_rate")):
        entry["learning_rate"] = f"lin_{schedule(1.0)}"  # the only schedule format that RL Zoo accepts
    # RL Zoo mutates its configuration.
    return deepcopy(entry | {name: value for name, value in optional.items() if value})


hyperparams = {env_id: _convert_preset(preset) for env_id, preset in _PRESET_BY_ID.items()} | {
    "default": _convert_preset(Preset("", policy=AUTO_POLICY)),
    "atari": _convert_preset(Preset("", 10_000_000, 8, "CnnPolicy", wrapper=AtariWrapper))
    | {"frame_stack": 4},
}


def sample_hyperparams(fixed_names: Collection[str], trial: Any, *_: Any) -> dict[str, Any]:
    """
    Return the arguments of `REINFORCE` for an Optuna `trial`. The first trial changes none.

    :param fixed_names: The arguments that the user has set, which are never sampled
    """
    for name, (parameter, low, high, is_log) in SEARCH_SPACE.items():
        is_fixed = name in fixed_names or (name == "n_steps" and "n_episodes" in fixed_names)
        if not is_fixed and trial.suggest_int(f"tune_{name}", 0, min(1, trial.number)):
            suggest = trial.suggest_int if isinstance(low, int) else trial.suggest_float
            suggest(parameter, low, high, log=is_log)
    return convert_hyperparams(trial.params)


def convert_hyperparams(sampled_params: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of `REINFORCE` for a trial's `sampled_params`."""
    settings = {name: value for name, value in sampled_params.items() if not name.startswith("tune_")}
    if "one_minus_gamma" in settings:
        settings["gamma"] = 1 - settings.pop("one_minus_gamma")
    if "n_steps_pow" in settings:
        settings["n_steps"], settings["n_episodes"] = 2 ** settings.pop("n_steps_pow"), None
    return settings
