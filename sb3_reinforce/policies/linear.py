"""The policy of Sutton and Barto's chapter 13."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.type_aliases import PyTorchObs, Schedule
from torch import nn

from sb3_reinforce.arrays import make_blank_observations
from sb3_reinforce.policies.masks import OptionalMasks

Features = Callable[[Any], ArrayLike]


class OneHotLinear(nn.Linear):
    """A linear layer without bias that takes the index of a one-hot input, and returns that column."""

    def forward(self, input: th.Tensor) -> th.Tensor:
        return self.weight.index_select(1, input).T


class FeaturePreferences(nn.Module):
    """h(s, a) = θ · x(s, a). It takes a Discrete observation as it is, and any other flattened."""

    def __init__(self, features: Features, space: spaces.Space, n_actions: int) -> None:
        super().__init__()
        if not callable(features):
            raise TypeError(
                f"features must be a function from an observation to [action, feature], not {features!r}"
            )
        self.features, self.space = features, space
        self.shape = np.shape(features(make_blank_observations(space)[0]))
        if len(self.shape) != 2 or self.shape[0] != n_actions:
            raise ValueError(
                f"features must give a row for each of {n_actions} actions, not the shape {self.shape}"
            )
        self.weight = nn.Parameter(th.zeros(self.shape[1]))

    def forward(self, inputs: th.Tensor) -> th.Tensor:
        if th.jit.is_tracing():
            raise RuntimeError("A policy with `features` can't be exported: the trace would hold constants")
        return self.weight.new_tensor(self._compute_features(inputs.cpu().numpy())) @ self.weight

    def as_numpy(self) -> Callable[[np.ndarray], np.ndarray]:
        weight = self.weight.detach().numpy()
        return lambda inputs: self._compute_features(inputs) @ weight

    def _compute_features(self, inputs: np.ndarray) -> np.ndarray:
        matrices = np.empty((len(inputs), *self.shape), np.float32)
        for row, flat in enumerate(inputs):
            observation = flat if inputs.ndim == 1 else spaces.unflatten(self.space, flat.copy())
            if np.shape(matrix := self.features(observation)) != self.shape or not np.isfinite(matrix).all():
                raise ValueError(
                    f"features must be finite, of shape {self.shape}, not {matrix} for {observation}"
                )
            matrices[row] = matrix
        return matrices


class LinearPolicy(OptionalMasks):
    """
    A softmax over linear preferences, h(s, a) = θ_a · x(s), and a linear baseline, trained by plain SGD.

    There are no biases. A Discrete observation is one-hot, which makes both of them tables.

    :param observation_space: Any space but a Dict
    :param action_space: A Discrete space
    :param lr_schedule: The learning rate, as a function of the progress remaining
    :param initial_preferences: θ at the start, one value for each action or ``[feature, action]``; with
        `features`, one for each feature. 0 by default
    :param use_sde: Must be False, since gSDE needs Box actions
    :param optimizer_class: The optimiser
    :param optimizer_kwargs: Its arguments, other than the learning rate
    :param features: From an observation to ``[action, feature]``, the book's x(s, a). Then all actions share
        one θ, and h(s, a) = θ · x(s, a). The baseline stays linear in the observation
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        initial_preferences: ArrayLike = 0.0,
        use_sde: bool = False,
        optimizer_class: type[th.optim.Optimizer] = th.optim.SGD,
        optimizer_kwargs: dict[str, Any] | None = None,
        features: Features | None = None,
    ) -> None:
        if not isinstance(action_space, spaces.Discrete) or isinstance(observation_space, spaces.Dict):
            raise ValueError(
                f"LinearPolicy needs Discrete actions and no Dict of observations, not {action_space} and "
                f"{observation_space}: use MlpPolicy or MultiInputPolicy with net_arch=[]"
            )
        self.is_table, self.features = isinstance(observation_space, spaces.Discrete), features
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            net_arch=[],
            use_sde=use_sde,
            normalize_images=features is None,
            optimizer_class=optimizer_class,
            optimizer_kwargs=optimizer_kwargs,
        )
        preferences, theta = (
            np.array(initial_preferences, np.float32),
            self.get_parameter("action_net.weight").data.t(),
        )
        shapes = {tuple(theta.shape[axis:]) for axis in range(theta.ndim + 1)}
        if preferences.shape not in shapes or not np.isfinite(preferences).all():
            raise ValueError(
                f"initial_preferences must be finite, with a shape in {sorted(shapes)}, not {preferences}"
            )
        theta.copy_(th.from_numpy(preferences))

    def _build(self, lr_schedule: Schedule) -> None:
        self._build_mlp_extractor()
        layer = OneHotLinear if self.is_table else nn.Linear
        n_actions = spaces.flatdim(self.action_space)
        if self.features is None:
            self.action_net: nn.Module = layer(self.features_dim, n_actions, bias=False)
        else:
            self.action_net = FeaturePreferences(self.features, self.observation_space, n_actions)
        self.value_net = layer(self.features_dim, 1, bias=False)
        nn.init.zeros_(self.value_net.weight)
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]

    def extract_features(self, obs: Any, features_extractor: Any = None) -> Any:
        return obs.long().flatten() if self.is_table else super().extract_features(obs)

    def get_distribution(self, obs: PyTorchObs, action_masks: Any = None) -> Distribution:  # type: ignore[override]
        with self.apply_masks(action_masks):
            return self._get_action_dist_from_latent(self.extract_features(obs))

    def predict_values(self, obs: PyTorchObs) -> th.Tensor:
        return self.value_net(self.extract_features(obs))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        names = "observation_space", "action_space", "lr_schedule", "optimizer_class", "optimizer_kwargs"
        parameters = super()._get_constructor_parameters()
        return {name: parameters[name] for name in names} | {"features": self.features}
