"""A policy that chooses one among items."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, MlpExtractor
from stable_baselines3.common.type_aliases import Schedule
from torch import nn

from sb3_reinforce.checks import check_integer
from sb3_reinforce.features import Standardize
from sb3_reinforce.policies.items import ITEMS, ItemPolicy, get_item_shape
from sb3_reinforce.policies.layers import convert_linear


class PointerPolicy(ItemPolicy):
    """
    Scores every item with the same weights, in view of the mean and the maximum over all items.

    Observations are ``[item, feature]``, or a Dict with those under ``"items"`` and context under its other
    keys. No weight depends on the order or on the number of the items.

    :param observation_space: A Box ``[item, feature]``, or a Dict with one under ``"items"``
    :param action_space: A Discrete space with one action for each item, and then any others
    :param lr_schedule: The learning rate, as a function of the progress remaining
    :param width: The number of units for each item
    :param depth: How often the items are pooled
    :param standardize: Standardise each feature, over all items, and the context
    :param optimizer_class: The optimiser
    :param optimizer_kwargs: Its arguments, other than the learning rate
    :param item_keys: Further keys that hold features of each item, and not context. For a Discrete key the
        feature is whether it names that item
    """

    settings = "width", "depth", "standardize", "item_keys"
    features_extractor: "ItemsAndContext"

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        width: int = 32,
        depth: int = 2,
        standardize: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        item_keys: Sequence[str] = (),
    ) -> None:
        self.width, self.depth = check_integer("width", width), check_integer("depth", depth, low=0)
        self.standardize, self.item_keys = standardize, item_keys
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            features_extractor_class=ItemsAndContext,
            features_extractor_kwargs={"standardize": standardize, "item_keys": item_keys},
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )

    def _build(self, lr_schedule: Schedule) -> None:
        actor, critic = (ItemLayers(*self.features_extractor.sizes, self.width, self.depth) for _ in range(2))
        self.mlp_extractor = MlpExtractor(self.width, [], nn.ReLU, self.device)
        self.mlp_extractor.policy_net = nn.Sequential(actor)
        self.mlp_extractor.value_net = nn.Sequential(
            critic, MeanMaxPool(), nn.Linear(2 * self.width, self.width), nn.Tanh()
        )
        head = ItemAndExtraLogits if self.extra_action_count else ItemLogits
        self.action_net, self.value_net = (
            head(self.width, 1 + self.extra_action_count),
            nn.Linear(self.width, 1),
        )
        self.action_net.weight.data *= 0.01
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    @property
    def hidden_floats(self) -> int:
        """The size of the layers for one step. Chunks are faster while they fit into the CPU cache."""
        return 4 * get_item_shape(self.observation_space)[0] * self.width


class ItemsAndContext(BaseFeaturesExtractor):
    """
    Concatenates the features of all items, followed by the context.

    :ivar sizes: The number of features of an item, and of the context
    """

    def __init__(self, space: Any, standardize: bool, item_keys: Sequence[str]) -> None:
        super().__init__(space, int(spaces.flatdim(space)))
        feature_count, self.item_keys = get_item_shape(space)[1], item_keys
        self._widths = [math.prod(space[key].shape[1:]) for key in item_keys]
        self.keys = (
            [key for key in space if key not in (ITEMS, *item_keys)] if isinstance(space, spaces.Dict) else []
        )
        self.sizes = (
            feature_count + sum(self._widths),
            sum(spaces.flatdim(space[key]) for key in self.keys),
        )
        self.parts = nn.ModuleList(
            Standardize(spaces.Box(-np.inf, np.inf, (size,)), robust=True) for size in self.sizes if size
        )
        for part in () if standardize else self.parts:
            part.load_state_dict({})  # without statistics it is the identity

    def forward(self, observations: Any) -> th.Tensor:
        return self._concatenate_parts(observations, list(self.parts), th.cat)

    def as_numpy(self) -> Callable[[Any], np.ndarray]:
        parts = [part.as_numpy() for part in self.parts]  # type: ignore[operator]
        return lambda observations: self._concatenate_parts(observations, parts, np.concatenate)

    def _concatenate_parts(self, observations: Any, parts: list, concatenate: Callable) -> Any:
        items = observations[ITEMS] if isinstance(observations, dict) else observations
        rows = items.shape[0]
        if self.item_keys:
            items = items.reshape(rows, -1, self.sizes[0] - sum(self._widths))
            # A mask or an index may have entries for extra actions.
            columns = [
                observations[key].reshape(rows, -1, width)[:, : items.shape[1]]
                for key, width in zip(self.item_keys, self._widths, strict=True)
            ]
            items = concatenate([items, *columns], 2)
        flat = parts[0](items.reshape(-1, self.sizes[0])).reshape(rows, -1)
        if not self.keys:
            return flat
        context = concatenate([observations[key].reshape(rows, -1) for key in self.keys], 1)
        return concatenate([flat, parts[1](context)], 1)


class ItemLayers(nn.Module):
    """Maps the output of `ItemsAndContext` to ``[step, item, unit]``."""

    def __init__(self, features: int, context: int, width: int, depth: int) -> None:
        super().__init__()
        self.sizes = features, context
        self.first = nn.ModuleList(nn.Linear(size, width) for size in (features, context) if size)
        self.own = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.shared = nn.ModuleList(nn.Linear(2 * width, width, bias=False) for _ in range(depth))

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        return self._run_layers(inputs, self.first, self.own, self.shared, th.relu, MeanMaxPool.pool_items)

    def as_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        kinds: list[Any] = [self.first, self.own, self.shared]
        layers = [[convert_linear(each.weight, each.bias) for each in kind] for kind in kinds]
        get_mean_weights = cache(lambda count: np.full(count, 1 / count, np.float32))

        def pool_items(units: np.ndarray) -> np.ndarray:
            return np.concatenate((get_mean_weights(units.shape[1]) @ units, np.maximum.reduce(units, 1)), 1)

        return lambda inputs: self._run_layers(
            inputs, layers[0], layers[1], layers[2], lambda units: np.maximum(units, 0), pool_items
        )

    def _run_layers(
        self, inputs: Any, first: Any, item_layers: Any, pooled_layers: Any, relu: Callable, pool: Callable
    ) -> Any:
        features, context = self.sizes
        count = (inputs.shape[1] - context) // features
        units = first[0](inputs[:, : count * features].reshape(-1, features))
        shape = -1, count, (width := units.shape[1])
        units = units.reshape(shape)
        units = relu(units + first[1](inputs[:, count * features :])[:, None] if len(first) > 1 else units)
        for item_layer, pooled_layer in zip(item_layers, pooled_layers, strict=True):
            item_outputs = item_layer(units.reshape(-1, width)).reshape(shape)
            units = units + relu(item_outputs + pooled_layer(pool(units))[:, None])
        return units


class MeanMaxPool(nn.Module):
    def forward(self, units: th.Tensor) -> th.Tensor:
        return self.pool_items(units)

    @staticmethod
    def pool_items(units: th.Tensor) -> th.Tensor:
        # `mean` would divide its gradient once for every item.
        return th.cat((units.sum(1) / units.shape[1], units.max(1).values), 1)


class ItemLogits(nn.Linear):
    """Maps ``[step, item, unit]`` to a logit for each item."""

    def forward(self, input: th.Tensor) -> th.Tensor:
        return super().forward(input).squeeze(2)

    def as_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        weight, bias = self.weight.detach().numpy()[0], self.bias.item()
        return lambda units: units @ weight + bias


class ItemAndExtraLogits(nn.Linear):
    """Adds a logit for each extra action, from the mean over the items."""

    def forward(self, input: th.Tensor) -> th.Tensor:
        outputs = super().forward(input)
        return th.cat([outputs[:, :, 0], outputs[:, :, 1:].mean(1)], 1)
