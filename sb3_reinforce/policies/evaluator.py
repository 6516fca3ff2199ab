"""Evaluation of a batch's actions under the policy that played it, in chunks of bounded size."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from torch.utils.checkpoint import checkpoint

from sb3_reinforce.arrays import Rows, take_rows, to_tensor
from sb3_reinforce.batch import EpisodeBatch
from sb3_reinforce.features import Standardize
from sb3_reinforce.policies.blocks import find_run_starts
from sb3_reinforce.policies.extractors import order_channels_last
from sb3_reinforce.policies.items import ITEMS
from sb3_reinforce.policies.protocol import CachedFeatures, PolicyAdapter, PolicyInputs, PolicyOutputs

CHUNK_STEPS = 4096
CHUNK_FLOATS = 2**21  # of the network's inputs and outputs
MAX_CRITIC_FEATURE_FLOATS = 2**24  # kept for the baseline's further steps
TABLE_CHUNK_STEPS = 2**16
INSTANCE_CHUNK_FLOATS = 2**23, 2**28  # of the layers, on a CPU and on a GPU
SAMPLED_RUNS = 2
EARLY_FRACTION = 0.1  # of an episode: the steps in which a state that diverges is still in its useful range


@dataclass
class Chunk:
    """
    The policy's outputs for some steps. Each tensor has an entry for each of `rows`, and a gradient.

    :param batch: The whole batch
    :param rows: The indices of these steps in the arrays of `batch`
    :param outputs: The tensors behind the properties
    """

    batch: EpisodeBatch
    rows: Rows
    outputs: PolicyOutputs

    @property
    def log_probs(self) -> th.Tensor:
        """log π(a_t | s_t)."""
        return self.outputs.log_probs

    @property
    def entropy(self) -> th.Tensor:
        """The entropy of π(· | s_t), or an unbiased estimate where it has no closed form."""
        if self.outputs.entropy is not None:
            return self.outputs.entropy
        # This has the value −log π, and in expectation the entropy's gradient.
        return -self.log_probs.detach() * (self.log_probs - self.log_probs.detach()).exp()

    @property
    def values(self) -> th.Tensor:
        """The value head's outputs, ``[step, output]``."""
        assert self.outputs.values is not None, "set needs_values = True to have the value head run"
        return self.outputs.values.reshape(len(self.log_probs), -1)

    @property
    def all_log_probs(self) -> th.Tensor:
        """log π(a | s_t) for every Discrete action, ``[step, action]``."""
        assert self.outputs.all_log_probs is not None, "set needs_all_log_probs = True to get them"
        return self.outputs.all_log_probs

    def tensor(self, values: np.ndarray | float) -> th.Tensor:
        """
        Convert values for use in a loss.

        :param values: An array or a number
        :return: A constant tensor with the policy's dtype and device
        """
        return th.as_tensor(values, dtype=self.log_probs.dtype, device=self.log_probs.device)


class PolicyEvaluator:
    """
    Runs a policy without a state over a batch, with gradients.

    :param with_values: Run the value head too
    :param with_all_log_probs: Compute the log-probabilities of all actions too
    """

    def __init__(
        self, policy: PolicyAdapter, batch: EpisodeBatch, with_values: bool, with_all_log_probs: bool
    ) -> None:
        self.policy, self.batch, module = policy, batch, policy.module
        self._output_flags = with_values, with_all_log_probs
        self._previewed: list[Chunk] = []
        self._critic_features: dict[int, th.Tensor] = {}
        self._keeps_features = with_values and batch.size() * module.features_dim <= MAX_CRITIC_FEATURE_FLOATS
        is_table = getattr(module, "is_table", False)
        if batch.cached_features is not None:
            input_floats = batch.cached_features[0].size
        else:
            input_floats = 1 if is_table else spaces.flatdim(module.observation_space)
        floats = input_floats + policy.hidden_floats + spaces.flatdim(module.action_space)
        self.chunk_steps = min(
            TABLE_CHUNK_STEPS if is_table else CHUNK_STEPS, max(16, CHUNK_FLOATS // floats)
        )

    @property
    def has_critic_features(self) -> bool:
        """Whether `iter_values` starts from the features that `iter_chunks` has kept."""
        return bool(self._critic_features)

    def iter_chunks(self) -> Iterator[Chunk]:
        chunks, self._previewed = self._previewed, []
        return iter(chunks) if chunks else map(self._evaluate_chunk, self._split_chunks())

    def preview_chunks(self) -> Iterator[Chunk]:
        """Return the chunks for use as constants. A single one is kept for the next `iter_chunks`."""
        if not self._previewed and len(parts := self._split_chunks()) == 1:
            with th.enable_grad():
                self._previewed = [self._evaluate_chunk(*parts)]
        return iter(self._previewed) if self._previewed else map(th.no_grad()(self._evaluate_chunk), parts)

    def iter_values(self) -> Iterator[tuple[Rows, th.Tensor]]:
        """Yield rows and the value head's outputs. Shared features may be those of `iter_chunks`."""
        if not self.policy.has_separate_critic:
            yield from ((chunk.rows, chunk.values) for chunk in self.iter_chunks())
            return
        for rows in self._split_rows():
            if (features := self._critic_features.get(rows.start)) is None:
                features = self.policy.extract_features(self._get_observations(rows))
            yield rows, self.policy.predict_values(features)

    @th.no_grad()
    def sample_log_probs(self, count: int) -> tuple[Rows, np.ndarray]:
        """Return up to `count` rows from all over the batch, and the log-probabilities of their actions."""
        rows, state = self._sample_rows(min(count, self.chunk_steps))
        return rows, self._evaluate_rows(rows, state).log_probs.cpu().numpy()

    @th.no_grad()
    def update_running_statistics(self) -> None:
        """Pass each step once, in training mode, through layers with buffers, such as batch normalisation."""
        module = self.policy.module
        owners = {name.rpartition(".")[0].partition(".")[0] for name, _ in module.named_buffers()}
        if not owners or self.batch.size() < 2:
            return
        extractors_only = all(owner.endswith("features_extractor") for owner in owners)
        for owner in owners:
            module.get_submodule(owner).train(True)
        lengths = self.batch.episode_lengths
        early_mask = self.batch.times < EARLY_FRACTION * lengths.repeat(lengths)
        normalizers = [layer for layer in module.modules() if isinstance(layer, Standardize)]
        for rows in self._split_rows():
            for normalizer in normalizers:
                normalizer.early_mask = early_mask[rows]
            if extractors_only and self.policy.has_standard_evaluation:
                self.policy.update_extractor_buffers(self._get_observations(rows))
            else:
                # The steps form one sequence with restarts, so that there is no padding.
                starts = self.batch.episode_starts[rows]
                self._evaluate_rows(rows, self.policy.make_state(1), *self._output_flags, starts=starts)
        for owner in owners:
            module.get_submodule(owner).train(False)
        for normalizer in normalizers:
            normalizer.early_mask = None

    def _split_chunks(self) -> list[Any]:
        """Return the argument of `_evaluate_chunk` for each chunk."""
        return self._split_rows()

    def _evaluate_chunk(self, rows: Any, /) -> Chunk:
        outputs = self._evaluate_rows(rows, None, *self._output_flags)
        if self._keeps_features and outputs.critic_features is not None:
            self._critic_features[rows.start] = outputs.critic_features.detach()
        return Chunk(self.batch, rows, outputs)

    def _sample_rows(self, count: int) -> tuple[Rows, Any]:
        size = self.batch.size()
        return np.linspace(0, size, min(size, count), endpoint=False, dtype=int), None

    def _split_rows(self) -> list[slice]:
        # Slices of equal size leave none with a single step, which batch normalisation would reject.
        size = self.batch.size()
        count = -(-size // self.chunk_steps)
        return [slice(size * index // count, size * (index + 1) // count) for index in range(count)]

    def _get_observations(self, rows: Rows) -> Any:
        if self.batch.cached_features is not None:
            return CachedFeatures(to_tensor(self.batch.cached_features[rows], self.policy.device))
        observations = to_tensor(take_rows(self.batch.observations, rows), self.policy.device)
        return order_channels_last(observations, self.policy.module.features_extractor)

    def _evaluate_rows(
        self,
        rows: Rows,
        state: Any,
        with_values: bool = False,
        with_all_log_probs: bool = False,
        starts: np.ndarray | None = None,
    ) -> PolicyOutputs:
        device, masks = self.policy.device, self.batch.action_masks
        actions = to_tensor(self.batch.actions[rows], device)
        if not isinstance(self.policy.module.action_space, spaces.Discrete):
            actions = actions.reshape(len(actions), -1)
        # Without restarts in a sequence, an LSTM takes its fused path.
        episode_starts = np.zeros(len(actions)) if starts is None else starts.astype(np.float32)
        inputs = PolicyInputs(
            self._get_observations(rows),
            None if masks is None else to_tensor(masks[rows], device),
            state,
            None if state is None else to_tensor(episode_starts, device),
        )
        return self.policy.evaluate_actions(inputs, actions, with_values, with_all_log_probs)


class SequenceEvaluator(PolicyEvaluator):
    """Runs a policy with a state on episodes of similar length, with gradients through whole episodes."""

    def _split_chunks(self) -> list[Any]:
        """Return the episodes of each chunk, the longest first."""
        lengths, chunks = self.batch.episode_lengths, []
        longest_first = np.argsort(-lengths, kind="stable")
        while len(longest_first):
            max_length = lengths[longest_first[0]]
            similar_count = np.count_nonzero(2 * lengths[longest_first] >= max_length)
            count = int(max(1, min(similar_count, self.chunk_steps // max_length)))
            chunks.append(longest_first[:count])
            longest_first = longest_first[count:]
        return chunks

    def _evaluate_chunk(self, episodes: Any, /) -> Chunk:
        # A shorter episode repeats its last step as padding, which no real step follows.
        last_times = self.batch.episode_lengths[episodes, None] - 1
        times = np.arange(last_times.max() + 1)
        rows = (self.batch.first_steps[episodes, None] + np.minimum(times, last_times)).ravel()
        is_real = (times <= last_times).ravel()
        real_rows: Any = slice(None) if is_real.all() else is_real
        columns = list(
            zip(*self._evaluate_segments(rows, self.policy.make_state(len(episodes))), strict=True)
        )
        tensors: list[Any] = [None if parts[0] is None else th.cat(parts)[real_rows] for parts in columns[:5]]
        return Chunk(self.batch, rows[real_rows], PolicyOutputs(*tensors))

    def _sample_rows(self, count: int) -> tuple[Rows, Any]:
        """Return the first steps of the longest episodes, as sequences of one length, and their state."""
        lengths = self.batch.episode_lengths
        longest_first = np.argsort(-lengths, kind="stable")
        sizes = np.minimum(lengths[longest_first], count // np.arange(1, len(lengths) + 1))
        n_episodes = 1 + int(np.argmax(sizes * np.arange(1, len(lengths) + 1)))
        rows = self.batch.first_steps[longest_first[:n_episodes], None] + np.arange(sizes[n_episodes - 1])
        return rows.ravel(), self.policy.make_state(n_episodes)

    def _evaluate_segments(self, rows: np.ndarray, state: Any) -> Iterator[PolicyOutputs]:
        if len(rows) <= self.chunk_steps:
            yield self._evaluate_rows(rows, state, *self._output_flags)
            return
        # One long episode: keep only the states between segments, and recompute each in the backward pass.
        for segment in np.array_split(rows, -(-len(rows) // self.chunk_steps)):
            evaluate = partial(self._evaluate_rows, segment, state, *self._output_flags)
            state = (outputs := checkpoint(evaluate, use_reentrant=False)).state
            yield outputs


class InstanceEvaluator(PolicyEvaluator):
    """Keeps the steps that share an encoding together: those of a group, while its items don't change."""

    def __init__(self, policy: PolicyAdapter, batch: EpisodeBatch, *output_flags: bool) -> None:
        super().__init__(policy, batch, *output_flags)
        groups, observations = batch.episode_groups, batch.observations
        self._order = np.arange(batch.size())
        items = observations[ITEMS] if isinstance(observations, dict) else observations
        if groups is not None and (np.diff(groups) < 0).any():
            items = items[order := groups.repeat(batch.episode_lengths).argsort(kind="stable")]
            self._order = order
        self._is_run_start = find_run_starts(items)

    def _split_rows(self) -> list[Any]:
        max_floats = INSTANCE_CHUNK_FLOATS[self.policy.device.type != "cpu"]
        floats = (self.policy.hidden_floats + self.policy.encoder_floats * self._is_run_start).cumsum()
        # A chunk ends with a run, unless that run alone is too large.
        can_start = self._is_run_start.copy()
        run_starts = np.maximum.accumulate(np.arange(len(floats)) * can_start)
        can_start |= (np.arange(len(floats)) - run_starts) % max(
            1, max_floats // self.policy.hidden_floats
        ) == 0
        starts = can_start.nonzero()[0]
        return np.split(self._order, starts[1:][np.diff(floats[starts] // max_floats) > 0].tolist())

    def _sample_rows(self, count: int) -> tuple[Rows, Any]:
        """Return rows from the first few runs, since each run costs an encoding."""
        run_starts = self._is_run_start.nonzero()[0]
        size = max(
            min(count, len(self._order)), [*run_starts, len(self._order)][min(len(run_starts), SAMPLED_RUNS)]
        )
        return self._order[np.linspace(0, size, min(size, count), endpoint=False, dtype=int)], None


def make_evaluator(
    policy: PolicyAdapter, batch: EpisodeBatch, with_values: bool, with_all_log_probs: bool
) -> PolicyEvaluator:
    evaluator_class = InstanceEvaluator if policy.encoder_floats else PolicyEvaluator
    evaluator_class = evaluator_class if policy.make_state(1) is None else SequenceEvaluator
    return evaluator_class(policy, batch, with_values, with_all_log_probs)
