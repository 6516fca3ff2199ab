"""The metrics of a batch."""

from collections import deque
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.ranks import Ranks
from sb3_reinforce.rollout.collector import EpisodeRecords
from sb3_reinforce.vec_env.attributes import get_env_attribute

TRUNCATED = "TimeLimit.truncated"


class BatchReport(NamedTuple):
    """
    The summary of a batch, over all ranks.

    :param is_complete: False if a callback has stopped training
    :param step_count: The steps taken, discarded ones included
    :param used_step_count: The steps in the batch
    :param last_infos: The info of each episode's last step
    """

    is_complete: bool
    step_count: int
    used_step_count: int
    last_infos: list[dict[str, Any]]

    @property
    def truncated_fraction(self) -> float:
        return sum(bool(info.get(TRUNCATED)) for info in self.last_infos) / len(self.last_infos)

    def record_metrics(self, logger: Logger) -> None:
        logger.record("rollout/used_fraction", self.used_step_count / self.step_count)
        logger.record("rollout/truncated_fraction", self.truncated_fraction)
        logger.record("rollout/episodes_per_update", len(self.last_infos))


def gather_report(
    ranks: Ranks, is_complete: bool, step_count: int, episodes: EpisodeRecords, info_keys: Iterable[str]
) -> BatchReport:
    infos, logged_keys = episodes.infos, {"episode", "is_success", TRUNCATED, *info_keys}
    if ranks.count > 1:  # the other entries may be large, or impossible to pickle
        infos = [{key: info[key] for key in logged_keys if key in info} for info in infos]
    local = is_complete, step_count, sum(episodes.lengths), episodes.starts, infos
    complete_flags, step_counts, used_counts, starts, rank_infos = zip(*ranks.gather(local), strict=True)
    # In the order of the episodes' starts: the last to end are the long ones, and would bias a moving mean.
    infos, order = [*chain(*rank_infos)], np.argsort([*chain(*starts)], kind="stable").tolist()
    return BatchReport(
        all(complete_flags), sum(step_counts), sum(used_counts), [infos[index] for index in order]
    )


def make_info_windows(env: VecEnv) -> dict[str, deque[float]]:
    """Return an empty window for each key of the env's ``logged_info``, which maps info keys to sizes."""
    declared = get_env_attribute(env, "logged_info", Mapping)
    return {key: deque(maxlen=size) for sizes in declared for key, size in sizes.items()}
