"""The network of `AttentionPolicy`, after Kool et al. (2019, arXiv:1803.08475)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import preprocess_obs
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, create_mlp
from torch import nn

from sb3_reinforce.features import Standardize
from sb3_reinforce.masks import MASK_KEY
from sb3_reinforce.policies.blocks import find_run_starts
from sb3_reinforce.policies.items import ITEM_STATE, ITEMS, get_item_shape, list_index_keys
from sb3_reinforce.policies.masks import MASKED_LOGIT

STATE_WIDTH = 16
MAX_LOGIT = 10.0
MEAN_LOGIT = -1.0  # before the tanh, so that the best of many options stay in its steep part
MAX_INITIAL_SLOPE = 4.0  # of a head's attention scores, by distance
DISTANCE_GAIN = 0.2  # keeps the distances from dominating the KL divergence of a step
MIN_SQUARED_DISTANCE = 1e-3  # bounds the gradient of the square root


class AttentionInputs(BaseFeaturesExtractor):
    """
    Standardises each feature over all items, and the context.

    :ivar sizes: The number of features of the items, the item state and the context, where they exist
    """

    def __init__(self, space: spaces.Space, standardize: bool) -> None:
        super().__init__(space, 1)
        entries = dict(space.items()) if isinstance(space, spaces.Dict) else {}
        self.index_keys, (count, feature_count) = list_index_keys(space), get_item_shape(space)
        other_keys = ITEMS, ITEM_STATE, MASK_KEY, *self.index_keys
        self.context_spaces = {key: each for key, each in entries.items() if key not in other_keys}
        self.sizes = [
            feature_count,
            spaces.flatdim(entries[ITEM_STATE]) // count if ITEM_STATE in entries else 0,
            sum(map(spaces.flatdim, self.context_spaces.values())),
        ]
        self.parts = nn.ModuleList(
            Standardize(spaces.Box(-np.inf, np.inf, (size,)), robust=True)
            if size and standardize
            else nn.Identity()
            for size in self.sizes
        )

    def forward(self, observations: dict[str, th.Tensor]) -> tuple[th.Tensor | None, ...]:
        """Pass the inputs through the normalisation, with the items of each run once."""
        items = observations[ITEMS]
        return self.read_items(items[find_run_starts(items)]), *self.read_step(observations)

    def read_items(self, items: th.Tensor) -> th.Tensor:
        return self.parts[0](items.float()).reshape(items.shape)

    def read_step(self, observations: dict[str, th.Tensor]) -> tuple[th.Tensor | None, th.Tensor | None]:
        """Return the item state ``[row, item, feature]`` and the context ``[row, feature]``, or None."""
        state, context, shape = None, None, observations[ITEMS].shape
        if self.sizes[1]:
            state = self.parts[1](observations[ITEM_STATE].float()).reshape(*shape[:2], self.sizes[1])
        if self.sizes[2]:
            parts = [preprocess_obs(observations[key], space) for key, space in self.context_spaces.items()]
            context = self.parts[2](th.cat([part.reshape(shape[0], -1) for part in parts], 1))  # type: ignore[union-attr]
        return state, context


class Encoding(NamedTuple):
    """
    What the decoder needs of each run's items. An option is an item or an extra action.

    :param queries: ``[run, selection × option, unit]``: what an option adds to a query that selects it
    :param keys: ``[run, head, unit, option]``
    :param values: ``[run, head, option, unit]``
    :param targets: ``[run, unit, option]``: what the logits are products with
    :param distances: ``[run, option, option]``, or with an empty last axis in a network without distances
    """

    queries: th.Tensor
    keys: th.Tensor
    values: th.Tensor
    targets: th.Tensor
    distances: th.Tensor


class DistanceBias(nn.Module):
    """
    A learned distance between the items, with its weights in the attention scores and in the logits.

    Products of embeddings need many updates to resolve which items are near each other.

    :ivar slopes: One for each head of each encoder block. The heads start out with global to local attention
    """

    def __init__(self, feature_count: int, selection_count: int, width: int, depth: int, heads: int) -> None:
        super().__init__()
        self.heads, self.feature_scales = heads, nn.Parameter(th.ones(feature_count))
        slopes = MAX_INITIAL_SLOPE * th.linspace(0, 1, heads) ** 1.5
        self.slopes = nn.Parameter(slopes.repeat(depth))
        self.coefficients = nn.Linear(width, selection_count)
        for parameter in self.coefficients.parameters():
            nn.init.zeros_(parameter)

    def compute_distances(self, items: th.Tensor, extra_count: int) -> th.Tensor:
        """Return ``[run, option, option]``, with 0 for extra actions."""
        points = items * (self.feature_scales * (2 / len(self.feature_scales)) ** 0.5)
        norms = points.square().sum(2, keepdim=True)
        squares = th.baddbmm(norms + norms.mT, points, points.mT, alpha=-2).relu()
        return nn.functional.pad((squares + MIN_SQUARED_DISTANCE).sqrt(), (0, extra_count) * 2)

    def compute_score_biases(self, distances: th.Tensor) -> list[th.Tensor]:
        """Return each encoder block's ``[run, head, option, option]``."""
        return [-slopes * distances[:, None] for slopes in self.slopes.reshape(-1, self.heads, 1, 1)]

    def compute_logit_biases(
        self, distances: th.Tensor, selections: th.Tensor, hidden: th.Tensor
    ) -> th.Tensor:
        """Return a weighted sum of each option's distances from the `selections`, ``[run, step, option]``."""
        coefficients = DISTANCE_GAIN * self.coefficients(hidden)
        return (coefficients[..., None] * selections).sum(2) @ distances


class EncoderBlock(nn.Module):
    """A pre-norm transformer block. torch's own changes its graph without gradients, which breaks a trace."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads, self.output = heads, nn.Linear(width, width)
        self.projection = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.mlp = nn.Sequential(nn.LayerNorm(width), *create_mlp(width, width, [2 * width]))

    def forward(self, units: th.Tensor, score_bias: th.Tensor | float) -> th.Tensor:
        queries, keys, values = (
            self.projection(units).unflatten(2, (3, self.heads, -1)).transpose(1, 3).unbind(2)
        )
        # With a bias, ``scaled_dot_product_attention`` is slower, and can't be exported to ONNX.
        attended = (queries * queries.shape[3] ** -0.5 @ keys.mT + score_bias).softmax(3) @ values
        units = units + self.output(attended.transpose(1, 2).flatten(2))
        return units + self.mlp(units)


class AttentionNetwork(nn.Module):
    """
    A transformer encoder, and a decoder with one masked multi-head glimpse.

    The query sums projections of some selections of the options: each one that an index names, and the
    mean of the valid ones.
    """

    has_distances = False

    def __init__(
        self,
        inputs: AttentionInputs,
        extra_count: int,
        width: int,
        depth: int,
        heads: int,
        has_distances: bool,
    ) -> None:
        super().__init__()
        feature_count, state_size, context_size = inputs.sizes
        self.heads, self.selection_count = heads, len(inputs.index_keys) + 1
        self.embedding = nn.Linear(feature_count, width)
        self.extra_embeddings = nn.Parameter(th.randn(extra_count, width)) if extra_count else None
        self.encoder = nn.Sequential(*(EncoderBlock(width, heads) for _ in range(depth)), nn.LayerNorm(width))
        self.query_projection = nn.Linear(width, self.selection_count * width)
        self.projection = nn.Linear(width, 3 * width, bias=False)
        self.context_projection = nn.Linear(context_size, width) if context_size else None
        self.state_embedding = self.state_query = self.state_projection = None
        if state_size:
            self.state_embedding = nn.Sequential(nn.Linear(state_size, STATE_WIDTH), nn.ReLU())
            self.state_query = nn.Linear(self.selection_count * STATE_WIDTH, width, bias=False)
            self.state_projection = nn.Linear(STATE_WIDTH, 3 * width, bias=False)
        self.output = nn.Sequential(nn.Linear(2 * width, width), nn.ReLU())
        self.has_distances = has_distances
        if has_distances:
            self.distance_bias = DistanceBias(feature_count, self.selection_count, width, depth, heads)

    def encode(self, items: th.Tensor) -> Encoding:
        options = self.embedding(items)
        if self.extra_embeddings is not None:
            options = th.cat([options, self.extra_embeddings.expand(items.shape[0], -1, -1)], 1)
        *blocks, final_norm = self.encoder
        distances = options[..., :0]
        score_biases: Sequence[th.Tensor | float] = [0.0] * len(blocks)
        if self.has_distances:
            distances = self.distance_bias.compute_distances(items, options.shape[1] - items.shape[1])
            score_biases = self.distance_bias.compute_score_biases(distances)
        for block, score_bias in zip(blocks, score_biases, strict=True):
            options = block(options, score_bias)
        options = final_norm(options)
        queries = self.query_projection(options).unflatten(2, (self.selection_count, -1))
        keys, values, targets = self.projection(options).mT.chunk(3, 1)
        keys, values = (each.unflatten(1, (self.heads, -1)) for each in (keys, values))
        tensors = queries.transpose(1, 2).flatten(1, 2), keys * keys.shape[2] ** -0.5, values.mT, targets
        return Encoding(*(tensor.contiguous() for tensor in (*tensors, distances)))

    def decode(
        self,
        encoding: Encoding,
        head: nn.Module,
        masks: th.Tensor,
        indices: th.Tensor,
        state: th.Tensor | None,
        context: th.Tensor | None,
    ) -> tuple[th.Tensor, th.Tensor]:
        """Return the logits and the hidden units. The inputs and the outputs begin with ``[run, step]``."""
        is_named = indices[..., None] == th.arange(option_count := masks.shape[2], device=masks.device)
        selections = th.cat([is_named, (masks / masks.sum(2, keepdim=True))[:, :, None]], 2)
        query = selections.flatten(2) @ encoding.queries
        penalties = th.where(masks, 0.0, MASKED_LOGIT)
        if self.context_projection is not None:
            query = query + self.context_projection(context)
        # The state's part of the keys, values and targets is never built: that would take `width` floats
        # for each item of each step.
        if self.state_embedding and self.state_query and self.state_projection:
            state = self.state_embedding(state)
            state = nn.functional.pad(state, (0, 0, 0, option_count - state.shape[2]))
            query = query + self.state_query((selections @ state).flatten(2))
            weights = self.state_projection.weight.unflatten(0, (3, self.heads, -1))
            state_keys, state_values, state_targets = weights.unbind()
        head_queries = query.unflatten(2, (self.heads, -1))
        scores = head_queries.transpose(1, 2) @ encoding.keys + penalties[:, None]
        if state is not None:
            state_queries = th.einsum(
                "rshu,huf->rshf", head_queries, state_keys * state_keys.shape[1] ** -0.5
            )
            scores = scores + (state_queries @ state.mT).transpose(1, 2)
        weights = scores.softmax(3)
        glimpse = (weights @ encoding.values).transpose(1, 2)
        if state is not None:
            glimpse = glimpse + th.einsum("rshf,huf->rshu", weights.transpose(1, 2) @ state, state_values)
        glimpse = glimpse.flatten(2)
        hidden = glimpse + self.output(th.cat([query, glimpse], 2))
        pointer = head(hidden) * hidden.shape[2] ** -0.5
        logits = pointer @ encoding.targets
        if state is not None:
            logits = logits + (state @ (pointer @ state_targets.flatten(0, 1))[..., None])[..., 0]
        if self.has_distances:
            logits = logits + self.distance_bias.compute_logit_biases(encoding.distances, selections, hidden)
            # An offset common to all options can saturate the tanh, and leave a state without a gradient.
            logits = logits - (logits * selections[:, :, -1]).sum(2, keepdim=True) + MEAN_LOGIT
        return MAX_LOGIT * logits.tanh() + penalties, hidden
