"""The base of the policies that choose among items, and whose weights fit any number of them."""

from copy import copy
from typing import Any, ClassVar, Self

import numpy as np
from gymnasium import spaces
from sb3_contrib.common.maskable.distributions import MaskableCategoricalDistribution
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy

from sb3_reinforce.masks import MASK_KEY

ITEMS, ITEM_STATE, INDEX_SUFFIX = "items", "item_state", "_item"


def get_item_shape(space: spaces.Space) -> tuple[int, ...]:
    """Return the shape of the items, or () if `space` has none."""
    item_space = space.spaces.get(ITEMS) if isinstance(space, spaces.Dict) else space
    return item_space.shape if isinstance(item_space, spaces.Box) else ()


def list_index_keys(space: spaces.Space) -> list[str]:
    """Return the keys whose value is an item's index."""
    entries = space.items() if isinstance(space, spaces.Dict) else ()
    return [key for key, each in entries if key.endswith(INDEX_SUFFIX) and isinstance(each, spaces.Discrete)]


def _resize_space(space: Any, change: int) -> spaces.Space:
    if isinstance(space, spaces.Discrete):
        return spaces.Discrete(space.n + change)
    return spaces.Box(-np.inf, np.inf, (space.shape[0] + change, *space.shape[1:]))


def _describe_shapes(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _describe_shapes(each) for key, each in space.items()}
    return space.n if isinstance(space, spaces.Discrete) else space.shape


def resize_spaces(observation_space: Any, action_space: Any, item_count: int) -> tuple[Any, Any]:
    """Return spaces with the shapes that these have for `item_count` items."""
    change = item_count - get_item_shape(observation_space)[0]
    if not isinstance(observation_space, spaces.Dict):
        return _resize_space(observation_space, change), _resize_space(action_space, change)
    keys = ITEMS, ITEM_STATE, MASK_KEY, *list_index_keys(observation_space)
    entries = [
        (key, _resize_space(each, change) if key in keys else each) for key, each in observation_space.items()
    ]
    return spaces.Dict(entries), _resize_space(action_space, change)


def differs_in_item_count(policy_class: type, observation_space: Any, action_space: Any, env: Any) -> bool:
    """Return whether `env` has the given spaces but for the number of items, to which the policy adapts."""
    shape = get_item_shape(env.observation_space)
    if not issubclass(policy_class, ItemPolicy) or shape[:1] in ((), get_item_shape(observation_space)[:1]):
        return False
    expected = resize_spaces(observation_space, action_space, shape[0])
    return [*map(_describe_shapes, expected)] == [
        *map(_describe_shapes, (env.observation_space, env.action_space))
    ]


class ItemPolicy(MaskableActorCriticPolicy):
    """
    A policy on ``[item, feature]``, or on a Dict with that under ``"items"``.

    An action is an item's index, or one of `extra_action_count` further ones, which come last.

    :cvar settings: The names of the constructor's arguments that a subclass adds, and stores as attributes
    """

    settings: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, observation_space: spaces.Space, action_space: spaces.Space, *args: Any, **kwargs: Any
    ) -> None:
        shape = get_item_shape(observation_space)
        if not (len(shape) == 2 and isinstance(action_space, spaces.Discrete) and action_space.n >= shape[0]):
            raise ValueError(
                f"{type(self).__name__} can't choose in {action_space} from {observation_space}. For 20 "
                "items with 3 features each it needs Discrete(20) from Box(low, high, (20, 3)), or from a "
                f"Dict with that Box under {ITEMS!r}. Further actions, such as waiting, come after the items"
            )
        state_space = (
            observation_space.get(ITEM_STATE) if isinstance(observation_space, spaces.Dict) else None
        )
        if state_space is not None and not (
            isinstance(state_space, spaces.Box) and state_space.shape[0] == shape[0]
        ):
            raise ValueError(
                f"{ITEM_STATE!r} must be a Box with a row for each of {shape[0]} items, not {state_space}"
            )
        self.extra_action_count = int(action_space.n) - shape[0]
        super().__init__(observation_space, action_space, *args, **kwargs)

    def set_spaces(self, observation_space: spaces.Space, action_space: Any) -> None:
        """
        Take another number of items from now on.

        :param observation_space: The new observation space
        :param action_space: The new action space
        """
        self.observation_space, self.action_space = observation_space, action_space
        self.action_dist = MaskableCategoricalDistribution(int(action_space.n))

    def resize_to(self, observation: Any) -> Self:
        """
        Fit the number of items of an observation.

        :param observation: One observation, or a batch
        :return: This policy, or a view of it with other spaces
        """
        shape = np.shape(observation.get(ITEMS, ()) if isinstance(observation, dict) else observation)
        if len(shape) < 2 or shape[-2] == get_item_shape(self.observation_space)[0]:
            return self
        (view := copy(self)).set_spaces(*resize_spaces(self.observation_space, self.action_space, shape[-2]))
        return view

    def predict(self, observation: Any, *args: Any, **kwargs: Any) -> Any:
        """
        Choose actions, among any number of items.

        :param observation: One observation, or a batch
        :param args: The further arguments of SB3's method
        :param kwargs: The same, by name
        :return: The actions, and None
        """
        return super(ItemPolicy, self.resize_to(observation)).predict(observation, *args, **kwargs)

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "observation_space", "action_space", "optimizer_class", "optimizer_kwargs", *self.settings
        return {name: getattr(self, name) for name in names} | {"lr_schedule": self._dummy_schedule}
