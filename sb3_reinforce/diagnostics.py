"""Warnings for a run that doesn't learn, each with the cause and the remedy."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_reinforce.arrays import to_numpy

MIN_UPDATES, MIN_STEPS = 50, 50_000  # for which a symptom must last
MAX_CLIPPED_FRACTION, MIN_USED_FRACTION = 0.95, 0.5
WINDOW_EPISODES = 20
MESSAGES = {
    "equal_returns": (
        "Every recent episode has had the same return, so the policy gradient has no signal. Let random "
        "actions sometimes reach the reward: raise the time limit, start some episodes near the goal, or "
        "start from a policy that was trained by imitation."
    ),
    "clipped_actions": (
        "The return isn't rising, and nearly all actions lie outside the action space and are clipped, so "
        "the env can't tell them apart. Narrow the action space to its useful range, or lower the initial "
        'noise with policy_kwargs={"log_std_init": ...}.'
    ),
    "discarded_steps": (
        "The return isn't rising, and most steps are discarded, since envs that have met their quota can't "
        "go inactive. Raise n_steps, use fewer envs, or declare per_env_state on your VecEnv wrappers and "
        "handles_inactive_envs on your callbacks."
    ),
}


class Diagnostics:
    """Tracks how long each symptom has lasted, as long as the return is no higher than at the start."""

    def __init__(self) -> None:
        self._onsets: dict[str, tuple[int, int]] = {}
        self._first_returns: list[float] = []
        self._last_returns: deque[float] = deque(maxlen=WINDOW_EPISODES)
        self._update_count = self._step_count = 0

    def iter_warnings(self, model: Any, used_fraction: float) -> Iterator[tuple[str, str]]:
        """Add the model's latest batch, and yield the key and the text of each lasting symptom."""
        batch, space = model.rollout_buffer, model.action_space
        returns = np.add.reduceat(batch.rewards, batch.first_steps)[:WINDOW_EPISODES].tolist()
        self._first_returns += returns[: WINDOW_EPISODES - len(self._first_returns)]
        self._last_returns.extend(returns)
        self._update_count += 1
        self._step_count += round(batch.size() / used_fraction)
        symptoms = {
            "equal_returns": min(self._last_returns) == max(self._last_returns),
            "clipped_actions": isinstance(space, spaces.Box)
            and not model.policy_adapter.module.squash_output
            and np.mean(((actions := to_numpy(batch.actions)) < space.low) | (actions > space.high))
            > MAX_CLIPPED_FRACTION,
            "discarded_steps": used_fraction < MIN_USED_FRACTION,
        }
        now = self._update_count, self._step_count
        self._onsets = {key: self._onsets.get(key, now) for key in symptoms if symptoms[key]}
        for key, (update_count, step_count) in self._onsets.items():
            is_lasting = now[0] - update_count >= MIN_UPDATES and now[1] - step_count >= MIN_STEPS
            if is_lasting and not self._has_return_risen():
                yield key, MESSAGES[key]

    def _has_return_risen(self) -> bool:
        # The standard error is of the first episodes alone: a solved task has none.
        margin = 2 * np.std(self._first_returns) / WINDOW_EPISODES**0.5
        return bool(np.mean(self._last_returns) > np.mean(self._first_returns) + margin)
