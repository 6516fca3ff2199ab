"""RL Zoo's scripts, with REINFORCE registered as an algorithm. Importing this needs the ``zoo`` extra."""

import argparse
import importlib
import sys
from functools import partial
from types import SimpleNamespace
from typing import Any

import gymnasium as gym
from rl_zoo3 import exp_manager, hyperparams_opt, utils
from stable_baselines3.common.vec_env import VecEnv

from sb3_reinforce.integrations import zoo_config
from sb3_reinforce.integrations.evaluation import MaskedModelProxy, make_evaluation_mask_reader
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.runs.tasks import select_policy


def run_script(script: str, arguments: list[str]) -> None:
    """Run RL Zoo's `script`, ``train`` or ``enjoy``, with the command-line `arguments`."""
    utils.ALGOS["reinforce"] = REINFORCE
    hyperparams_opt.HYPERPARAMS_CONVERTER["reinforce"] = zoo_config.convert_hyperparams
    module: Any = importlib.import_module(f"rl_zoo3.{script}")

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--algo", default="reinforce")
    parser.add_argument("--env", default="CartPole-v1")
    options = parser.parse_known_args(arguments)[0]
    defaults = ["--algo", "reinforce", *(["--folder", "logs"] if script == "enjoy" else [])]
    if options.algo == "reinforce" and script == "train":
        module.ExperimentManager = _ExperimentManager
        # RL Zoo mutates the configuration. Given a path, it executes the file anew for each call.
        defaults += ["--conf-file", zoo_config.__file__]
    elif options.algo == "reinforce":
        module.create_test_env = _create_test_env
        if options.env not in zoo_config.GREEDY_ENV_IDS and "--deterministic" not in arguments:
            defaults += ["--stochastic"]
    # The user's arguments come last, so they override the defaults.
    sys.argv = [f"sb3-reinforce zoo {script}", *defaults, *arguments]
    getattr(module, script)()


class _ExperimentManager(exp_manager.ExperimentManager):
    """Takes the evaluation mode from the preset, and selects the policy for an env without a preset."""

    def read_hyperparameters(self) -> tuple[dict[str, Any], dict[str, Any]]:
        # RL Zoo has no option for this. It evaluates greedily outside Atari, which never leaves the corridor.
        self.deterministic_eval = self.env_name.gym_id in zoo_config.GREEDY_ENV_IDS
        self._configs = hyperparams, _ = super().read_hyperparameters()
        # A preset's values are a starting point, while those of the user's own file or options are fixed.
        fixed_names = set(
            self.custom_hyperparams or () if self.config == zoo_config.__file__ else hyperparams
        )
        hyperparams_opt.HYPERPARAMS_SAMPLER["reinforce"] = partial(zoo_config.sample_hyperparams, fixed_names)
        is_wrapped = hyperparams.keys() & {"env_wrapper", "vec_env_wrapper"}
        if hyperparams.get("policy") == zoo_config.AUTO_POLICY and not is_wrapped:
            # Rejects unsupported spaces before RL Zoo creates its log directory and fails to vectorise them.
            with gym.make(self.env_name.gym_id, **hyperparams.get("env_kwargs", self.env_kwargs)) as env:
                select_policy(env)
        return self._configs

    def create_envs(self, *args: Any, **kwargs: Any) -> VecEnv:
        env = super().create_envs(*args, **kwargs)
        # Only here are the spaces known after all wrappers. The second config is saved as config.yml.
        for config in self._configs:
            if config.get("policy") == zoo_config.AUTO_POLICY:
                config["policy"] = select_policy(env)
        return env


def _create_test_env(*args: Any, **kwargs: Any) -> VecEnv:
    """Return RL Zoo's env for ``enjoy``, and give its action masks to the model that is loaded next."""
    env = utils.create_test_env(*args, **kwargs)

    def load_model(*args: Any, **kwargs: Any) -> MaskedModelProxy:
        model = REINFORCE.load(*args, **kwargs)
        return MaskedModelProxy(model, make_evaluation_mask_reader(model, env))

    utils.ALGOS["reinforce"] = SimpleNamespace(load=load_model)  # type: ignore[assignment]
    return env
