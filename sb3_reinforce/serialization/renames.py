"""The map of classes and keys that have moved since a saved format."""

import pickle
import pkgutil
import sys
from types import ModuleType
from typing import Any

from gymnasium import spaces

from sb3_reinforce.features import Standardize

POLICY_FILE_MODULE = "sb3_reinforce.policies.standardizing"
MOVED_CLASSES = {
    "sb3_reinforce.linear_policy:LinearPolicy": "sb3_reinforce.policies.linear:LinearPolicy",
    "sb3_reinforce.defaults:ChosenRate": "sb3_reinforce.optim.schedule:AutoLearningRate",
    f"{POLICY_FILE_MODULE}:StandardizedBox": f"{__name__}:Format2BoxExtractor",
    f"{POLICY_FILE_MODULE}:StandardizedDict": "sb3_reinforce.policies.extractors:DictExtractor",
    # A user's class from a script is pickled by value, with the types in its annotations.
    "sb3_reinforce.policies.scoring:Chunk": "sb3_reinforce.policies.evaluator:Chunk",
    "sb3_reinforce.rollout.buffer:EpisodeBuffer": "sb3_reinforce.batch:EpisodeBatch",
    "sb3_reinforce.update.state:Update": "sb3_reinforce.update.context:Update",
}
# From the prefixes in `parts.pth` to those in `learner_state.pth`. The first match counts.
MOVED_STATE_KEYS = {
    "values.time_term.longest": "value_baseline.timestep_baseline.max_length",
    "values.time_term.": "value_baseline.timestep_baseline.",
    "values.": "value_baseline.",
    "own_baseline.": "custom_baseline.",
    "scale.": "advantage_scaler.",
    "signal.share": "return_variation.varying_fraction",
    "signal.latest": "return_variation.last_outcome",
    "signal.count": "schedule_position",
}


class Format2BoxExtractor(Standardize):
    """The default extractor of formats 2 and 3, whose files store no arguments for it."""

    def __init__(self, observation_space: spaces.Space) -> None:
        super().__init__(observation_space, robust=True)


class MigratingUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        new_path = MOVED_CLASSES.get(f"{module}:{name}")
        return pkgutil.resolve_name(new_path) if new_path else super().find_class(module, name)


def migrate_state_key(key: str) -> str:
    old = next(prefix for prefix in MOVED_STATE_KEYS if key.startswith(prefix))
    return MOVED_STATE_KEYS[old] + key.removeprefix(old)


def register_policy_file_classes() -> None:
    """Apply the map to the files of ``policy.save``, which SB3 unpickles without calling this package."""
    module = sys.modules[POLICY_FILE_MODULE] = ModuleType(POLICY_FILE_MODULE)
    for old_path, new_path in MOVED_CLASSES.items():
        if old_path.startswith(POLICY_FILE_MODULE):
            setattr(module, old_path.partition(":")[2], pkgutil.resolve_name(new_path))
