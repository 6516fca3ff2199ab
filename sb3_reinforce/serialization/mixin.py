"""`save`, `load` and `set_parameters`, for files of every format and of other actor-critic algorithms."""

import difflib
import inspect
import io
import json
import os
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch as th
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.save_util import json_to_data, load_from_zip_file, open_path
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import check_for_correct_spaces

from sb3_reinforce.config import ResolvedConfig
from sb3_reinforce.files import open_atomically
from sb3_reinforce.optim.parameter_groups import split_parameter_groups
from sb3_reinforce.optim.rollback import copy_tensors
from sb3_reinforce.policies.items import differs_in_item_count
from sb3_reinforce.policies.masks import accepts_masks
from sb3_reinforce.policies.registry import make_adapter
from sb3_reinforce.seeds import derive_seed
from sb3_reinforce.serialization import migrations
from sb3_reinforce.serialization.migrations import LEARNER_STATE, OPTIMIZER
from sb3_reinforce.serialization.soap_state import load_soap_state, save_soap_state
from sb3_reinforce.update.learner_state import LearnerState
from sb3_reinforce.update.reference import copy_frozen
from sb3_reinforce.validation import PPO_ARGUMENTS, reject_arguments

ModelFile = str | Path | io.BufferedIOBase
INITIAL_POLICY = "initial_policy"
FOREIGN_SETTINGS = "gamma", "use_sde", "sde_sample_freq", "verbose"  # the rest was tuned for that algorithm


class SerializationMixin(OnPolicyAlgorithm):
    """
    The methods of `REINFORCE` that read and write files.

    :ivar initial_policy: The KL penalty's reference under ``reference_policy=None``, once it exists
    """

    config: ResolvedConfig
    learner_state: LearnerState
    initial_policy: Any = None

    @classmethod
    def load(
        cls,
        path: ModelFile,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        **kwargs: Any,
    ) -> Self:
        """
        Load a model. The file is a pickle, so it must come from a source that you trust.

        :param path: A file of REINFORCE in any format, or of PPO, A2C, MaskablePPO or RecurrentPPO
        :param env: The env to go on training on, or None
        :param device: The torch device
        :param custom_objects: Values that replace entries of the file, which then aren't unpickled
        :param print_system_info: Print the versions that the file was saved with
        :param force_reset: Has no effect, since `learn` always resets the env
        :param kwargs: Arguments of the constructor that replace saved settings
        :return: The model
        """
        reject_arguments(kwargs.keys() & PPO_ARGUMENTS.keys(), ())
        # SB3's `load` sets any name as an attribute, so a mistyped setting would silently have no effect.
        known = {*inspect.signature(cls).parameters, *inspect.signature(cls.load).parameters}
        for name in kwargs.keys() - known:
            if nearest := difflib.get_close_matches(name, known, n=1, cutoff=0.8):
                raise ValueError(f"Unknown setting {name!r}. Did you mean {nearest[0]!r}?")
        # One handle serves every read, since a running job may replace the file.
        with _open_file(path) as file:
            if "format_version" in (data := _read_json(file)):
                model = cls._load_own(file, data, env, device, custom_objects, print_system_info, kwargs)
            else:
                model = cls._load_foreign(file, env, device, custom_objects, kwargs)
        model.was_loaded = True
        model.reset_sde_noise()
        if model.seed is not None and model.n_updates and "seed" not in kwargs:
            # The seed itself would replay the start states and the noise of the first steps.
            model.set_random_seed(derive_seed(model.seed, 0, model.n_updates))
        return model

    @classmethod
    def _load_own(
        cls,
        file: io.BufferedIOBase,
        data: dict[str, Any],
        env: GymEnv | None,
        device: Any,
        custom_objects: Any,
        print_system_info: bool,
        kwargs: dict[str, Any],
    ) -> Any:
        """Return the model in a `file` of any format, whose JSON is `data`."""
        objects, settings = migrations.migrate_settings(data, custom_objects or {})
        if env is not None:
            env = cls._wrap_env(env, data["verbose"])
            objects = _choose_spaces(data, objects, env) | objects
        settings |= {
            "_stats_window_size" if key == "stats_window_size" else key: kwargs[key] for key in kwargs
        }
        # Read onto the CPU, since the statistics are float64 and the network may stay there.
        model = super().load(
            file, env, "cpu", objects, print_system_info, requested_device=device, **settings
        )
        migrations.migrate_attributes(model)
        load_soap_state(model.policy.optimizer, file)
        return model

    @classmethod
    def _load_foreign(
        cls: Any,
        path: ModelFile,
        env: GymEnv | None,
        device: Any,
        custom_objects: Any,
        settings: dict[str, Any],
    ) -> Any:
        """Return a model with the network of another algorithm's file, and `settings` or the defaults."""
        data: Any
        data, parameters, _ = load_from_zip_file(path, device="cpu", custom_objects=custom_objects)
        _check_actor_critic(parameters, path)
        network = {
            name: value for name, value in data["policy_kwargs"].items() if not name.startswith("optimizer_")
        }
        kept = {name: data[name] for name in FOREIGN_SETTINGS} | {
            "policy_kwargs": network,
            "normalize_observations": False,
        }
        model = cls(data["policy_class"], env, device=device, _init_setup_model=False, **kept | settings)
        if model.env is None:
            vars(model).update({name: data[name] for name in ("observation_space", "action_space", "n_envs")})
        else:
            check_for_correct_spaces(model.env, data["observation_space"], data["action_space"])
        cls._setup_model(model)
        model.set_parameters(parameters)
        # MaskablePPO doesn't record whether it used masks, so the env decides.
        model.uses_masks = None if accepts_masks(model.policy_class) else False
        return model

    def save(
        self, path: ModelFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """
        Save the model. An earlier file at `path` is replaced only by a complete new one.

        :param path: A path, which gets the suffix ``.zip`` if it has none, or a binary file
        :param exclude: Names of further attributes to leave out
        :param include: Names of attributes to save that are left out by default
        """
        with _open_for_saving(path) as file, save_soap_state(self.policy.optimizer, file):
            super().save(file, exclude, include)

    def set_parameters(
        self, load_path_or_dict: Any, exact_match: bool = True, device: th.device | str = "auto"
    ) -> None:
        """
        Load the weights, the optimiser's state and the running statistics.

        :param load_path_or_dict: Any file that `load` takes, or the result of `get_parameters`
        :param exact_match: Require every parameter of the model to be present
        :param device: Has no effect, since the model stays on its device
        """
        if not isinstance(load_path_or_dict, dict):
            with _open_file(load_path_or_dict) as file:
                _, parameters, _ = load_from_zip_file(file, device="cpu", load_data=False)
                _check_actor_critic(parameters, file)
                self._set_parameters(parameters, exact_match)
                load_soap_state(self.policy.optimizer, file)
            return
        # An optimiser would share the tensors with the one that they came from.
        items = load_path_or_dict.items()
        self._set_parameters(
            {name: copy_tensors(state) if name == OPTIMIZER else state for name, state in items}, exact_match
        )

    def _set_parameters(self, parameters: dict[str, Any], exact_match: bool) -> None:
        self._adopt_network(parameters.get("policy", {}))
        split_parameter_groups(policy := make_adapter(self.policy), self.learner_state.custom_baseline)
        if INITIAL_POLICY in parameters or exact_match:
            self.initial_policy = copy_frozen(self.policy) if INITIAL_POLICY in parameters else None
        super().set_parameters(migrations.migrate_parameters(self, parameters), exact_match)
        if self.learner_state.head_norm.isnan():
            self.learner_state.record_weights(policy.module)
        self.reset_sde_noise()

    def reset_sde_noise(self) -> None:
        """Sample gSDE's noise from the present weights, with no autograd graph, which `deepcopy` rejects."""
        if self.use_sde:
            with th.no_grad():
                self.policy.reset_noise()

    def _adopt_network(self, weights: dict[str, th.Tensor]) -> None:
        """Rebuild the policy if the library chose other settings for it than the loaded `weights` have."""
        network, found = self.config.network_kwargs, dict[str, Any]()
        if (recurrent_weights := weights.get("lstm_actor.weight_hh_l0")) is not None:
            found["lstm_hidden_size"] = recurrent_weights.shape[1]
        if "mlp_extractor.query_projection.weight" in weights:
            found["distances"] = "mlp_extractor.distance_bias.slopes" in weights
        chosen = network.keys() - self.policy_kwargs.keys()
        if (adopted := network | {name: found[name] for name in chosen & found.keys()}) != network:
            self.config = replace(self.config, network_kwargs=adopted)
            self._setup_model()

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy", OPTIMIZER, LEARNER_STATE, *[INITIAL_POLICY] * (self.initial_policy is not None)], []


@contextmanager
def _open_for_saving(path: ModelFile) -> Iterator[io.BytesIO]:
    """Yield a buffer that can be read back, whose content goes to `path` once it is complete."""
    if isinstance(path, str | os.PathLike):
        with open_atomically(Path(path if Path(path).suffix else f"{os.fspath(path)}.zip")) as content:
            yield content
    else:
        yield (content := io.BytesIO())
        open_path(path, "w").write(content.getbuffer())


@contextmanager
def _open_file(path: ModelFile) -> Iterator[Any]:
    file = open_path(path, "r", suffix="zip")
    with nullcontext() if file is path else file:
        yield file


def _read_json(file: io.BufferedIOBase) -> dict[str, Any]:
    """Return the settings in a model's file, with those that aren't JSON still pickled."""
    try:
        with zipfile.ZipFile(file) as archive:
            return json.loads(archive.read("data"))
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(
            f"{getattr(file, 'name', 'The file')} is damaged, or is no saved model: {error}"
        ) from None


def _choose_spaces(data: dict[str, Any], custom_objects: dict[str, Any], env: Any) -> dict[str, Any]:
    """Return the spaces of `env` if the saved policy adapts to their number of items, and else nothing."""
    names = "policy_class", "observation_space", "action_space"
    saved = json_to_data(json.dumps({name: data[name] for name in names}), custom_objects)
    is_resized = len(saved) == len(names) and differs_in_item_count(*saved.values(), env)  # type: ignore[call-arg]
    return {name: getattr(env, name) for name in names[1:]} if is_resized else {}


def _check_actor_critic(parameters: dict[str, Any], source: object) -> None:
    if not any(name.startswith("value_net.") for name in parameters.get("policy", ())):
        raise ValueError(
            f"{getattr(source, 'name', source)} has no actor-critic policy: only models of REINFORCE, "
            "PPO, A2C, MaskablePPO and RecurrentPPO can be loaded"
        )
