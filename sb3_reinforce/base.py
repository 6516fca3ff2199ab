"""The part of `REINFORCE` that plays: SB3's on-policy loop, on whole episodes."""

import math
import warnings
from collections import deque
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import safe_mean
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.arrays import downcast_floats
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.checks import check_bool, check_integer
from sb3_reinforce.diagnostics import Diagnostics
from sb3_reinforce.integrations.callbacks import adapt_callbacks
from sb3_reinforce.integrations.private_api import unwrap_compiled
from sb3_reinforce.masks import MASK_KEY, check_masks, has_observation_masks, read_observation_masks
from sb3_reinforce.memory import translate_memory_errors
from sb3_reinforce.policies.actor import TorchActor, round_integer_actions
from sb3_reinforce.policies.items import ItemPolicy
from sb3_reinforce.policies.masks import OptionalMasks, accepts_masks
from sb3_reinforce.policies.protocol import Actor, PolicyAdapter
from sb3_reinforce.policies.registry import get_maskable_class, make_adapter, requires_masks
from sb3_reinforce.ranks import Ranks
from sb3_reinforce.rollout import vec_normalize
from sb3_reinforce.rollout.collector import Collector
from sb3_reinforce.rollout.quota import EpisodeQuota, RoundQuota
from sb3_reinforce.rollout.report import gather_report, make_info_windows
from sb3_reinforce.rollout.steppers import check_group_support, find_vector_adapter
from sb3_reinforce.seeds import derive_seed
from sb3_reinforce.self_play import SelfPlay, find_game
from sb3_reinforce.vec_env.attributes import MaskReader, make_mask_reader
from sb3_reinforce.vec_env.resets import ResetCounter
from sb3_reinforce.vec_env.scoring import find_scorer


class EpisodicAlgorithm(OnPolicyAlgorithm):
    """
    Collects batches of whole episodes. A subclass implements `train`.

    :ivar uses_masks: Whether the model has trained with the env's masks, or None before it has trained
    :ivar info_windows: The latest values of the info keys that the env's ``logged_info`` names
    :ivar self_play: Handles the games of `make_self_play_env` during `learn`
    :ivar collector: Plays the episodes during `learn`
    """

    rollout_buffer: EpisodeBatch  # type: ignore[assignment]
    policy_adapter: PolicyAdapter
    collector: Collector
    n_episodes: int | None
    episode_limit: int | None
    group_size: int
    info_windows: dict[str, deque[float]]
    _make_actor: Callable[..., Actor] = TorchActor
    ranks = Ranks()
    uses_masks: bool | None = None
    diagnostics: Diagnostics | None = None
    reset_counter: ResetCounter | None = None
    self_play: SelfPlay | None = None
    was_loaded, _use_masking = False, True
    _mean_episode_length, _has_terminated = 0.0, False
    _shown_warnings: frozenset[str] = frozenset()

    @property
    def n_updates(self) -> int:
        """The number of updates so far."""
        return self._n_updates

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str = "REINFORCE",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
        *,
        use_masking: bool | None = None,
    ) -> Self:
        """
        Train until `total_timesteps` are reached, and the episodes that are then running have ended.

        :param total_timesteps: The number of env steps, over all envs
        :param callback: A callback, a list of them, or a function of ``locals`` and ``globals``
        :param log_interval: The number of batches between lines of the log, or None for no lines
        :param tb_log_name: The name of the run in TensorBoard
        :param reset_num_timesteps: Count the steps from 0, instead of continuing the last call
        :param progress_bar: Show a progress bar
        :param use_masking: Use the env's action masks, if it has any. True by default, but a loaded model
            keeps the mode that it has trained in
        :return: The model
        """
        total_timesteps = check_integer("total_timesteps", total_timesteps, low=0)
        log_interval = log_interval if log_interval is None else check_integer("log_interval", log_interval)
        if self.env is None:
            raise ValueError("The model has no env: pass one to `load`, or call `set_env`")
        if self.group_size > 1:
            check_group_support(self.env, self.group_size)
        is_disabled = self.was_loaded and self.uses_masks is False
        self._use_masking = not is_disabled if use_masking is None else check_bool("use_masking", use_masking)
        # Since the last call the env may have been left, or used by other code, in mid-episode.
        self._last_obs, self.reset_counter = None, ResetCounter()
        self.info_windows = make_info_windows(self.env) | ({} if reset_num_timesteps else self.info_windows)
        try:
            with adapt_callbacks(callback, progress_bar, self) as callback:
                super().learn(total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps)  # type: ignore[arg-type]
        finally:
            vars(self).pop("collector", None)
            if self.self_play:
                vars(self).pop("self_play").close()
        # SB3 writes the log before each update, which leaves out the last one.
        if log_interval is not None and "train/n_updates" in self.logger.name_to_value:
            self.dump_logs()
        return self

    def collect_rollouts(
        self, env: VecEnv, callback: BaseCallback, rollout_buffer: Any, n_rollout_steps: int
    ) -> bool:
        """
        Play one batch of whole episodes.

        :param env: The training env
        :param callback: Is called at each vector step
        :param rollout_buffer: The batch to fill
        :param n_rollout_steps: Each env starts episodes until it has taken this many steps
        :return: False if a callback has stopped training
        """
        if "collector" not in vars(self):  # a call from outside `learn`
            self._last_obs = env.reset()  # type: ignore[assignment]
            self._setup_collector()
        rollout_buffer.reset()
        callback.update_locals(
            {"env": env, "rollout_buffer": rollout_buffer, "n_rollout_steps": n_rollout_steps}
        )
        callback.on_rollout_start()
        # Dropout or batch statistics would make the evaluated policy differ from the one that acted.
        if any(module.training for module in self.policy.modules()):
            self.policy.set_training_mode(False)
        self.policy_adapter, start_timestep = make_adapter(self.policy), self.num_timesteps
        with translate_memory_errors(), vec_normalize.restore_on_error(self._vec_normalize_env):
            is_complete = self._play_batch(env, callback, rollout_buffer, n_rollout_steps)
        episodes, step_count = self.collector.episodes, self.num_timesteps - start_timestep
        report = gather_report(self.ranks, is_complete, step_count, episodes, self.info_windows)
        self.num_timesteps = start_timestep + report.step_count
        if report.is_complete:
            self._episode_num += len(episodes.envs)
            self._update_info_buffer(report.last_infos, np.ones(len(report.last_infos), bool))
            report.record_metrics(self.logger)
            self._mean_episode_length = report.used_step_count / len(report.last_infos)
            self._has_terminated |= report.truncated_fraction < 1
            if self.self_play:
                self.self_play.split_games(rollout_buffer, episodes.sort_infos())
                self.self_play.record_evaluation(len(episodes.envs))
            used_fraction = report.used_step_count / report.step_count
            for key, message in (
                self.diagnostics.iter_warnings(self, used_fraction) if self.diagnostics else ()
            ):
                self.warn_once(key, message)
            callback.on_rollout_end()
        return report.is_complete

    def predict(
        self,
        observation: np.ndarray | dict[str, np.ndarray],
        state: tuple[np.ndarray, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = False,
        action_masks: np.ndarray | None = None,
    ) -> tuple[np.ndarray, tuple[np.ndarray, ...] | None]:
        """
        Choose actions.

        :param observation: One observation, or a batch
        :param state: The previous call's state: an LSTM's, or the encodings of an `AttentionPolicy`
        :param episode_start: Which observations start an episode, for an LSTM
        :param deterministic: Take the most likely actions, instead of sampling
        :param action_masks: The valid actions. By default, the observation's ``"action_mask"`` if it has one
        :return: The actions, and the next state or None
        """
        masks, is_maskable = {}, accepts_masks(self.policy_class)
        policy = self.policy.resize_to(observation) if isinstance(self.policy, ItemPolicy) else self.policy
        if action_masks is not None:
            if not is_maskable:
                raise ValueError("action_masks needs a maskable policy, such as 'MaskableMlpPolicy'")
            masks = {"action_masks": check_masks(action_masks, policy.action_space)}
        elif (
            is_maskable
            and self.uses_masks is not False
            and has_observation_masks(self.observation_space, self.action_space)
        ):
            masks = {"action_masks": read_observation_masks(observation[MASK_KEY], policy.action_space)}
        elif self.uses_masks:
            self.warn_once(
                "predict_without_masks",
                "This model has trained with masks, and may take invalid actions without action_masks. "
                "Pass them to predict, or evaluate with sb3_reinforce.evaluate_policy.",
            )
        actions, state = policy.predict(
            downcast_floats(observation), state, episode_start, deterministic, **masks
        )
        return round_integer_actions(actions, self.action_space), state

    def set_random_seed(self, seed: int | None = None) -> None:
        """
        Seed Python's, NumPy's and torch's global generators, and the env's next reset.

        :param seed: The seed, or None to leave them as they are
        """
        super().set_random_seed(seed)
        if seed is not None and self.env is not None and self.n_envs > 1:
            # Env i gets seed + i, so models with consecutive seeds would share most of their episodes.
            self.env.seed(derive_seed(seed))
        self._group_rng = np.random.default_rng(None if seed is None else [seed, 1])

    def dump_logs(self, iteration: int = 0) -> None:
        """
        Write a line of the log.

        :param iteration: The number of batches in this call of `learn`, or 0 to leave it out
        """
        if self.ep_info_buffer and self.ep_info_buffer[0]:
            self.logger.record("rollout/ep_rew_std", np.std([info["r"] for info in self.ep_info_buffer]))
        for key, window in self.info_windows.items():
            if window:
                self.logger.record(f"rollout/{key}_mean", safe_mean(list(window)))
        super().dump_logs(iteration)

    def warn_once(self, key: str, message: str) -> None:
        """
        Issue a warning, unless this model has issued it before.

        :param key: Identifies the warning
        :param message: Its text
        """
        if key not in self._shown_warnings:
            self._shown_warnings |= {key}
            warnings.warn(message, stacklevel=3)

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        result = super()._setup_learn(*args, **kwargs)
        self._setup_collector()
        return result

    def _setup_collector(self) -> None:
        assert self.env is not None
        # This follows the reset, since an env may have its masks only from then on.
        self.collector = Collector(self.env, self._last_obs, self._setup_masks(self.env), self.reset_counter)
        self._actor_state = None
        self.self_play = SelfPlay(self, game) if (game := find_game(self.env)) else None

    def _setup_masks(self, env: VecEnv) -> MaskReader | None:
        """Return the env's mask reader if training is to use masks. They are never dropped silently."""
        read_masks = make_mask_reader(env) if self._use_masking else None
        if self._use_masking and not read_masks and (self.uses_masks or requires_masks(self.policy_class)):
            raise ValueError(
                "The model needs an env with action masks: use ActionMasker, or use_masking=False"
            )
        if read_masks and not accepts_masks(self.policy_class):
            if not accepts_masks(maskable_class := get_maskable_class(self.policy_class)):
                raise ValueError(
                    f"The env has action masks, which {self.policy_class.__name__} can't take. Give the "
                    "policy by its name, derive it from sb3-contrib's MaskableActorCriticPolicy, or call "
                    "learn(..., use_masking=False)"
                )
            # One of SB3's own policies, which the mixin extends without any new state.
            self.policy_class, unwrap_compiled(self.policy).__class__ = maskable_class, OptionalMasks
        self.uses_masks = read_masks is not None
        return read_masks

    def _get_max_batch_steps(self, env: VecEnv) -> float:
        """Return the number of steps beyond which fewer envs play for a batch."""
        return math.inf

    def _make_quota(self, env: VecEnv, n_steps: int, rng: np.random.Generator | None) -> EpisodeQuota:
        adapter, length = find_vector_adapter(env), self._mean_episode_length
        max_steps, n_episodes = self._get_max_batch_steps(env), self.n_episodes
        if length * env.num_envs > max_steps:
            n_episodes = max(1, int(max_steps / length))
        if self.group_size > 1 or (adapter and adapter.autoreset_mode is None):
            return RoundQuota(env.num_envs, n_steps, n_episodes, self.group_size, rng)
        quota = EpisodeQuota(self.collector.episode_starts, n_steps, n_episodes, self._episode_num)
        if not length and max_steps < math.inf:
            quota.probe_steps = math.ceil(max_steps / env.num_envs)
        return quota

    def _play_batch(self, env: VecEnv, callback: BaseCallback, batch: EpisodeBatch, n_steps: int) -> bool:
        """Return False if a callback has stopped training. Start again if one resets the env in mid-batch."""
        collector, adapter = self.collector, find_vector_adapter(env)
        if env is not collector.env:  # a callback has called `set_env`
            collector.env, collector.read_masks, collector.scorer = (
                env,
                self._setup_masks(env),
                find_scorer(env),
            )
            collector.reset_env()
        is_on_cpu = not (adapter is env and adapter.device and adapter.device.type != "cpu")
        make_actor = self._make_actor if is_on_cpu else TorchActor
        while True:
            if collector.was_reset_externally:
                collector.reset_env()
            rng = self._group_rng if self.group_size > 1 else None
            quota = self._make_quota(env, n_steps, rng)
            actor = make_actor(
                self.policy_adapter, env.num_envs, self.sde_sample_freq, self._actor_state, rng
            )
            for step_count, step in collector.fill_batch(batch, actor, quota, self.episode_limit):
                self.num_timesteps += step_count
                callback.update_locals(step)
                if not callback.on_step():
                    return False
                self._last_obs, self._last_episode_starts = collector.observations, collector.episode_starts
            if quota.is_met:
                self._actor_state = actor.state
                return True

    def _update_current_progress_remaining(self, num_timesteps: int, total_timesteps: int) -> None:
        # Whole episodes overshoot the total, and a linear schedule would turn negative.
        super()._update_current_progress_remaining(min(num_timesteps, total_timesteps), total_timesteps)

    def _update_info_buffer(self, infos: list[dict[str, Any]], dones: np.ndarray | None = None) -> None:
        super()._update_info_buffer(infos, dones)
        for key, window in self.info_windows.items():
            window.extend(float(info[key]) for info in infos if key in info)

    def _excluded_save_params(self) -> list[str]:
        transient = (
            "ranks",
            "collector",
            "self_play",
            "reset_counter",
            "policy_adapter",
            "requested_device",
            "was_loaded",
            "diagnostics",
        )
        private = "_actor_state", "_group_rng", "_shown_warnings", "_use_masking"
        return [*super()._excluded_save_params(), *transient, *private]
