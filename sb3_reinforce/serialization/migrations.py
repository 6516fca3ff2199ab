"""Conversion of the settings and the parameters in earlier formats to the present one."""

import base64
import io
import math
from typing import Any

import torch as th

from sb3_reinforce.config import ResolvedConfig
from sb3_reinforce.policies.registry import requires_masks
from sb3_reinforce.serialization.renames import MOVED_CLASSES, MigratingUnpickler, migrate_state_key

FORMAT_VERSION = 7
OPTIMIZER, LEARNER_STATE = "policy.optimizer", "learner_state"
# `load` would fill these in with the present defaults.
FORMAT_1_SETTINGS = {"barrier_coef": 0.0, "normalize_observations": False}
FORMAT_1_DESIGN = {"network": {}, "soap": False, "time_term": False}
ADDED_STATE_KEYS = "reward_delay.sums", "restart_count"
REMOVED_ATTRIBUTES = "design", "has_action_values", "_has_warned_of_updates"


def migrate_settings(data: dict[str, Any], custom_objects: dict[str, Any]) -> tuple[dict, dict]:
    """
    Return the arguments for SB3's `load`: `custom_objects` with what it can't unpickle, and new settings.

    :param data: The JSON in the model's file
    """
    data = data | custom_objects
    if (version := data["format_version"]) > FORMAT_VERSION:
        raise ValueError(f"The model has the newer format {version}: upgrade sb3-reinforce")
    old_modules, objects = {path.partition(":")[0].encode() for path in MOVED_CLASSES}, {}
    for name, value in data.items():
        if isinstance(value, dict) and ":serialized:" in value:
            pickled = base64.b64decode(value[":serialized:"])
            if name == "design" or any(module in pickled for module in old_modules):
                objects[name] = MigratingUnpickler(io.BytesIO(pickled)).load()
    if version >= 4:
        return objects | custom_objects, {}
    design = (data | objects).get("design", FORMAT_1_DESIGN)
    has_action_values = data.get("has_action_values", data["estimator"] == "all_actions")
    config = ResolvedConfig(design["network"], design["soap"], design["time_term"], has_action_values)
    return objects | custom_objects, {"config": config} | (FORMAT_1_SETTINGS if version == 1 else {})


def migrate_attributes(model: Any) -> None:
    """Move or remove the attributes of a loaded model that only earlier formats have."""
    attributes, state = vars(model), model.learner_state
    if "return_moments" in attributes:
        state.value_baseline.returns.sums.numpy()[:] = attributes.pop("return_moments")
        state.advantage_scaler.sums.numpy()[:] = attributes.pop("advantage_moments")
        if scores := attributes.pop("game_scores"):
            model.info_windows["game_score"] = scores
        model.uses_masks = requires_masks(model.policy_class)
    for name in REMOVED_ATTRIBUTES:
        attributes.pop(name, None)
    model.format_version = FORMAT_VERSION


def migrate_parameters(model: Any, parameters: dict[str, Any]) -> dict[str, Any]:
    """Return `parameters`, of any format or algorithm, in the form that `model` takes."""
    # Entries that an earlier format lacks start at 0.
    state = {name: th.zeros_like(tensor) for name, tensor in model.learner_state.state_dict().items()}
    added = {name: state[name] for name in ADDED_STATE_KEYS}
    if LEARNER_STATE in parameters:
        return parameters | {LEARNER_STATE: added | parameters[LEARNER_STATE]}
    if OPTIMIZER not in parameters:
        return parameters
    parameters, current = dict(parameters), model.policy.optimizer.state_dict()
    saved_groups = parameters[OPTIMIZER]["param_groups"]
    is_ours = any("baseline" in group for group in saved_groups)
    if "parts" in parameters:
        state = added | {migrate_state_key(key): value for key, value in parameters.pop("parts").items()}
        # Before format 4 the optimiser had no group for a custom baseline.
        custom_groups = [group for group in current["param_groups"] if "custom" in group]
        parameters[OPTIMIZER] = parameters[OPTIMIZER] | {"param_groups": saved_groups + custom_groups}
    elif any("head" in group for group in saved_groups):
        return parameters  # of the present format, and `exact_match` is to report what is missing
    else:
        # Format 1 mostly has Adam, whose state means nothing to another optimiser.
        is_same_optimizer = is_ours and saved_groups[0].keys() == current["param_groups"][0].keys()
        parameters[OPTIMIZER] = (
            _split_value_head(model, parameters[OPTIMIZER]) if is_same_optimizer else current | {"state": {}}
        )
    # `set_parameters` replaces NaN by the norm of the loaded weights. 0 marks another algorithm's.
    return parameters | {LEARNER_STATE: state | {"head_norm": th.tensor(math.nan if is_ours else 0.0)}}


def _split_value_head(model: Any, saved: dict[str, Any]) -> dict[str, Any]:
    """Return format 1's optimiser state with a group for the value head, which it has in the critic's."""
    groups = model.policy.optimizer.param_groups
    if "head" not in groups[-1] or len(saved["param_groups"]) != len(groups) - 1:
        return saved
    *others, joint = saved["param_groups"]
    members = {*groups[-2]["params"], *groups[-1]["params"]}
    ids = dict(zip(filter(members.__contains__, model.policy.parameters()), joint["params"], strict=True))
    rest, head = ([ids[parameter] for parameter in group["params"]] for group in groups[-2:])
    return saved | {
        "param_groups": [*others, joint | {"params": rest}, joint | {"params": head, "head": True}]
    }
