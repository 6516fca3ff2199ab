"""Acting with the actor's layers alone, which needs no value, log-probability or distribution object."""

from typing import Any

import numpy as np
import torch as th

from sb3_reinforce.arrays import Observations, take_rows, to_numpy, to_tensor
from sb3_reinforce.inference import layers
from sb3_reinforce.inference.sampling import SAMPLERS
from sb3_reinforce.integrations.private_api import has_hooks
from sb3_reinforce.policies.actor import TorchActor
from sb3_reinforce.policies.adapter import ActorCriticAdapter
from sb3_reinforce.policies.linear import LinearPolicy
from sb3_reinforce.policies.protocol import PolicyAdapter


class NumpyActor(TorchActor):
    """Runs known layers in NumPy, and samples by adding noise that was drawn in bulk."""

    policy: ActorCriticAdapter

    def __init__(self, policy: ActorCriticAdapter, n_envs: int, *args: Any) -> None:
        super().__init__(policy, n_envs, *args)
        self.encode, self.extract_features = layers.convert_extractor(policy)
        self.run_mlp = layers.convert_mlp(policy)
        self.run_head = layers.convert_module(policy.module.action_net, policy.device)
        # Seeded from torch, so that SB3's `set_random_seed` determines the actions of both actors.
        rng = self._rng or np.random.default_rng(int(th.randint(2**62, ())))
        self._noise_stream, self._sample = SAMPLERS[type(policy.module.action_dist)](
            policy.module, n_envs, rng
        )
        # For each of the actor's LSTM layers: its weights, and views of its hidden and cell states.
        self._lstm_layers: list[Any] = []
        if self.state:
            weights = [[each.detach() for each in layer] for layer in policy.lstms[0].all_weights]
            self._lstm_layers = list(zip(weights, *self.state.pi, strict=True))
        self._early_actions: tuple[np.ndarray, np.ndarray] | None = None

    @property
    def act_ahead(self) -> Any:  # type: ignore[override]
        # A network on several threads would compete with the emulators, unless its inputs are encoded.
        is_cheap = self.encode or self.policy.device.type != "cpu" or th.get_num_threads() == 1
        return self._act_ahead if is_cheap else None

    def act(
        self,
        observations: Observations,
        episode_starts: np.ndarray,
        masks: np.ndarray | None,
        rows: np.ndarray | None,
    ) -> np.ndarray:
        if type(observations) is not np.ndarray:
            observations, masks = to_numpy(observations), to_numpy(masks)
        if self._early_actions is None:
            self._start_step()
            return self._choose_actions(observations, episode_starts, masks, rows)
        (early_rows, actions), self._early_actions = self._early_actions, None
        is_pending = np.zeros(self.n_envs, bool)
        is_pending[slice(None) if rows is None else rows] = True
        is_pending[early_rows] = False
        if len(pending := is_pending.nonzero()[0]):
            actions[pending] = self._choose_actions(observations, episode_starts, masks, pending)[pending]
        return actions

    def _act_ahead(self, observations: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the actions that the next `act` will give to `rows`, which are in mid-episode."""
        self._start_step()
        self._early_actions = (
            rows,
            self._choose_actions(observations, np.zeros(self.n_envs, bool), None, rows),
        )
        return self._early_actions[1]

    def _start_step(self) -> None:
        if self._sde_sample_freq > 0:
            super()._start_step()
        self._noise = next(self._noise_stream)

    def _choose_actions(self, observations: Any, starts: np.ndarray, masks: Any, rows: Any) -> np.ndarray:
        envs = slice(None) if rows is None else rows
        inputs = observations if rows is None else take_rows(observations, rows)
        if self.encode:
            inputs = self.encode(inputs)
            if self.cached_features is None:
                self.cached_features = np.zeros((self.n_envs, *inputs.shape[1:]), inputs.dtype)
            self.cached_features[envs] = inputs
        features = self.extract_features(inputs)
        latent = self.run_mlp(self._step_lstm(features, starts, rows) if self.state else features)
        sampled = self._sample(
            self.run_head(latent), self._noise[envs], latent, None if masks is None else masks[envs]
        )
        if rows is None:
            return sampled
        actions = np.zeros((self.n_envs, *sampled.shape[1:]), sampled.dtype)
        actions[rows] = sampled
        return actions

    def _step_lstm(self, features: np.ndarray, starts: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        if np.count_nonzero(starts):
            for tensor in self.state.pi:
                tensor[:, starts] = 0
        outputs, indices = (
            th.as_tensor(features, device=self.policy.device),
            to_tensor(rows, self.policy.device),
        )
        for weights, hiddens, cells in self._lstm_layers:
            if indices is None:
                outputs, new_cells = th.lstm_cell(outputs, (hiddens, cells), *weights)
                hiddens.copy_(outputs)
                cells.copy_(new_cells)
            else:
                outputs, cells[indices] = th.lstm_cell(outputs, (hiddens[indices], cells[indices]), *weights)
                hiddens[indices] = outputs
        return outputs.cpu().numpy()


def supports_numpy(policy: ActorCriticAdapter) -> bool:
    """Return whether a `NumpyActor` is certain to sample as `policy` does."""
    module = policy.module
    known_overrides = {"evaluate_actions", *["extract_features"] * (type(module) is LinearPolicy)}
    return (
        policy.overrides <= known_overrides
        and type(module.action_dist) in SAMPLERS
        and not has_hooks(module)
        and all(type(lstm) is th.nn.LSTM and not (lstm.proj_size or has_hooks(lstm)) for lstm in policy.lstms)
    )


def make_fastest_actor(policy: PolicyAdapter, *args: Any) -> TorchActor:
    if isinstance(policy, ActorCriticAdapter) and supports_numpy(policy):
        return NumpyActor(policy, *args)
    return TorchActor(policy, *args)
