"""REINFORCE: Williams (1992), and chapter 13 of Sutton and Barto (2018)."""

import inspect
from collections.abc import Sequence
from copy import copy
from typing import Any, ClassVar

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import FloatSchedule

from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.checks import check_number, suggest_name
from sb3_reinforce.config import choose_baseline_steps
from sb3_reinforce.configured import ConfiguredAlgorithm
from sb3_reinforce.inference.actor import make_fastest_actor
from sb3_reinforce.inference.predictor import Predictor, make_predictor
from sb3_reinforce.masks import has_observation_masks
from sb3_reinforce.memory import translate_memory_errors
from sb3_reinforce.optim.parameter_groups import split_parameter_groups
from sb3_reinforce.optim.rollback import roll_back_on_error
from sb3_reinforce.optim.step import OptimizerStep
from sb3_reinforce.policies.evaluator import PolicyEvaluator, make_evaluator
from sb3_reinforce.policies.registry import POLICY_ALIASES, get_maskable_class
from sb3_reinforce.self_play import find_game
from sb3_reinforce.serialization.migrations import FORMAT_VERSION
from sb3_reinforce.statistics import Statistics
from sb3_reinforce.update.baselines import Baseline, predict_baseline
from sb3_reinforce.update.bonuses import Bonus, compute_bonus_loss, make_bonuses
from sb3_reinforce.update.context import Update
from sb3_reinforce.update.estimators import Estimator, get_estimator
from sb3_reinforce.update.leave_one_out import LeaveOneOutBaseline, SharedBaseline
from sb3_reinforce.update.reference import compute_log_ratios
from sb3_reinforce.validation import reject_arguments
from sb3_reinforce.vec_env.attributes import make_mask_reader


class REINFORCE(ConfiguredAlgorithm):
    """
    The Monte Carlo policy gradient: one gradient step for each batch of whole episodes, along

        (1/B) Σ_episodes Σ_t c_t · (w_t − b(s_t)) · ∇ log π(a_t | s_t)

    :param policy: The policy's name (``"MlpPolicy"``, ``"CnnPolicy"``, ``"LinearPolicy"``, ...) or class
    :param env: The env to learn from, or its Gymnasium id. Its episodes must end
    :param learning_rate: The policy's learning rate, or a function of the progress remaining (from 1 to 0).
        It is used as it is. With None the library sets each step
    :param n_steps: Each env keeps starting episodes until it has taken this many steps; B = n_steps × n_envs.
        With None, B is about 512 or 256 for any number of envs, or 64 at a given learning rate
    :param n_episodes: If set, replaces ``n_steps``: exactly this many episodes for each update, and B
    :param gamma: The discount factor, γ. None is 0.99, or higher where rewards arrive too late for that, or
        lower at first in a continuing control task
    :param use_baseline: Subtract a learned state value b(s) from the returns
    :param baseline_learning_rate: The learning rate of the parameters that only b or q̂ uses, or a schedule
    :param estimator: ``"reward_to_go"`` (w_t = G_t), ``"trajectory"`` (w_t = G_0), or ``"all_actions"``,
        which sums q̂(s_t, a) ∇π(a | s_t) over Discrete actions; or an `Estimator` of your own
    :param discount_gradient: Use the book's factor c_t = γ^t, instead of 1
    :param normalize_advantage: Scale w_t − b(s_t) by running statistics of earlier batches
    :param ent_coef: The weight of the entropy bonus
    :param vf_coef: The weight of the baseline's squared error
    :param max_grad_norm: Clip the policy's gradient to this norm; None turns clipping off
    :param episode_limit: Reject an episode longer than this; None picks 27,000 to 1,000,000, by memory
    :param use_sde: Explore with generalized State-Dependent Exploration (gSDE)
    :param sde_sample_freq: Draw new gSDE noise every n steps; -1 draws it once for each batch
    :param stats_window_size: The number of episodes that the logged means cover
    :param tensorboard_log: The directory for TensorBoard logs, or None for none
    :param policy_kwargs: Further arguments for the policy
    :param verbose: 0 prints nothing, 1 prints the log
    :param seed: The seed of the random generators
    :param device: The torch device; ``"auto"`` takes a GPU if there is one, unless the network is small
    :param baseline_steps: The gradient steps that the baseline takes on each batch; None picks 1 or 3
    :param barrier_coef: The weight of the log barrier, which keeps Discrete actions from vanishing, or a
        schedule. None is a small, decaying one if the library sets the step, and else 0
    :param baseline: A `Baseline` of your own, in place of the value head
    :param bonuses: `Bonus`es of your own, beside the entropy and the barrier
    :param normalize_observations: Standardise Box observations other than images, inside a named policy
    :param group_size: So many episodes start from one seed, with a leave-one-out baseline (RLOO)
    :param _init_setup_model: Build the networks now
    :param target_kl: Shorten a step whose KL divergence exceeds this. None is no limit at a given
        `learning_rate`, and else 0.01, or up to 0.08 for a large batch under `kl_coef`
    :param kl_coef: β of the objective E[R] − β·KL(π ‖ reference), in reward units, or a schedule
    :param reference_policy: That reference, as a policy or a model, which is copied. None is the policy as
        it is when training with `kl_coef` first starts
    :param unknown: Any other argument is rejected, with what to use instead
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = POLICY_ALIASES
    _make_actor = staticmethod(make_fastest_actor)

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        learning_rate: float | Schedule | None = None,
        n_steps: int | None = None,
        n_episodes: int | None = None,
        gamma: float | None = None,
        use_baseline: bool = True,
        baseline_learning_rate: float | Schedule | None = None,
        estimator: str | Estimator = "reward_to_go",
        discount_gradient: bool = False,
        normalize_advantage: bool = True,
        ent_coef: float = 0.0,
        vf_coef: float = 0.5,
        max_grad_norm: float | None = 0.5,
        episode_limit: int | None = None,
        use_sde: bool = False,
        sde_sample_freq: int = -1,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        baseline_steps: int | None = None,
        barrier_coef: float | Schedule | None = None,
        baseline: Baseline | None = None,
        bonuses: Sequence[Bonus] = (),
        normalize_observations: bool = True,
        group_size: int = 1,
        _init_setup_model: bool = True,
        *,
        target_kl: float | None = None,
        kl_coef: float | Schedule = 0.0,
        reference_policy: BasePolicy | BaseAlgorithm | None = None,
        **unknown: Any,
    ) -> None:
        reject_arguments(unknown, inspect.signature(REINFORCE).parameters)
        if isinstance(policy, str) and policy not in self.policy_aliases:
            raise ValueError(f"Policy {policy} unknown. {suggest_name(policy, self.policy_aliases)}")
        if (
            policy == "MlpPolicy"
            and (game := find_game(env))
            and isinstance(game.observation_space, spaces.Dict)
        ):
            policy = "MultiInputPolicy"  # PettingZoo adds the mask as a key
        super().__init__(
            policy,  # type: ignore[arg-type]
            env,  # type: ignore[arg-type]
            learning_rate=learning_rate,  # type: ignore[arg-type]
            n_steps=n_steps,  # type: ignore[arg-type]
            gamma=gamma,  # type: ignore[arg-type]
            gae_lambda=1.0,
            ent_coef=ent_coef,
            vf_coef=vf_coef,
            max_grad_norm=max_grad_norm,  # type: ignore[arg-type]
            use_sde=use_sde,
            sde_sample_freq=sde_sample_freq,
            stats_window_size=stats_window_size,
            tensorboard_log=tensorboard_log,
            policy_kwargs=policy_kwargs,
            verbose=verbose,
            seed=seed,
            device=device,
            supported_action_spaces=(spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary),
            _init_setup_model=False,
        )
        if isinstance(policy, str) and self.env is not None and make_mask_reader(self.env):
            self.policy_class = get_maskable_class(self.policy_class)
        self.n_episodes, self.episode_limit, self.group_size = n_episodes, episode_limit, group_size
        self.estimator, self.discount_gradient = estimator, discount_gradient
        self.use_baseline, self.baseline = use_baseline, baseline
        self.baseline_learning_rate, self.baseline_steps = baseline_learning_rate, baseline_steps
        self.barrier_coef, self.bonuses = barrier_coef, bonuses
        self.normalize_advantage, self.normalize_observations = normalize_advantage, normalize_observations
        self.target_kl, self.requested_device = target_kl, device
        self.kl_coef, self.reference_policy = kl_coef, reference_policy
        self.format_version, self.info_windows = FORMAT_VERSION, {}
        if _init_setup_model:
            self._setup_model()

    def train(self) -> None:
        """Take one gradient step on the episodes in `rollout_buffer`."""
        batch, policy, state = self.rollout_buffer, self.policy_adapter.module, self.learner_state
        estimator, baseline = get_estimator(self.estimator), self._get_baseline()
        bonuses, progress = self._get_bonuses(), self._current_progress_remaining
        with_all_log_probs = estimator.needs_all_log_probs or any(
            each.needs_all_log_probs for each in bonuses
        )
        evaluator = make_evaluator(self.policy_adapter, batch, baseline.needs_values, with_all_log_probs)
        batch = self._subtract_kl_penalty(evaluator)
        returns = estimator.returns(batch, self.gamma)  # w_t
        discounts = self.gamma**batch.times if self.discount_gradient else np.ones_like(returns)  # c_t
        update = self._make_update(evaluator, returns, discounts)

        with translate_memory_errors(), roll_back_on_error(policy.optimizer, policy, state), th.enable_grad():
            baseline.begin(update)
            scale = state.advantage_scaler.make_scale(update, baseline, self.normalize_advantage)
            # The gradient is a sum over steps, so it can be accumulated a chunk at a time.
            for chunk in evaluator.iter_chunks():
                errors = returns[chunk.rows] - predict_baseline(baseline, chunk)  # w_t − b(s_t)
                weights = discounts[chunk.rows] * scale(estimator.advantages(chunk, errors))
                policy_loss = estimator.loss(chunk, weights) / update.batch_size
                bonus_loss = compute_bonus_loss(bonuses, chunk, progress) / update.batch_size
                (policy_loss + bonus_loss + baseline.loss(chunk, update)).backward()
                update.record_chunk(chunk, errors, policy_loss)
            update.apply_gradients(baseline.value_scale)
            state.fit(update, baseline)
            # A learning rate of 0 freezes the observation statistics too.
            if self.config.auto_learning_rate or update.optimizer.policy_rate.value:
                evaluator.update_running_statistics()
                self.ranks.average_buffers(policy)
            self.ranks.flush()
            if self.config.auto_learning_rate and not self.kl_coef:
                state.restart_without_signal(update, self.n_updates)

        if self.self_play and self._uses_default_regularizers:
            self.self_play.move_magnet()
        self._n_updates += 1
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for key, value in update.compute_metrics(has_baseline=type(baseline) is not Baseline).items():
            self.logger.record(key, value)

    def _make_predictor(self, n_envs: int, deterministic: bool, has_masks: bool) -> Predictor | None:
        """Return a faster form of `predict` with the present weights, if there is one."""
        is_overridden = "predict" in vars(self) or type(self).predict is not REINFORCE.predict
        # Without given masks, `predict` reads those of the observation, or warns.
        has_own_masks = has_observation_masks(self.observation_space, self.action_space)
        needs_masks = has_own_masks if self.uses_masks is None else self.uses_masks
        if is_overridden or (needs_masks and not has_masks):
            return None
        return make_predictor(self.policy, n_envs, deterministic)

    @property
    def _uses_default_regularizers(self) -> bool:
        # They are sized for normalised advantages, and would move the optimum under a KL penalty.
        return self.barrier_coef is None and self.normalize_advantage and not self.kl_coef

    def _subtract_kl_penalty(self, evaluator: PolicyEvaluator) -> EpisodeBatch:
        """Return the batch with the rewards r_t − β·(log π − log π_ref), and log an episode's mean KL."""
        batch = evaluator.batch
        if self.kl_coef:
            coef = check_number("kl_coef", FloatSchedule(self.kl_coef)(self._current_progress_remaining))
        elif self.self_play and self._uses_default_regularizers:
            coef = self.self_play.get_magnet_coef()
        else:
            return batch
        log_ratios = compute_log_ratios(evaluator, self.get_reference())
        divergences = np.add.reduceat(log_ratios, batch.first_steps)
        self.ranks.defer_statistics(divergences, lambda kl: self.logger.record("train/reference_kl", kl.mean))
        (penalized := copy(batch)).rewards = batch.rewards - coef * log_ratios
        return penalized

    def _get_baseline(self) -> Baseline:
        baseline = self.learner_state.value_baseline if self.baseline is None else self.baseline
        has_groups = self.rollout_buffer.episode_groups is not None
        skips_critic = has_groups and self.baseline is None and not self.config.uses_critic_with_groups
        if skips_critic and self.gamma == 1 and isinstance(self.estimator, str):
            return SharedBaseline()
        if skips_critic or not (self.use_baseline or self.config.has_action_values):
            baseline = Baseline()
        return LeaveOneOutBaseline(baseline) if has_groups else baseline

    def _get_bonuses(self) -> list[Bonus]:
        if not self._uses_default_regularizers:
            return make_bonuses(self.ent_coef, self.barrier_coef or 0, self.bonuses)
        if self.self_play:
            defaults = [self.self_play.make_bonus(self._get_remaining_fraction(0))]
        else:
            defaults = self.config.make_barriers(self.policy_adapter, self.learner_state)
        return make_bonuses(self.ent_coef, 0, [*defaults, *self.bonuses])

    def _make_update(self, evaluator: PolicyEvaluator, returns: np.ndarray, discounts: np.ndarray) -> Update:
        policy = self.policy_adapter
        lengths, max_lengths = evaluator.batch.episode_lengths, list[int]()
        self.ranks.defer_gather(int(lengths.max()), max_lengths.extend)
        batch_size, episode_count, *sums = self.ranks.sum(
            self.n_episodes or self.n_steps * self.n_envs,
            len(lengths),
            *map(float, Statistics.from_samples(returns)),
        )
        step_count = (return_statistics := Statistics(*sums)).weight
        split_parameter_groups(policy, self.baseline)
        optimizer = OptimizerStep(
            policy.module.optimizer, *self._get_learning_rates(step_count), self.max_grad_norm
        )
        auto_steps = choose_baseline_steps(policy, step_count) if self.baseline_learning_rate is None else 1
        return Update(
            evaluator,
            optimizer,
            self.ranks,
            returns,
            return_statistics,
            max(max_lengths),
            discounts,
            batch_size,
            self.gamma,
            self.vf_coef,
            self.baseline_steps or auto_steps,
            self.target_kl or self.config.choose_target_kl(step_count, episode_count, bool(self.kl_coef)),
        )
