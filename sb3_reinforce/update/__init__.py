"""The components of an update. Subclass `Estimator`, `Baseline` or `Bonus` to pass `REINFORCE` your own."""

from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.policies.evaluator import Chunk
from sb3_reinforce.statistics import Statistics
from sb3_reinforce.update.baselines import Baseline
from sb3_reinforce.update.bonuses import Bonus
from sb3_reinforce.update.context import Update
from sb3_reinforce.update.estimators import Estimator

__all__ = ["Baseline", "Bonus", "Chunk", "EpisodeBatch", "Estimator", "Statistics", "Update"]
