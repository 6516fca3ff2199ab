"""Adaptation of SB3's callbacks to inactive envs, to masks and to several ranks."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest import mock

from sb3_contrib.common.maskable import callbacks as maskable_callbacks
from stable_baselines3.common import callbacks as sb3_callbacks
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    CheckpointCallback,
    ConvertCallback,
    EvalCallback,
    EventCallback,
    ProgressBarCallback,
)
from stable_baselines3.common.type_aliases import MaybeCallback

from sb3_reinforce.integrations.evaluation import (
    MaskedModelProxy,
    make_evaluation_mask_reader,
    run_evaluation,
)
from sb3_reinforce.integrations.pacing import PacedCallback
from sb3_reinforce.vec_env.scoring import find_scorer

FIRST_RANK_ONLY = CheckpointCallback, EvalCallback, ProgressBarCallback


@contextmanager
def adapt_callbacks(callback: MaybeCallback, progress_bar: bool, model: Any) -> Iterator[BaseCallback]:
    """Yield the arguments of `learn` as one callback. On exit the user's callbacks are as they were."""

    def adapt_children(callback: BaseCallback) -> BaseCallback:
        if not model.ranks.is_first and isinstance(callback, FIRST_RANK_ONLY):
            return ConvertCallback(None)
        if isinstance(callback, CallbackList):
            cleanup.callback(setattr, callback, "callbacks", callback.callbacks)
            callback.callbacks = [adapt_children(child) for child in callback.callbacks]
        elif isinstance(callback, EventCallback) and callback.callback is not None:
            cleanup.callback(setattr, callback, "callback", callback.callback)
            callback.callback = adapt_children(callback.callback)
        if isinstance(callback, ProgressBarCallback):
            # After an error too, or the bar would keep the terminal's cursor and output.
            cleanup.callback(lambda: hasattr(callback, "pbar") and callback.pbar.close())
        if isinstance(callback, EvalCallback):
            cleanup.callback(setattr, callback, "model", model)
            return AdaptedEvaluation([callback])
        return callback

    def pace_callback(callback: Any) -> BaseCallback:
        if not isinstance(callback, BaseCallback):
            callback = CallbackList(callback) if isinstance(callback, list) else ConvertCallback(callback)
        if type(callback) is not CallbackList:
            return PacedCallback(adapt_children(callback), callback)
        cleanup.callback(setattr, callback, "callbacks", callback.callbacks)
        callback.callbacks = [pace_callback(child) for child in callback.callbacks]
        return callback

    callbacks = [
        each for each in (callback, ProgressBarCallback() if progress_bar else None) if each is not None
    ]
    with ExitStack() as cleanup:
        if callbacks:
            cleanup.enter_context(model.reset_counter.watch_env(model.env))
        yield pace_callback(callbacks[0] if len(callbacks) == 1 else callbacks)


class AdaptedEvaluation(CallbackList):
    """Makes an ``EvalCallback`` use its env's masks and scores, keep an LSTM's state, and predict faster."""

    def _on_training_start(self) -> None:
        evaluation: Any = self.callbacks[0]
        use_masking = getattr(evaluation, "use_masking", None)
        read_masks = (
            None if use_masking is False else make_evaluation_mask_reader(self.model, evaluation.eval_env)
        )
        if read_masks or use_masking is not None:
            evaluation.model = MaskedModelProxy(self.model, read_masks)
        self._has_scorer = bool(find_scorer(evaluation.eval_env))
        super()._on_training_start()

    def _on_step(self) -> bool:
        evaluation: Any = self.callbacks[0]
        is_due = evaluation.eval_freq > 0 and (evaluation.n_calls + 1) % evaluation.eval_freq == 0
        if not (is_due or self._has_scorer):
            return super()._on_step()
        # Neither callback has another way to replace its evaluation.
        with ExitStack() as patches:
            for module in (sb3_callbacks, maskable_callbacks):
                evaluate = partial(run_evaluation, module.evaluate_policy)
                patches.enter_context(mock.patch.object(module, "evaluate_policy", evaluate))
            return super()._on_step()
