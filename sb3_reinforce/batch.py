"""The batch of whole episodes that collection hands to the update."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from sb3_reinforce import arrays
from sb3_reinforce.arrays import Observations, count_bytes
from sb3_reinforce.checks import check_finite
from sb3_reinforce.memory import check_batch_bytes

# A block this large is its own memory mapping, which the system gets back as soon as it is freed.
BLOCK_BYTES = 2**26
BLOCK_STEPS = 4096


@dataclass
class Episode:
    """
    One whole episode.

    :param observations: The observation before each action: an array, or a dict of arrays
    :param actions: The action of each step
    :param rewards: The reward of each step
    :param total_reward: Their sum
    :param info: The info of the last step
    """

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    total_reward: float
    info: dict[str, Any]


class EpisodeBatch:
    """
    Whole episodes as flat arrays with one row for each step, ordered by env and then by time.

    :ivar observations: The policy's inputs: an array, or a dict of arrays
    :ivar actions: The policy's outputs, before any clipping
    :ivar rewards: The rewards, as float32
    :ivar action_masks: The valid actions, or None without masks
    :ivar cached_features: The outputs of the first stage of an extractor with ``in_stages``, or None
    :ivar episode_lengths: The number of steps in each episode
    :ivar episode_envs: The index of the env that played each episode
    :ivar episode_groups: The group of each episode, or None without groups
    """

    observations: Observations
    actions: np.ndarray
    rewards: np.ndarray
    action_masks: np.ndarray | None
    cached_features: np.ndarray | None
    episode_lengths: np.ndarray
    episode_envs: np.ndarray
    episode_groups: np.ndarray | None

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        """Remove all steps."""
        self.observations = self.actions = self.rewards = np.empty(0)
        self.episode_lengths = self.episode_envs = np.empty(0, np.int64)
        self.action_masks = self.cached_features = self.episode_groups = None
        self._steps: list[tuple] = []
        self._blocks: list[list] = []
        self._steps_per_block = self._byte_count = 0

    def size(self) -> int:
        """Return the number of steps in the finished batch."""
        return len(self.rewards)

    @property
    def first_steps(self) -> np.ndarray:
        """The row at which each episode starts."""
        return self.episode_lengths.cumsum() - self.episode_lengths

    @property
    def times(self) -> np.ndarray:
        """The timestep t of each row, counted from the start of its episode."""
        return np.arange(self.size()) - self.first_steps.repeat(self.episode_lengths)

    @property
    def episode_starts(self) -> np.ndarray:
        """True at the first step of each episode."""
        return self.times == 0

    def list_episodes(self, infos: list[dict[str, Any]]) -> list[Episode]:
        """
        Split the finished batch.

        :param infos: The info of each episode's last step
        :return: The episodes, whose arrays are views of the batch's NumPy form
        """
        observations, actions = arrays.to_numpy(self.observations), arrays.to_numpy(self.actions)
        starts, ends = self.first_steps, self.episode_lengths.cumsum()
        totals = np.add.reduceat(self.rewards, starts, dtype=float).tolist()
        return [
            Episode(arrays.take_rows(observations, rows), actions[rows], self.rewards[rows], total, info)
            for rows, total, info in zip(
                map(slice, starts.tolist(), ends.tolist()), totals, infos, strict=True
            )
        ]

    def add(self, *step: Observations) -> None:
        """
        Store one step of some envs. The arrays aren't copied, so nothing else may modify them.

        :param step: The env indices, observations, actions and rewards, and a dict of the optional columns
        """
        self._steps.append(step)
        if len(self._steps) >= self._steps_per_block:
            # The number of active envs changes, so the block size is recomputed.
            self._steps_per_block = min(BLOCK_STEPS, BLOCK_BYTES // sum(map(count_bytes, step)) + 1)
            if len(self._steps) >= self._steps_per_block:
                self.close_block()

    def close_block(self) -> None:
        """Concatenate the latest steps, and check their values and the memory limit."""
        if self._steps:
            block = [arrays.concatenate_rows(column) for column in zip(*self._steps, strict=True)]
            self._steps = []
            check_finite("observation", block[1])
            check_finite("reward", block[3])
            self._byte_count += sum(map(count_bytes, block))
            check_batch_bytes(self._byte_count)
            self._blocks.append(block)

    def keep_first_env(self) -> None:
        """Remove the steps so far of all envs but env 0."""
        self.close_block()
        self._blocks = [
            [arrays.take_rows(column, block[0] == 0) for column in block] for block in self._blocks
        ]

    def finish(self, envs: np.ndarray, lengths: np.ndarray) -> None:
        """
        Sort the steps into episodes.

        :param envs: The env of each episode, in the order in which the episodes ended
        :param lengths: The length of each episode, in the same order
        """
        self.close_block()
        order = envs.argsort(kind="stable")
        self.episode_envs, self.episode_lengths = envs[order], lengths[order]
        if len(self._blocks) == 1 and self.episode_envs[0] == self.episode_envs[-1]:
            columns = self._blocks.pop()[1:]
        else:
            # The blocks are freed as the columns fill, so the observations are never held twice.
            columns = [
                arrays.allocate_rows(parts, lengths.sum()) for parts in [*zip(*self._blocks, strict=True)][1:]
            ]
            for rows, block in self._pop_blocks():
                for column, values in zip(columns, block, strict=True):
                    arrays.put_rows(column, rows, values)
        self.observations, self.actions, self.rewards, optional_columns = columns
        vars(self).update(optional_columns)

    def split_episodes(self, labels: np.ndarray) -> None:
        """
        Make the steps of an episode that share a label an episode of their own.

        :param labels: A non-negative integer for each step
        """
        label_count = labels.max() + 1
        keys = np.arange(len(self.episode_lengths)).repeat(self.episode_lengths) * label_count + labels
        order, (episodes, self.episode_lengths) = (
            keys.argsort(kind="stable"),
            np.unique(keys, return_counts=True),
        )
        self.episode_envs = self.episode_envs[episodes // label_count]
        for name in ("observations", "actions", "rewards", "action_masks", "cached_features"):
            if (column := getattr(self, name)) is not None:
                setattr(self, name, arrays.take_rows(column, order))

    @contextmanager
    def track_edits(self) -> Iterator[None]:
        """Return a context that drops `cached_features` if the observations are edited in it."""
        checksum = self.cached_features is not None and arrays.compute_checksum(self.observations)
        yield
        if checksum and checksum != arrays.compute_checksum(self.observations):
            self.cached_features = None

    def _pop_blocks(self) -> Iterator[tuple[np.ndarray, list]]:
        """Remove and yield each block, with the rows of its steps in the sorted batch."""
        # NumPy sorts small integer types in linear time.
        envs = np.concatenate([block[0] for block in self._blocks])
        order = envs.astype(np.min_scalar_type(self.episode_envs[-1])).argsort(kind="stable")
        rows = np.empty_like(order)
        rows[order] = np.arange(len(order))
        while self._blocks:
            envs, *block = self._blocks.pop(0)
            yield rows[: len(envs)], block
            rows = rows[len(envs) :]
