"""A transformer policy for routing and scheduling, which encodes an instance once."""

from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableDistribution
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_reinforce.arrays import is_exporting
from sb3_reinforce.checks import check_integer
from sb3_reinforce.masks import MASK_KEY
from sb3_reinforce.policies.attention_layers import STATE_WIDTH, AttentionInputs, AttentionNetwork, Encoding
from sb3_reinforce.policies.blocks import Blocks, find_run_starts
from sb3_reinforce.policies.categorical import sample_from_logits
from sb3_reinforce.policies.items import ITEMS, ItemPolicy, get_item_shape


class EncodingCache:
    """The encoding of each row's items, for as long as the weights don't change."""

    items: th.Tensor | None = None
    _runs: th.Tensor
    _encoding: Encoding
    _result: tuple[Encoding, Blocks]

    def encode(self, policy: "AttentionPolicy", items: th.Tensor) -> tuple[Encoding, Blocks]:
        """Return each block's encoding and the blocks. Only runs whose items have changed are encoded."""
        is_comparable = self.items is not None and self.items.shape == items.shape
        if is_comparable and items.equal(self.items):  # type: ignore[arg-type]
            return self._result
        is_run_start = find_run_starts(items)
        first_rows = th.as_tensor(is_run_start.nonzero()[0], device=items.device)
        if is_comparable:
            encoding = Encoding(*(tensor[self._runs[first_rows]] for tensor in self._encoding))
            is_new = (items[first_rows] != self.items[first_rows]).flatten(1).any(1)  # type: ignore[index]
            for tensor, new in zip(
                encoding, policy.encode(items[first_rows[is_new]]) if is_new.any() else (), strict=False
            ):
                tensor[is_new] = new
        else:
            encoding = policy.encode(items[first_rows])
        blocks = Blocks.from_runs(is_run_start, items.device)
        self.items, self._runs = items.clone(), th.as_tensor(is_run_start.cumsum() - 1, device=items.device)
        self._encoding, self._result = encoding, (Encoding(*map(blocks.expand, encoding)), blocks)
        return self._result


class AttentionPolicy(ItemPolicy):
    """
    A transformer encoder over the items, and an attention decoder that points at one of them.

    Consecutive rows of a batch that have equal items share one encoding. No weight depends on the order or
    on the number of the items.

    :param observation_space: A Box ``[item, feature]``, or a Dict with one under ``"items"``. The Dict may
        also have ``"item_state"``, ``"action_mask"``, indices whose keys end in ``_item``, and context
    :param action_space: A Discrete space with one action for each item, and then any others
    :param lr_schedule: The learning rate, as a function of the progress remaining
    :param width: The number of units for each item
    :param depth: The number of transformer blocks
    :param heads: The number of attention heads, which must divide `width`
    :param standardize: Standardise each feature, over all items, and the context
    :param optimizer_class: The optimiser
    :param optimizer_kwargs: Its arguments, other than the learning rate
    :param distances: Bias the attention and the logits by a learned distance between the items' features.
        `REINFORCE` turns this on for a new model
    """

    settings = "width", "depth", "heads", "standardize", "distances"
    distances = False
    features_extractor: AttentionInputs
    _predict_cache: EncodingCache | None = None

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        width: int = 64,
        depth: int = 3,
        heads: int = 4,
        standardize: bool = True,
        optimizer_class: type[th.optim.Optimizer] = th.optim.Adam,
        optimizer_kwargs: dict[str, Any] | None = None,
        distances: bool = False,
    ) -> None:
        self.distances = distances
        self.width, self.heads = check_integer("width", width), check_integer("heads", heads)
        self.depth, self.standardize = check_integer("depth", depth, low=0), standardize
        if self.width % self.heads:
            raise ValueError(f"width={width} must be a multiple of heads={heads}")
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            features_extractor_class=AttentionInputs,
            features_extractor_kwargs={"standardize": standardize},
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )

    def _build(self, lr_schedule: Schedule) -> None:
        width = self.width
        self.mlp_extractor: Any = AttentionNetwork(
            self.features_extractor, self.extra_action_count, width, self.depth, self.heads, self.distances
        )
        self.critic = nn.Sequential(nn.Linear(width, width), nn.Tanh())
        self.action_net, self.value_net = nn.Linear(width, width), nn.Linear(width, 1)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    @property
    def hidden_floats(self) -> int:
        """The size of the decoder's layers for one step."""
        state_floats = 2 * STATE_WIDTH * bool(self.features_extractor.sizes[1])
        return (
            8 * self.width + (3 * self.heads + 8 + state_floats) * get_item_shape(self.observation_space)[0]
        )

    @property
    def encoder_floats(self) -> int:
        """The size of the encoder's layers for one instance."""
        count = get_item_shape(self.observation_space)[0]
        return count * (self.depth + 1) * (12 * self.width + self.heads * count)

    def encode(self, items: th.Tensor) -> Encoding:
        """
        Run the encoder.

        :param items: ``[instance, item, feature]``, in the env's units
        :return: The encoding of each instance
        """
        return self.mlp_extractor.encode(self.features_extractor.read_items(items))

    def compute_logits(
        self, obs: Any, masks: Any = None, cache: EncodingCache | None = None
    ) -> tuple[th.Tensor, th.Tensor]:
        """
        Run the network.

        :param obs: A batch of observations, as tensors
        :param masks: The valid actions. By default those of ``obs["action_mask"]``, or else all
        :param cache: Keeps encodings between calls without gradients
        :return: The masked logits, and the critic's inputs
        """
        obs = obs if isinstance(obs, dict) else {ITEMS: obs}
        items, inputs = obs[ITEMS], self.features_extractor
        shape = items.shape[0], items.shape[1] + self.extra_action_count
        masks = obs.get(MASK_KEY) if masks is None else th.as_tensor(masks, device=items.device)
        masks = items.new_ones(shape, dtype=th.bool) if masks is None else masks.reshape(shape) > 0
        # An export can't depend on which rows are equal.
        if is_exporting():
            encoding, blocks = self.encode(items), Blocks(1)
        else:
            encoding, blocks = (cache or EncodingCache()).encode(self, items)
        columns = [obs[key].reshape(-1, 1) for key in inputs.index_keys]
        indices = th.cat([each.long() for each in columns or [masks[:, :0]]], 1)
        step = [
            None if each is None else blocks.arrange(each)
            for each in (masks, indices, *inputs.read_step(obs))
        ]
        logits, hidden = self.mlp_extractor.decode(encoding, self.action_net, *step)
        return blocks.flatten(logits), blocks.flatten(hidden)

    def forward(
        self, obs: Any, deterministic: bool = False, action_masks: Any = None
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """
        Choose actions.

        :param obs: A batch of observations
        :param deterministic: Take the most likely actions, instead of sampling
        :param action_masks: The valid actions
        :return: The actions, the values and the actions' log-probabilities
        """
        logits, hidden = self.compute_logits(obs, action_masks)
        actions = logits.argmax(1) if deterministic else sample_from_logits(logits)
        return (
            actions,
            self.value_net(self.critic(hidden)),
            logits.log_softmax(1).gather(1, actions[:, None])[:, 0],
        )

    def evaluate_actions(
        self, obs: Any, actions: th.Tensor, action_masks: Any = None
    ) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
        """
        Evaluate given actions.

        :param obs: A batch of observations
        :param actions: An action for each
        :param action_masks: The valid actions
        :return: The values, the actions' log-probabilities and the entropies
        """
        logits, hidden = self.compute_logits(obs, action_masks)
        log_probs, entropy, _ = evaluate_logits(logits, actions)
        return self.value_net(self.critic(hidden)), log_probs, entropy

    def get_distribution(self, obs: PyTorchObs, action_masks: Any = None) -> MaskableDistribution:
        """
        Compute the distribution of the actions.

        :param obs: A batch of observations, with any number of items
        :param action_masks: The valid actions
        :return: The distribution
        """
        logits, _ = self.compute_logits(obs, action_masks, self._predict_cache)
        return type(self.action_dist)(logits.shape[1]).proba_distribution(logits)  # type: ignore[call-arg]

    def predict_values(self, obs: PyTorchObs) -> th.Tensor:
        """
        Run the critic.

        :param obs: A batch of observations
        :return: The values, ``[row, 1]``
        """
        return self.value_net(self.critic(self.compute_logits(obs)[1]))

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """
        Choose actions, among any number of items.

        :param observation: One observation, or a batch
        :param state: The previous call's state, which saves encoding the same items again
        :param episode_start: Which observations start an episode. If all do, `state` is dropped
        :param args: ``deterministic`` and ``action_masks``
        :param kwargs: The same, by name
        :return: The actions, and the state for the next call
        """
        self._predict_cache = cache = EncodingCache() if state is None or np.all(episode_start) else state
        try:
            return super().predict(observation, None, None, *args, **kwargs)[0], cache
        finally:
            self._predict_cache = None


def evaluate_logits(logits: th.Tensor, actions: th.Tensor) -> tuple[th.Tensor, th.Tensor, th.Tensor]:
    """Return the log-probabilities of `actions`, the entropies, and the log-probabilities of all actions."""
    all_log_probs = logits.log_softmax(1)
    log_probs = all_log_probs.gather(1, actions.long().reshape(-1, 1))[:, 0]
    return log_probs, -(all_log_probs.exp() * all_log_probs).sum(1), all_log_probs
