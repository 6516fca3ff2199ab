"""A vector env's info, which has an array for each key, as SB3's list with a dict for each row."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sb3_reinforce.arrays import take_rows, to_numpy

FINAL_OBSERVATION_KEYS = "final_obs", "final_observation"  # the second is from before Gymnasium 1.0
OMITTED_KEYS = *FINAL_OBSERVATION_KEYS, "final_info", "episode"


class RowInfos(Sequence):
    """
    Builds a row's dict when it is first read, so that a step costs no Python time for each row.

    :param active_mask: The rows that have taken the step, or None for all. The others have an empty dict
    :ivar dicts: The dicts that have been built, by row
    """

    def __init__(self, vector_info: dict[str, Any], row_count: int, active_mask: np.ndarray | None) -> None:
        self._vector_info, self._row_count, self._active_mask = vector_info, row_count, active_mask
        self._arrays: dict[str, Any] | None = None
        self.dicts: dict[int, dict[str, Any]] = {}

    def __len__(self) -> int:
        return self._row_count

    def __getitem__(self, index: Any) -> Any:
        if isinstance(row := range(self._row_count)[index], range):
            return [self[each] for each in row]
        if row not in self.dicts:
            is_active = self._active_mask is None or self._active_mask[row]
            self.dicts[row] = self._build_dict(self._get_arrays(), row) if is_active else {}
        return self.dicts[row]

    def build_final_info(self, row: int, observations: Any) -> dict[str, Any]:
        """Return the info of an episode's last step, which a same-step autoreset stores under other keys."""
        if not (arrays := self._get_arrays()):
            return {"terminal_observation": take_rows(observations, row)}
        final_info = arrays.get("final_info", arrays)
        final = next((arrays[key] for key in FINAL_OBSERVATION_KEYS if key in arrays), observations)
        info = self._build_dict(final_info, row) if isinstance(final_info, dict) else final_info[row]
        return (info or {}) | {"terminal_observation": take_rows(final, row)}

    def _get_arrays(self) -> dict[str, Any]:
        if self._arrays is None:
            self._arrays = to_numpy(self._vector_info)
        return self._arrays

    def _build_dict(self, arrays: dict[str, Any], row: int) -> dict[str, Any]:
        info = {}
        for key, values in arrays.items():
            is_mask = isinstance(key, str) and key.startswith("_") and key[1:] in arrays
            if is_mask or key in OMITTED_KEYS or (f"_{key}" in arrays and not arrays[f"_{key}"][row]):
                continue
            if isinstance(values, dict):
                info[key] = self._build_dict(values, row)
            else:
                has_rows = isinstance(values, list | tuple) or getattr(values, "shape", None)
                info[key] = values[row] if has_rows and len(values) == self._row_count else values
        return info
