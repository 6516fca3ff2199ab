"""The part of `REINFORCE` that turns its settings into a policy, an optimiser and the inputs of an update."""

import math
from typing import Any

import torch as th
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import FloatSchedule, get_device
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce import config, validation
from sb3_reinforce.base import EpisodicAlgorithm
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.checks import check_number
from sb3_reinforce.diagnostics import Diagnostics
from sb3_reinforce.integrations.private_api import unwrap_compiled
from sb3_reinforce.optim.parameter_groups import split_parameter_groups
from sb3_reinforce.optim.schedule import AutoLearningRate, compute_auto_rates
from sb3_reinforce.optim.step import LearningRate
from sb3_reinforce.policies.items import differs_in_item_count
from sb3_reinforce.policies.registry import make_adapter
from sb3_reinforce.rollout.steppers import make_stepper
from sb3_reinforce.self_play import find_game
from sb3_reinforce.serialization.mixin import SerializationMixin
from sb3_reinforce.update.baselines import ActionValueBaseline, StateValueBaseline
from sb3_reinforce.update.discount import choose_gamma
from sb3_reinforce.update.estimators import get_estimator
from sb3_reinforce.update.learner_state import LearnerState
from sb3_reinforce.update.reference import copy_frozen
from sb3_reinforce.update.timestep_baseline import TimestepBaseline
from sb3_reinforce.vec_env.gymnasium_vec_env import GymnasiumVecEnv, adapt_vector_env

MIN_UPDATES, SHORT_RUN_STEPS = 50, 10_000


class ConfiguredAlgorithm(SerializationMixin, EpisodicAlgorithm):
    """
    Applies the defaults wherever a setting is None.

    SB3 saves and restores ``vars(model)``, which keeps each setting as it was given.

    :ivar decay_start: The step from which the learning-rate decay measures the present call of `learn`
    """

    estimator: Any
    baseline: Any
    baseline_learning_rate: float | Schedule | None
    requested_device: th.device | str
    kl_coef: float | Schedule
    reference_policy: Any
    decay_start = 0
    _device_reference: tuple[Any, Any] = None, None

    @property
    def n_steps(self) -> int:
        """The number of steps after which an env starts no further episode for the batch."""
        return vars(self)["n_steps"] or config.choose_n_steps(self.config, self.n_envs, self.learning_rate)

    @n_steps.setter
    def n_steps(self, n_steps: int | None) -> None:
        vars(self)["n_steps"] = n_steps

    @property
    def gamma(self) -> float:
        """The discount factor of the next update."""
        if (given := vars(self)["gamma"]) is not None:
            return given
        state, is_control = self.learner_state, self.config.is_scaled_control and not self._has_terminated
        length = self._mean_episode_length if is_control else 0
        return choose_gamma(state.reward_delay.get().mean, length, state.schedule_position.item())

    @gamma.setter
    def gamma(self, gamma: float | None) -> None:
        vars(self)["gamma"] = gamma

    @property
    def lr_schedule(self) -> Schedule:
        """The policy's learning-rate schedule. Replacing it turns the automatic step off."""
        return vars(self)["lr_schedule"]

    @lr_schedule.setter
    def lr_schedule(self, schedule: Schedule) -> None:
        vars(self)["lr_schedule"], self.config = schedule, self.config.with_schedule(schedule)

    def get_reference(self) -> Any:
        """Return the frozen policy of the KL penalty, on the model's device."""
        if self.reference_policy is None and self.initial_policy is None:
            self.initial_policy = copy_frozen(self.policy)
        if self.reference_policy is None:
            return self.initial_policy
        if self.device.type != "cpu" and self._device_reference[0] is not self.reference_policy:
            self._device_reference = self.reference_policy, copy_frozen(self.reference_policy).to(self.device)
        return self.reference_policy if self.device.type == "cpu" else self._device_reference[1]

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_device_reference"]

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        """
        Train on another env from now on.

        :param env: An env with the same spaces and as many rows. A policy over items takes any number of them
        :param force_reset: Has no effect, since `learn` always resets the env
        """
        env = self._wrap_env(env, self.verbose)
        if (
            differs_in_item_count(self.policy_class, self.observation_space, self.action_space, env)
            and env.num_envs == self.n_envs
        ):
            self.observation_space, self.action_space = env.observation_space, env.action_space
            unwrap_compiled(self.policy).set_spaces(env.observation_space, env.action_space)
        super().set_env(env, force_reset)

    @classmethod
    def _wrap_env(cls, env: GymEnv, verbose: int = 0, monitor_wrapper: bool = True) -> VecEnv:
        env = adapt_vector_env(env)
        # DummyVecEnv crashes on a Graph without naming the cause. SB3 has yet to convert old Gym's spaces.
        if type(env.observation_space).__module__.startswith("gymnasium"):
            validation.check_spaces(env)
        return super()._wrap_env(env, verbose, monitor_wrapper)

    def _setup_model(self) -> None:
        # `load` comes here too, after it has restored the settings and the config.
        validation.check_settings(self)
        self.config = vars(self).get("config") or config.resolve_config(self)
        if self.config.has_action_values != get_estimator(self.estimator).needs_action_values:
            raise ValueError(
                "estimator can't change to or from 'all_actions' on load: their value heads differ"
            )
        self.device = get_device(self.requested_device)
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.policy = config.build_policy(self)  # type: ignore[assignment]
        is_auto, env_device = (
            self.requested_device == "auto",
            isinstance(self.env, GymnasiumVecEnv) and self.env.device,
        )
        if is_auto and env_device and env_device.type != "cpu":
            self.device = env_device
        elif is_auto and self.device.type != "cpu" and config.is_faster_on_cpu(self.policy):
            self.device = th.device("cpu")
            if self.verbose:
                print("Using cpu device instead, which is faster for a network this small")
        self.policy.to(self.device).set_training_mode(False)
        self.policy_adapter, self.rollout_buffer = make_adapter(self.policy), EpisodeBatch()
        timestep_baseline = TimestepBaseline() if self.config.use_timestep_baseline else None
        values = (
            ActionValueBaseline() if self.config.has_action_values else StateValueBaseline(timestep_baseline)
        )
        values.init_head(self.policy)
        self.learner_state = LearnerState(values, self.baseline)
        self.learner_state.record_weights(self.policy)
        split_parameter_groups(self.policy_adapter, self.baseline)
        self.reset_sde_noise()
        self._maybe_recommend_cpu()

    def _setup_lr_schedule(self) -> None:
        self.lr_schedule = (
            AutoLearningRate() if self.learning_rate is None else FloatSchedule(self.learning_rate)
        )

    def _setup_learn(self, total_timesteps: int, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        self._warn_of_few_updates(total_timesteps)
        previous_total, policy = self._total_timesteps, unwrap_compiled(self.policy)
        if policy.share_features_extractor:
            # `predict` uses these two attributes, which go stale when a user replaces the first.
            policy.pi_features_extractor = policy.vf_features_extractor = policy.features_extractor
        self.learner_state.detect_warm_start(policy, bool(self.kl_coef))
        if not (self.n_updates or self.learner_state.schedule_position or find_game(self.env)):
            self.diagnostics = Diagnostics()  # the return of a trained policy may have no room to rise
        result = super()._setup_learn(total_timesteps, *args, **kwargs)
        # A call that finishes an interrupted one continues its learning-rate decay.
        if self._total_timesteps != previous_total or not self.num_timesteps:
            self.decay_start = self.num_timesteps
        return result

    def _get_max_batch_steps(self, env: VecEnv) -> float:
        """Return the size of the largest batch that leaves this call of `learn` enough updates."""
        call_steps = self._total_timesteps - self.decay_start
        is_given = self.n_episodes or vars(self)["n_steps"] or self.group_size > 1
        if is_given or env.num_envs == 1 or call_steps < SHORT_RUN_STEPS or self.collector.keeps_envs_active:
            return math.inf
        max_steps = config.choose_max_batch_steps(call_steps / self.ranks.count)
        return max_steps if make_stepper(env).supports_inactive_envs else math.inf

    def _warn_of_few_updates(self, total_timesteps: int) -> None:
        """Warn if a given `n_steps`, such as PPO's, leaves a new model few updates."""
        update_count = math.ceil(total_timesteps / (self.n_steps * self.n_envs))
        is_large = (
            self.n_steps > 2 * config.choose_n_steps(self.config, self.n_envs, None) and not self.n_episodes
        )
        if (
            is_large
            and update_count < MIN_UPDATES
            and total_timesteps >= SHORT_RUN_STEPS
            and not self.n_updates
        ):
            self.warn_once(
                "few_updates",
                f"n_steps={self.n_steps} with {self.n_envs} envs leaves only {update_count} updates in "
                f"{total_timesteps:,} steps, since REINFORCE takes one gradient step for each batch. "
                "Leave n_steps and learning_rate out, and the library chooses both.",
            )

    def _get_remaining_fraction(self, batch_steps: float) -> float:
        """Return the part of this call of `learn` that is left, with `batch_steps` of the present batch."""
        steps_left = max(0, self._total_timesteps - self.num_timesteps) + batch_steps
        return steps_left / max(1, self._total_timesteps - self.decay_start)

    def _get_learning_rates(self, batch_steps: float) -> tuple[LearningRate, LearningRate]:
        """Return the learning rates of the policy and the baseline for this update."""
        state, progress = self.learner_state, self._current_progress_remaining
        policy_rate, baseline_rate = compute_auto_rates(
            self.policy_adapter.module,
            state.schedule_position.item(),
            self.n_updates,
            state.return_variation.get_learning_rate_factor(),
            self._get_remaining_fraction(batch_steps),
        )
        if not self.config.auto_learning_rate:
            policy_rate = LearningRate(check_number("learning_rate", self.lr_schedule(progress)))
        if (given := self.baseline_learning_rate) is not None:
            baseline_rate = LearningRate(
                check_number("baseline_learning_rate", FloatSchedule(given)(progress))
            )
        return policy_rate, baseline_rate
