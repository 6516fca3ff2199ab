"""
The collection rule.

Which episodes enter a batch must not depend on their outcome: "the first to finish" are the short ones.
So an episode joins the batch when it starts, and the policy that started it plays it to its end.
"""

import math
from itertools import chain

import numpy as np


class EpisodeQuota:
    """
    Decides which envs play for the batch.

    Each env keeps starting episodes until it has taken `n_steps`, or else until it has played its part of
    `n_episodes`. Remaining episodes are distributed over the envs, from `first_env` on. An env that is in
    mid-episode first finishes that episode, which is discarded, and its quota begins after it.

    :param at_start: Which envs are at the start of an episode
    :cvar group_size: The number of episodes that start from one seed, or 0 where they aren't played in rounds
    :ivar training_envs: The indices of the envs whose steps enter the batch
    :ivar training_rows: The same, or None while that is all of them
    :ivar active_mask: The envs that haven't met their quota, or None while that is all of them
    :ivar active_count: The number of those envs
    :ivar min_steps: A lower bound on the size of the batch
    :ivar probe_steps: If env 0's first episode lasts this long, the other envs leave the batch with all their
        steps. That doesn't depend on their own outcomes. 0 sets no such limit
    :ivar has_dropped_envs: Whether that has happened, which leaves them in mid-episode
    """

    group_size = probe_steps = 0
    has_dropped_envs = False

    def __init__(self, at_start: np.ndarray, n_steps: int, n_episodes: int | None, first_env: int) -> None:
        n_envs = len(at_start)
        self._n_steps = n_steps if n_episodes is None else math.inf
        self._episodes_left: list[float] = [
            math.inf if n_episodes is None else len(range((env - first_env) % n_envs, n_episodes, n_envs))
            for env in range(n_envs)
        ]
        self.min_steps = n_episodes or n_steps * n_envs
        self._has_begun, self._is_active = at_start.copy(), np.array(self._episodes_left) > 0
        self._quota_start, self._episode_start = [0] * n_envs, [0] * n_envs
        self._update_active_envs()

    @property
    def is_met(self) -> bool:
        return not self.active_count

    def end_episodes(self, envs: list[int], now: int) -> list[tuple[int, int]]:
        """Record that episodes of `envs` ended at step `now`. Return the env and length of those to keep."""
        episodes, has_changed = [], False
        for env in envs:
            if not self._has_begun[env]:
                self._has_begun[env], self._quota_start[env], has_changed = True, now, True
            elif self._episodes_left[env]:
                episodes.append((env, now - self._episode_start[env]))
                has_steps_left = now - self._quota_start[env] < self._n_steps
                self._episodes_left[env] = self._episodes_left[env] - 1 if has_steps_left else 0
                if not self._episodes_left[env]:
                    self._is_active[env], has_changed = False, True
            self._episode_start[env] = now
        if has_changed:
            self._update_active_envs()
        return episodes

    def apply_probe(self) -> bool:
        """Drop all envs but env 0 if that is still in its first episode. Return whether it is."""
        if self._has_begun[0] and not self._episode_start[0]:
            self._episodes_left[1:] = [0] * (len(self._is_active) - 1)
            self._is_active[1:], self.has_dropped_envs = False, True
            self._update_active_envs()
        return self.has_dropped_envs

    def start_round(self, now: int) -> list[int] | None:
        """Activate envs again, once none is active and the quota isn't met. Return their seeds, if any."""
        raise NotImplementedError

    def get_episode_groups(self) -> np.ndarray | None:
        """Return the group of each episode, in the order of the batch, or None without groups."""

    def get_max_running_length(self, now: int) -> int:
        """Return the length so far of the longest episode that the batch waits for."""
        starts = zip(self._episode_start, self._episodes_left, strict=True)
        return max((now - start for start, episodes_left in starts if episodes_left), default=0)

    def _update_active_envs(self) -> None:
        is_active = self._is_active.copy()
        self.active_count = int(np.count_nonzero(is_active))
        self.training_envs = (is_active & self._has_begun).nonzero()[0]
        self.training_rows = None if len(self.training_envs) == len(is_active) else self.training_envs
        self.active_mask = None if self.active_count == len(is_active) else is_active


class RoundQuota(EpisodeQuota):
    """
    Rounds of one episode for each env, in which a group of episodes starts from one seed.

    New groups begin until the batch has `n_episodes`, or else ``n_steps × n_envs`` steps. A group that has
    begun is played in full.

    :param rng: Draws the seeds. With None the envs aren't seeded
    """

    def __init__(
        self,
        n_envs: int,
        n_steps: int,
        n_episodes: int | None,
        group_size: int,
        rng: np.random.Generator | None,
    ) -> None:
        super().__init__(np.ones(n_envs, bool), n_steps, 0, 0)
        self.min_steps, self._steps_left = n_episodes or n_steps * n_envs, n_steps * n_envs
        self._n_episodes, self.group_size, self._rng = n_episodes, group_size, rng
        self._started_count = self._seed = 0
        self._groups: list[list[int]] = [[] for _ in range(n_envs)]

    @property
    def is_met(self) -> bool:
        return not (self.active_count or self._count_next_round())

    def start_round(self, now: int) -> list[int] | None:
        n_envs, count = len(self._groups), self._count_next_round()
        seeds = self._rng.integers(2**31, size=n_envs).tolist() if self._rng else [0] * n_envs
        for env in range(count):
            group, member = divmod(self._started_count + env, self.group_size)
            seeds[env] = self._seed = self._seed if member else seeds[env]
            self._groups[env].append(group)
            self._episodes_left[env], self._episode_start[env] = 1, now
        self._started_count += count
        self._is_active[:count] = True
        self._update_active_envs()
        return seeds if self._rng else None

    def end_episodes(self, envs: list[int], now: int) -> list[tuple[int, int]]:
        episodes = super().end_episodes(envs, now)
        self._steps_left -= sum(length for _, length in episodes)
        return episodes

    def get_episode_groups(self) -> np.ndarray | None:
        return np.array([*chain(*self._groups)]) if self.group_size > 1 else None

    def _count_next_round(self) -> int:
        n_envs = len(self._groups)
        if self._n_episodes is not None:
            return min(n_envs, self._n_episodes - self._started_count)
        return n_envs if self._steps_left > 0 else min(n_envs, -self._started_count % self.group_size)
