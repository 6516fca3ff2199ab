"""The one loop that plays episodes, for training and for evaluation."""

from collections.abc import Iterator
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.arrays import count_bytes, make_blank_observations, take_rows
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.checks import check_finite
from sb3_reinforce.integrations.private_api import set_reset_seeds
from sb3_reinforce.memory import BatchLimitError, check_batch_bytes
from sb3_reinforce.policies.protocol import Actor
from sb3_reinforce.rollout.limits import get_declared_episode_limit, get_default_episode_limit
from sb3_reinforce.rollout.quota import EpisodeQuota
from sb3_reinforce.rollout.steppers import find_vector_adapter, make_stepper
from sb3_reinforce.vec_env.attributes import MaskReader
from sb3_reinforce.vec_env.gymnasium_vec_env import PlayMode
from sb3_reinforce.vec_env.resets import ResetCounter
from sb3_reinforce.vec_env.scoring import add_scores, find_scorer


class EpisodeRecords(NamedTuple):
    """
    For each finished episode: the vector step at which it started, its env, its length and its last info.

    They are stored in columns, since an object for each would keep Python's garbage collector busy.
    """

    starts: list[int]
    envs: list[int]
    lengths: list[int]
    infos: list[dict[str, Any]]

    def add(self, start: int, env: int, length: int, info: dict[str, Any]) -> None:
        self.starts.append(start)
        self.envs.append(env)
        self.lengths.append(length)
        self.infos.append(info)

    def sort_infos(self) -> list[dict[str, Any]]:
        """Return the infos in the order of an `EpisodeBatch`."""
        return [self.infos[index] for index in np.argsort(self.envs, kind="stable").tolist()]


class Collector:
    """
    Plays batch after batch on one env.

    :param observations: The result of the env's reset, or None if the first quota begins with one
    :param resets: Watches the env, if other code may reset it
    :ivar episode_starts: Which envs are at the start of an episode
    :ivar keeps_envs_active: If True, an env that has met its quota goes on stepping, and those steps are
        discarded. Otherwise it goes inactive where the env supports that
    :ivar scorer: Calls the env's ``score_episodes``, if it has one
    :ivar episodes: The latest batch's finished episodes
    """

    def __init__(
        self,
        env: VecEnv,
        observations: Any,
        read_masks: MaskReader | None,
        resets: ResetCounter | None = None,
    ) -> None:
        self.env, self.observations, self.read_masks = env, observations, read_masks
        self.episode_starts, self._all_active = np.ones((2, env.num_envs), bool)
        self.keeps_envs_active, self.resets = False, resets or ResetCounter()
        self._own_reset_count, self.scorer = self.resets.count, find_scorer(env)

    @property
    def was_reset_externally(self) -> bool:
        """Whether other code has reset the env, which cuts the running episodes."""
        return self.resets.count != self._own_reset_count

    def reset_env(self, seeds: list[int] | None = None, group_size: int = 0) -> None:
        """Reset every env. A `group_size` starts a round."""
        if seeds:
            set_reset_seeds(self.env, seeds)
        if adapter := find_vector_adapter(self.env):
            adapter.next_play_mode = PlayMode(adapter is self.env, group_size > 0, max(1, group_size))
        self.observations, self.episode_starts = self.env.reset(), np.ones(self.env.num_envs, bool)
        self._own_reset_count = self.resets.count
        if seeds:
            # The next reset, by an evaluation for instance, mustn't give every env the same episode.
            self.env.seed(seeds[0] // 2)

    def play(self, actor: Actor, quota: EpisodeQuota) -> Iterator[tuple[int, dict[str, Any], tuple]]:
        """
        Step the env until `quota` is met, or until other code resets the env.

        For each vector step, yield the number of envs that took it, its values under the names that SB3's
        callbacks know, and the arguments of `EpisodeBatch.add` with the rewards of all envs.
        """
        self.quota, self.episodes, step_index = quota, EpisodeRecords([], [], [], []), 0
        self.stepper = stepper = make_stepper(self.env, None if self.read_masks else actor.act_ahead)
        # The rows of a vector env can't stand still, so those that were inactive are in unknown states.
        if (adapter := find_vector_adapter(self.env)) and quota.active_count:
            self.reset_env()
        wait_steps = int(bool(adapter and not quota.group_size and adapter.has_next_step_autoreset))
        while (quota.active_count or not quota.is_met) and self.resets.count == self._own_reset_count:
            if not quota.active_count:
                self.reset_env(quota.start_round(step_index), quota.group_size)
                actor.reset_noise()
            observations, envs, rows = self.observations, quota.training_envs, quota.training_rows
            active = (
                quota.active_mask if stepper.supports_inactive_envs and not self.keeps_envs_active else None
            )
            step_count = self.env.num_envs if active is None else quota.active_count
            if adapter and adapter.waiting_mask is not None:
                step_count = len(envs := (rows := envs[~adapter.waiting_mask[envs]]))
            masks = self.read_masks(observations) if self.read_masks else None
            # Copied before the step, since the env may overwrite the array that it last returned.
            kept_observations = take_rows(observations, rows)
            actions = actor.act(
                observations, self.episode_starts, masks, None if active is None else active.nonzero()[0]
            )
            kept_actions, env_actions = take_rows(actions, rows), actor.to_env_actions(actions)
            optional_columns = {} if masks is None else {"action_masks": take_rows(masks, rows)}
            if actor.cached_features is not None:
                optional_columns["cached_features"] = take_rows(actor.cached_features, rows)
            self.observations, rewards, dones, infos = stepper.step(env_actions, active, observations)
            self.episode_starts = dones if active is None else dones | ~active
            self._own_reset_count, step_index = self.resets.count, step_index + 1
            if len(ended := dones.nonzero()[0]):
                for env, length in quota.end_episodes(ended.tolist(), step_index):
                    self.episodes.add(step_index - length, env, length - wait_steps, infos[env])
            step = {
                "n_steps": step_index - 1,
                "active_mask": self._all_active if active is None else active,
                "action_masks": masks,
                "actions": actions,
                "clipped_actions": env_actions,
                "last_obs": observations,
                "new_obs": self.observations,
                "rewards": rewards,
                "dones": dones,
                "infos": infos,
            }
            yield step_count, step, (envs, kept_observations, kept_actions, rewards, optional_columns)

    def fill_batch(
        self, batch: EpisodeBatch, actor: Actor, quota: EpisodeQuota, episode_limit: int | None
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Store what `play` yields in `batch`. Changes to a step's ``rewards`` during the yield are kept."""
        batch.reset()
        if self.observations is None:
            self.observations = make_blank_observations(self.env.observation_space, self.env.num_envs)
        check_batch_bytes(quota.min_steps * count_bytes(self.observations) // self.env.num_envs)
        next_check = episode_limit or get_default_episode_limit(self.observations)
        try:
            for now, (step_count, step, columns) in enumerate(self.play(actor, quota), 1):
                yield step_count, step
                envs, observations, actions, rewards, optional_columns = columns
                if len(envs):
                    batch.add(envs, observations, actions, rewards[envs], optional_columns)
                if now == quota.probe_steps and not self.keeps_envs_active and quota.apply_probe():
                    batch.keep_first_env()
                    self.episodes = EpisodeRecords([], [], [], [])
                if now >= next_check:
                    batch.close_block()  # a NaN is the better explanation, if there is one
                    next_check = now + self._check_length(quota.get_max_running_length(now), episode_limit)
            if quota.is_met:
                check_finite("observation", self.observations)
                batch.finish(np.array(self.episodes.envs), np.array(self.episodes.lengths))
                batch.episode_groups = quota.get_episode_groups()
                if self.scorer:
                    (env_batch := copy(batch)).actions = actor.to_env_actions(batch.actions)
                    # The episodes' rewards are views of the batch's.
                    add_scores(env_batch.list_episodes(self.episodes.sort_infos()), self.scorer)
                if quota.has_dropped_envs:
                    self.reset_env()
        except Exception:
            batch.reset()  # a rejected batch may fill much of the memory
            raise

    def _check_length(self, length: int, episode_limit: int | None) -> int:
        """Return the number of steps that a running episode of this `length` has left."""
        limit = episode_limit or max(
            get_default_episode_limit(self.observations), get_declared_episode_limit(self.env)
        )
        if length >= limit:
            raise BatchLimitError(
                f"An episode has not ended after {limit:,} steps, and REINFORCE learns from whole episodes. "
                "Wrap the env in gymnasium.wrappers.TimeLimit, or raise episode_limit for longer episodes."
            )
        return limit - length
