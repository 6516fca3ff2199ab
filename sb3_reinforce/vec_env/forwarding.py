"""SB3's access to attributes and methods, for a vector env that may have wrappers and sub-envs."""

from typing import Any

from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from sb3_reinforce.arrays import to_numpy
from sb3_reinforce.masks import MASK_ATTRIBUTE
from sb3_reinforce.vec_env.adapter import VectorEnvAdapter


class ForwardingAdapter(VectorEnvAdapter):
    """
    Forwards to the sub-envs or to the vector env, and offers `masks` as the method ``action_masks``.

    :param vector_env: The vector env
    :ivar unwrapped_vector_env: The vector env without Gymnasium's wrappers
    :ivar has_sub_envs: Whether that is a ``SyncVectorEnv`` or an ``AsyncVectorEnv``
    :ivar masks: The valid actions, as booleans ``[row, option]`` of the observations' type, or None
    """

    def __init__(self, vector_env: Any) -> None:
        self.unwrapped_vector_env = getattr(vector_env, "unwrapped", vector_env)
        self.has_sub_envs = isinstance(self.unwrapped_vector_env, SyncVectorEnv | AsyncVectorEnv)
        self.masks: Any = None
        super().__init__(vector_env)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """
        Read an attribute of the sub-envs, if there are any, and else of the vector env.

        :param attr_name: The attribute's name
        :param indices: The rows, or None for all
        :return: The value for each of those rows
        """
        if attr_name == MASK_ATTRIBUTE and self.masks is not None:
            values = [self._get_numpy_masks] * self.num_envs
        elif self._is_in_sub_envs(attr_name):
            values = self.unwrapped_vector_env.call("get_wrapper_attr", attr_name)
        else:
            default = [None] if attr_name == "render_mode" else []
            values = [getattr(self._find_owner(attr_name), attr_name, *default)] * self.num_envs
        return [values[row] for row in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        """
        Set an attribute of the sub-envs, if there are any, and else of the vector env.

        :param attr_name: The attribute's name
        :param value: The value that all rows get
        :param indices: None or all rows
        """
        if not self.has_sub_envs:
            return super().set_attr(attr_name, value, indices)
        self._require_all_rows(indices)
        return self.unwrapped_vector_env.set_attr(attr_name, [value] * self.num_envs)

    def env_method(self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any) -> list:
        """
        Call a method of each sub-env, if there are any, and else of the vector env once.

        :param method_name: The method's name
        :param args: Its positional arguments
        :param indices: None or all rows
        :param kwargs: Its keyword arguments
        :return: The result for each row
        """
        self._require_all_rows(indices)
        if method_name == MASK_ATTRIBUTE and self.masks is not None:
            return self._get_numpy_masks()
        if self._is_in_sub_envs(method_name):
            return list(self.unwrapped_vector_env.call(method_name, *args, **kwargs))
        return super().env_method(method_name, *args, **kwargs)

    def has_attr(self, attr_name: str) -> bool:
        """
        Look for an attribute, without reading it.

        :param attr_name: The attribute's name
        :return: Whether the sub-envs or the vector env have it
        """
        has_masks = attr_name == MASK_ATTRIBUTE and self.masks is not None
        return has_masks or self._is_in_sub_envs(attr_name) or hasattr(self._find_owner(attr_name), attr_name)

    def call_first(self, method_name: str, *args: Any) -> Any:
        """
        Call a method of the vector env, or else of its first sub-env.

        :param method_name: The method's name. An ``AsyncVectorEnv`` can only call it in all of its workers
        :param args: Its arguments
        :return: Its result
        """
        if hasattr(owner := self._find_owner(method_name), method_name):
            return getattr(owner, method_name)(*args)
        if isinstance(owner, SyncVectorEnv):
            return owner.envs[0].get_wrapper_attr(method_name)(*args)
        return owner.call(method_name, *args)[0]

    def _is_in_sub_envs(self, name: str) -> bool:
        # Reading a missing attribute would end the workers of an AsyncVectorEnv.
        return self.has_sub_envs and all(self.unwrapped_vector_env.call("has_wrapper_attr", name))

    def _get_numpy_masks(self) -> Any:
        return to_numpy(self.masks)
