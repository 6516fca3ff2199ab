"""The race's finished runs, stored under a hash of everything that they depend on."""

import ast
import hashlib
import inspect
import json
import os
from dataclasses import asdict
from functools import partial
from importlib import metadata
from pathlib import Path

LIBRARIES = (
    *("numpy", "torch", "gymnasium", "stable-baselines3", "sb3-contrib", "Box2D", "mujoco", "minigrid"),
    *("popgym", "MinAtar", "or-gym-inventory", "gym-anytrading", "JSSEnv", "mpe2", "pettingzoo"),
)


def compute_hash(*values):
    """Return a short hash of the ``repr`` of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def hash_packages(*packages):
    """Return a hash of all Python files of the imported `packages`."""
    paths = [path for package in packages for path in sorted(Path(package.__file__).parent.rglob("*.py"))]
    return compute_hash([(path.name, path.read_bytes()) for path in paths])


def hash_code(*objects):
    """Return a hash of the source of modules, classes or functions, without comments and imports."""
    statements = [statement for each in objects for statement in ast.parse(inspect.getsource(each)).body]
    return compute_hash([ast.dump(s) for s in statements if not isinstance(s, ast.Import | ast.ImportFrom)])


def hash_task(task):
    """Return a hash of a `Task`'s settings, and of its env's arguments and the module that creates it."""
    make_env = task.make_env if isinstance(task.make_env, partial) else partial(task.make_env)
    settings = {name: value for name, value in asdict(task).items() if name not in ("make_env", "is_tuned")}
    source_hash = hash_code(inspect.getmodule(make_env.func))
    return compute_hash(settings, source_hash, make_env.func.__qualname__, make_env.args, make_env.keywords)


def get_library_versions():
    """Return the version of each of `LIBRARIES`, or None for one that is not installed."""

    def get_version(name):
        return next((distribution.version for distribution in metadata.distributions(name=name)), None)

    return {name: get_version(name) for name in LIBRARIES}


def load_or_run(directory, label, dependencies, run):
    """Return the JSON result of `run`, which is called only if no file has these `dependencies`."""
    path = Path(directory, f"{label}-{compute_hash(dependencies)}.json")
    if not path.exists():
        text = json.dumps(run())
        path.parent.mkdir(parents=True, exist_ok=True)
        # Another process may read the file, so it must never be incomplete.
        temporary_path = path.with_suffix(f".{os.getpid()}.tmp")
        temporary_path.write_text(text)
        temporary_path.replace(path)
    return json.loads(path.read_text())
