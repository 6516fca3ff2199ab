"""The discount factor under ``gamma=None``."""

import numpy as np

from sb3_reinforce.batch import EpisodeBatch

HORIZON = 100  # 1 / (1 − γ)
DECAY = 0.9  # per batch with a reward
MAX_UNCHANGED_DELAY = 200  # a reward this late still has a weight of 0.13 at HORIZON
MIN_HORIZON, HORIZONS_PER_EPISODE, MIN_CONTROL_LENGTH = 20, 10, 100
GROWTH_UPDATES = 500  # after so many, a shortened horizon has doubled


def measure_reward_delays(batch: EpisodeBatch) -> np.ndarray:
    """Return the longest run of steps up to a nonzero reward, in each episode that has such a reward."""
    is_rewarded = batch.rewards != 0
    is_run_start = np.concatenate([[True], is_rewarded[:-1]])
    is_run_start[batch.first_steps] = True
    rows = np.arange(batch.size())
    run_lengths = rows + 1 - np.maximum.accumulate(rows * is_run_start)
    delays = np.maximum.reduceat(run_lengths * is_rewarded, batch.first_steps)
    return delays[delays > 0].astype(float)


def choose_gamma(reward_delay: float, control_length: float, schedule_position: float) -> float:
    """
    Return 0.99 unless rewards are late, where the horizon grows as the cube of their delay.

    A continuing control task that pays at every step settles in a fraction of its time limit. It starts with
    that horizon, which has far less variance, and ends without its bias.

    :param control_length: The time limit of such a task, or 0 for any other
    """
    horizon = HORIZON * max(1, reward_delay / MAX_UNCHANGED_DELAY) ** 3
    if control_length >= MIN_CONTROL_LENGTH and 0 < reward_delay < 2:
        start = max(MIN_HORIZON, control_length / HORIZONS_PER_EPISODE)
        horizon = min(horizon, start * (1 + schedule_position / GROWTH_UPDATES))
    return 1 - 1 / horizon
