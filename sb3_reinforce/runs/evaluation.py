"""Evaluation of a trained model on new episodes."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.arrays import take_rows
from sb3_reinforce.integrations.evaluation import make_evaluation_mask_reader
from sb3_reinforce.presets import Preset
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.rollout.collector import Collector
from sb3_reinforce.rollout.limits import ATARI_GAME_STEPS, get_declared_episode_limit
from sb3_reinforce.rollout.predict_actor import PredictActor
from sb3_reinforce.rollout.quota import RoundQuota
from sb3_reinforce.runs.tasks import make_eval_env
from sb3_reinforce.sampling import sample_episodes
from sb3_reinforce.vec_env.scoring import find_scorer

EVAL_EPISODES = 20
EVAL_SEED_KEY = 2**30  # derives the evaluation's seed from the run's
MAX_EVAL_ENVS = 10
TIMEOUT_FACTOR = 10  # times the longest recent training episode
MAX_AWAITED_TIME_LIMIT = 100_000


def evaluate_model(model: REINFORCE, preset: Preset, episodes: int, seed: int) -> dict[str, Any]:
    """Play `episodes` on the preset's evaluation env, and return their entries of ``result.json``."""
    env = make_eval_env(preset, min(episodes, preset.n_envs, MAX_EVAL_ENVS))
    outcomes = (play_scored_episodes if find_scorer(env) else play_episodes)(
        model, env, episodes, preset.greedy, seed
    )
    returns, timed_out = zip(
        *track(outcomes, "Evaluating", episodes, console=Console(stderr=True), transient=True), strict=True
    )
    env.close()
    return {
        "mean_reward": float(np.mean(returns)),
        "std_reward": float(np.std(returns)),
        "episodes": episodes,
        "greedy": preset.greedy,
        "cut_episodes": [number for number, is_truncated in enumerate(timed_out, 1) if is_truncated],
    }


def format_result(result: dict[str, Any]) -> str:
    """Return the message for a `result` of `evaluate_model`."""
    text = (
        f"Mean score over {result['episodes']} fresh episodes: {result['mean_reward']:+.2f} "
        f"± {result['std_reward']:.2f} ({'greedy' if result['greedy'] else 'sampled'} actions)"
    )
    if numbers := result["cut_episodes"]:
        subject = "All episodes" if len(numbers) == result["episodes"] else f"Episodes {str(numbers)[1:-1]}"
        text += f"\n{subject} timed out and were truncated. They count with their rewards up to the timeout"
    return text


class EpisodeTimeout:
    """
    Decides when to truncate one evaluation episode, since a policy that loops might never end it.

    Repeated observations don't prove a loop, so they never shorten the timeout. If the env's time limit is
    above `MAX_AWAITED_TIME_LIMIT`, as a large maze's is, each new observation restarts the timeout.
    """

    def __init__(self, model: REINFORCE, env: VecEnv) -> None:
        time_limit = get_declared_episode_limit(env)
        longest_episode = max((info["l"] for info in model.ep_info_buffer or ()), default=0)
        awaited_limit = time_limit if time_limit <= MAX_AWAITED_TIME_LIMIT else 0
        self._timeout = model.episode_limit or max(
            TIMEOUT_FACTOR * longest_episode, ATARI_GAME_STEPS, awaited_limit
        )
        self._max_steps = model.episode_limit or max(self._timeout, time_limit)
        self._seen_hashes: set[int] = set()
        self._step, self._deadline = 0, self._timeout

    def advance(self, observation: Any) -> bool:
        """Count a step that led to `observation`, and return whether the episode has timed out."""
        self._step += 1
        if self._deadline < self._max_steps:
            arrays = observation.values() if isinstance(observation, dict) else [observation]
            if (key := hash(tuple(array.tobytes() for array in arrays))) not in self._seen_hashes:
                self._seen_hashes.add(key)
                self._deadline = min(self._step + self._timeout, self._max_steps)
        return self._step >= self._deadline


def play_scored_episodes(
    model: REINFORCE, env: VecEnv, episodes: int, greedy: bool, seed: int
) -> Iterator[tuple[float, bool]]:
    """Yield what `play_episodes` does, for an env whose ``score_episodes`` needs the episodes whole."""
    set_random_seed(seed)
    env.seed(seed)
    for episode in sample_episodes(model, env, episodes, deterministic=greedy):
        yield episode.total_reward, False


def play_episodes(
    model: REINFORCE, env: VecEnv, episodes: int, greedy: bool, seed: int
) -> Iterator[tuple[float, bool]]:
    """Yield each episode's return, and whether it timed out. Their seeds are drawn from `seed`'s RNG."""
    set_random_seed(seed)
    collector = Collector(env, None, make_evaluation_mask_reader(model, env))
    quota = RoundQuota(env.num_envs, 0, episodes, 1, np.random.default_rng(seed))
    timeouts: dict[int, EpisodeTimeout] = defaultdict(lambda: EpisodeTimeout(model, env))
    returns = np.zeros(env.num_envs)
    for _, step, (active_envs, *_) in collector.play(PredictActor(model, greedy), quota):
        for index in active_envs.tolist():
            returns[index] += step["rewards"][index]
            is_done = step["dones"][index]
            if is_done or timeouts[index].advance(take_rows(step["new_obs"], slice(index, index + 1))):
                yield step["infos"][index].get("episode", {"r": returns[index]})["r"], not is_done
                quota.end_episodes([index], step["n_steps"] + 1)
                returns[index] = 0
                timeouts.pop(index, None)
