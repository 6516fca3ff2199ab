"""The running statistics of SB3's ``VecNormalize``: restoring them after an error, and merging ranks."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecNormalize

from sb3_reinforce.checks import check_finite
from sb3_reinforce.statistics import Statistics


def get_statistics(env: VecNormalize | None) -> list[RunningMeanStd]:
    if env is None:
        return []
    obs_rms = vars(env).get("obs_rms", {})
    return [env.ret_rms, *(obs_rms.values() if isinstance(obs_rms, dict) else [obs_rms])]


def copy_statistics(env: VecNormalize | None) -> list[RunningMeanStd]:
    return [statistics.copy() for statistics in get_statistics(env)]


def set_statistics(env: VecNormalize | None, sources: list[RunningMeanStd]) -> None:
    for statistics, source in zip(get_statistics(env), sources, strict=True):
        vars(statistics).update(vars(source))


@contextmanager
def restore_on_error(env: VecNormalize | None) -> Iterator[None]:
    """Restore the statistics after an error: VecNormalize sees a NaN first, and would keep it forever."""
    saved = copy_statistics(env)
    try:
        yield
        for statistics in get_statistics(env):
            check_finite("value in a discarded step", np.asarray(statistics.var))
    except Exception:
        set_statistics(env, saved)
        raise


def merge_ranks(
    env: VecNormalize | None, shared: list[RunningMeanStd], ranks: list[list[RunningMeanStd]]
) -> None:
    """Give `env` the samples in `shared`, which all `ranks` had, and those that each has added since."""
    for current, start, ends in zip(get_statistics(env), shared, zip(*ranks, strict=True), strict=True):
        # Sums about the earlier mean keep their precision.
        merged = _convert_to_sums(start, start.mean).merge(Statistics(), decay=1 - len(ranks))
        for end in ends:
            merged = merged.merge(_convert_to_sums(end, start.mean))
        current.count, current.mean, current.var = merged.weight, start.mean + merged.mean, merged.variance


def _convert_to_sums(statistics: RunningMeanStd, origin: np.ndarray) -> Statistics:
    return Statistics(statistics.count, 0, statistics.count * statistics.var).shift(statistics.mean - origin)
