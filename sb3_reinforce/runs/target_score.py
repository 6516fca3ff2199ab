"""The end of a run with a target score: a last part in which the learning rate decays."""

from statistics import mean
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback

from sb3_reinforce.runs.run_config import RunConfig

FINISH_FACTOR = 1.2  # the run's length, over the steps that it took to reach the target score
WINDOW_EPISODES = 20


def has_reached_score(model: Any, target_score: float | None) -> bool:
    """Return whether a full window of ``game_score``, or else of the latest returns, has this mean."""
    if target_score is None:
        return False
    if (scores := model.info_windows.get("game_score")) is not None:
        window_size = scores.maxlen
    else:
        window_size = min(WINDOW_EPISODES, model.ep_info_buffer.maxlen) if model.ep_info_buffer else 1
        scores = [float(info["r"]) for info in model.ep_info_buffer or ()][-window_size:]
    return len(scores) == window_size and mean(scores) >= target_score


def get_final_step(model: Any, config: RunConfig) -> int:
    """Return the step at which the run ends, as far as that is known."""
    if config.target_score is not None and (step := getattr(model, "target_score_step", None)) is not None:
        return min(config.steps, round(FINISH_FACTOR * step))
    # A run of format 5 or earlier ended at its target score, and recorded no step.
    return model.num_timesteps if has_reached_score(model, config.target_score) else config.steps


class StopAtTargetScore(BaseCallback):
    """Stops training once `target_score` is first reached, and records that step as ``target_score_step``."""

    handles_inactive_envs = True

    def __init__(self, target_score: float | None) -> None:
        super().__init__()
        self.target_score, self.has_stopped = target_score, False

    def _on_rollout_end(self) -> None:
        # An attribute of the model is saved with it, so a resumed run ends at the same step.
        if not hasattr(self.model, "target_score_step") and has_reached_score(self.model, self.target_score):
            vars(self.model)["target_score_step"], self.has_stopped = self.model.num_timesteps, True

    def _on_step(self) -> bool:
        return not self.has_stopped
