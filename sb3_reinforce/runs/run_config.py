"""The config of a run, which is stored as its ``request.json``."""

import filecmp
import json
from dataclasses import asdict, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any, Self

from sb3_reinforce.checks import check_bool, check_integer
from sb3_reinforce.files import open_atomically
from sb3_reinforce.presets import Preset
from sb3_reinforce.runs.migrations import migrate_config
from sb3_reinforce.runs.parsing import (
    format_value,
    is_path_parameter,
    parse_class,
    parse_overrides,
    parse_value,
    resolve_path,
)
from sb3_reinforce.runs.run_directory import CONFIG_FILE, write_json
from sb3_reinforce.runs.tasks import customize_preset, find_preset, get_env_defaults
from sb3_reinforce.seeds import check_seed
from sb3_reinforce.serialization.migrations import FORMAT_VERSION


@dataclass(frozen=True)
class EnvConfig:
    """
    A run's env, stored independently of its preset so that presets can change between releases.

    :param kwargs: The env's arguments, as text for `parse_value`
    :param wrapper: The import path of the wrapper's class
    """

    id: str
    eval_id: str | None
    n_envs: int
    kwargs: dict[str, str]
    wrapper: str | None

    def copy_files(self, directory: Path, source_run: Path) -> None:
        """Copy the files that `kwargs` name into `directory`, preferring the copies in `source_run`."""
        for original, copy in self._get_file_paths(directory).values():
            source = (source_run / copy.name).resolve() if (source_run / copy.name).exists() else original
            if source.is_absolute() and source.is_file() and not copy.exists():
                with open_atomically(copy) as file:
                    file.write(source.read_bytes())

    def parse_kwargs(self, directory: Path) -> dict[str, Any]:
        """Return the env's arguments, with the copy in `directory` for a file that has moved or changed."""
        kwargs = {name: parse_value(name, text) for name, text in self.kwargs.items()}
        for name, (original, copy) in self._get_file_paths(directory).items():
            # The original is preferred, since it may include other files by relative paths.
            if copy.exists() and not (original.is_file() and filecmp.cmp(original, copy, shallow=False)):
                kwargs[name] = str(copy.resolve())
        return kwargs

    def _get_file_paths(self, directory: Path) -> dict[str, tuple[Path, Path]]:
        """Return the paths of the original and of its copy, for each argument that names a file."""
        paths = {name: Path(text) for name, text in self.kwargs.items() if is_path_parameter(name)}
        return {name: (path, directory / f"{name}{''.join(path.suffixes)}") for name, path in paths.items()}


@dataclass(frozen=True)
class RunConfig:
    """
    Everything that ``--resume`` and ``enjoy`` need besides the model.

    :param overrides: The values of ``--set``, as they were typed
    :param target_score: The score at which the run begins its last part, to end before its `steps`
    """

    task: str
    steps: int
    seed: int
    greedy: bool
    overrides: dict[str, str]
    env: EnvConfig
    policy: str | None = None
    target_score: float | None = None

    @classmethod
    def create(cls, task: str, overrides: dict[str, str], options: dict[str, Any]) -> Self:
        """Return the config of a new run, with the `options` of `apply_options`."""
        env_kwargs, settings = parse_overrides(overrides, get_env_defaults(find_preset(task).env_id))
        preset = customize_preset(find_preset(task, env_kwargs), env_kwargs, **settings)
        env = EnvConfig(
            preset.env_id,
            preset.eval_env_id,
            preset.n_envs,
            {name: format_value(name, value) for name, value in preset.env_kwargs.items()},
            format_value("wrapper", preset.wrapper) if preset.wrapper else None,
        )
        config = cls(task, preset.steps, 0, preset.greedy, overrides, env, preset.policy, preset.goal)
        return config.apply_options(options)

    def apply_options(self, options: dict[str, Any]) -> Self:
        """Return a copy with `options`, of which ``steps`` alone removes `target_score`."""
        target_score = options.get("target_score", None if "steps" in options else self.target_score)
        return replace(
            self,
            steps=options.get("steps", self.steps),
            seed=check_seed("seed", options.get("seed", self.seed)),
            greedy=options.get("greedy", self.greedy),
            target_score=target_score,
        )

    @classmethod
    def read(cls, directory: Path) -> Self:
        """Return the config of the run in `directory`, from a file of any format."""
        if not (path := directory / CONFIG_FILE).is_file():
            raise FileNotFoundError(f"There is no run in {directory}: it has no {CONFIG_FILE}")
        try:
            data = json.loads(path.read_bytes())
            if data.get("format", 1) > FORMAT_VERSION:
                raise ValueError(f"it has the newer format {data['format']}; upgrade sb3-reinforce")
            fields = migrate_config(data)
            return replace(
                cls(**fields),
                steps=check_integer("steps", fields["steps"], low=0),
                seed=check_seed("seed", fields["seed"]),
                greedy=check_bool("greedy", fields["greedy"]),
                env=EnvConfig(**fields["env"]),
                target_score=None if fields.get("target_score") is None else float(fields["target_score"]),
            )
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            raise ValueError(f"{path} is not as `train` wrote it: {error}") from None

    def write(self, directory: Path, source_run: Path | None = None) -> None:
        """Write the config to `directory`, and copy the env's files there, from `source_run` if set."""
        self.env.copy_files(directory, source_run or directory)
        write_json(directory / CONFIG_FILE, asdict(self) | {"format": FORMAT_VERSION})

    def has_override(self, name: str, text: str) -> bool:
        """Return whether the run was started with the value of ``--set name=text``, in any spelling."""
        return name in self.overrides and (
            parse_value(name, resolve_path(name, self.overrides[name]))
            == parse_value(name, resolve_path(name, text))
        )

    def get_preset(self, directory: Path, with_settings: bool = False) -> Preset:
        """
        Return a preset with the env, the length and the evaluation mode of the run in `directory`.

        :param with_settings: Include the algorithm's settings, which only a run without a model needs
        """
        preset, env_kwargs = Preset(self.env.id, policy=self.policy), self.env.parse_kwargs(directory)
        if with_settings:
            env_overrides, settings = parse_overrides(self.overrides, get_env_defaults(self.env.id))
            # A later release may map the task to another env.
            if (task_preset := find_preset(self.task, env_overrides)).env_id == self.env.id:
                preset = task_preset
            preset = customize_preset(preset, env_kwargs, **settings | {"seed": self.seed})
        return replace(
            preset,
            eval_env_id=self.env.eval_id,
            n_envs=self.env.n_envs,
            env_kwargs=env_kwargs,
            wrapper=parse_class("wrapper", self.env.wrapper) if self.env.wrapper else None,
            steps=self.steps,
            greedy=self.greedy,
        )


def check_seed_group(configs: dict[Path, RunConfig], remedy: str) -> None:
    """Raise ValueError, ending in `remedy`, unless the runs differ in their seed and in nothing else."""
    for (run, config), (other_run, other) in combinations(configs.items(), 2):
        if differences := [
            f"{name} is {value!r} and {getattr(other, name)!r}"
            for name, value in vars(config).items()
            if name != "seed" and value != getattr(other, name)
        ]:
            raise ValueError(
                f"{run} and {other_run} differ in more than their seed ({differences[0]}): {remedy}"
            )
        if config.seed == other.seed:
            raise ValueError(f"{run} and {other_run} have the same seed, which would narrow the intervals")
