"""Parsing and formatting of command-line values."""

import ast
import math
import pkgutil
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

KEYWORDS = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("none", "null"), None),
    "inf": math.inf,
}
SUFFIX_FACTORS = {"": 1, "k": 10**3, "m": 10**6}


def parse_count(text: str) -> int:
    """Return the integer in `text`, which may be written as 1e6, 1M, 50k, 1_000_000 or 1,000,000."""
    match = re.fullmatch(
        r"(\d{1,3}(?:[,_ ]\d{3})+|[\d_]*\.?\d+(?:e\+?\d{1,2})?) ?([km]?)", text.strip().lower()
    )
    # 1.000 is ambiguous, since many locales use the dot as the thousands separator.
    if match and not re.fullmatch(r"\d{1,3}\.\d{3}", match[1]):
        number = Decimal(re.sub("[,_ ]", "", match[1])) * SUFFIX_FACTORS[match[2]]
        if number == int(number):
            return int(number)
    raise ValueError(f"{text!r} is not an unambiguous integer: write one as 1000, 1,000, 1e3, 50k or 1.5M")


def parse_value(name: str, text: str, default: Any = None) -> Any:
    """
    Return `text` as a Python literal, a power (2**-13), a size (20x20) or a class, or else unchanged.

    :param name: The parameter's name, which tells whether it takes a path, a class or a count
    :param default: The parameter's default, which tells whether it takes a string or an integer
    """
    lowercase = text.lower()
    if lowercase in KEYWORDS and KEYWORDS[lowercase] is None:
        return None
    if is_path_parameter(name) or (isinstance(default, str) and not text.startswith(("'", '"', "[", "{"))):
        return text
    if name.endswith(("_class", "_fn")) or (
        name == "features" and re.fullmatch(r"[a-zA-Z_]\w*([.:]\w+)+", text)
    ):
        return parse_class(name, text)
    if lowercase in KEYWORDS:
        return KEYWORDS[lowercase]
    if power := re.fullmatch(r"(\d+)(?:\*\*|\^)(-?\d{1,2})", text):
        return int(power[1]) ** int(power[2])
    if size := re.fullmatch(r"(\d+) ?[x×] ?(\d+)", lowercase):
        return int(size[1]), int(size[2])
    if _is_count_parameter(name, default) and re.fullmatch(r"\d{1,3}([.,]\d{3})+|[\d.]+[km]", lowercase):
        return parse_count(text)
    try:
        return int(text) if text.isdecimal() else ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def format_value(name: str, value: Any) -> str:
    """Return the text that `parse_value` parses as `value`."""
    if hasattr(value, "__qualname__"):  # a class or a function
        return f"{value.__module__}.{value.__qualname__}"
    return str(value) if is_path_parameter(name) else repr(value)


def parse_class(name: str, text: str) -> Any:
    """Return the class or function at the import path `text`, for the parameter `name`."""
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError, ValueError):
        raise ValueError(f"{name} takes the path of a class, such as torch.nn.ReLU, not {text!r}") from None


def _is_count_parameter(name: str, default: Any) -> bool:
    return type(default) is int or name.startswith("n_") or name.endswith(("_steps", "_limit", "seed"))


def is_path_parameter(name: str) -> bool:
    """Return whether the parameter `name` takes a file system path."""
    return name.endswith(("_file", "_path", "tensorboard_log"))


def resolve_path(name: str, text: str, must_exist: bool = False) -> str:
    """
    Return `text` as an absolute path if the parameter `name` takes a path, and otherwise unchanged.

    :param must_exist: Leave a missing input file unchanged, since the env may look in its own directory
    """
    if not is_path_parameter(name) or parse_value(name, text) is None:
        return text
    path = Path(text).expanduser().resolve()
    return text if must_exist and name != "tensorboard_log" and not path.exists() else str(path)


def parse_overrides(
    overrides: dict[str, str], env_defaults: dict[str, Any]
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the env's arguments and the algorithm's settings for the values of ``--set``."""
    groups: dict[str, dict[str, Any]] = {"env": {}, "policy": {}, "": {}}
    for name, text in overrides.items():
        prefix, _, key = name.rpartition(".")
        if prefix not in groups:
            raise ValueError(f"--set takes NAME, env.NAME or policy.NAME, not {name!r}")
        groups[prefix][key] = parse_value(key, text, env_defaults.get(key) if prefix == "env" else None)
    if not isinstance(policy_kwargs := groups[""].get("policy_kwargs") or {}, dict):
        raise TypeError(f"policy_kwargs must be a dict, not {policy_kwargs!r}")
    return groups["env"], groups[""] | {"policy_kwargs": policy_kwargs | groups["policy"]}
