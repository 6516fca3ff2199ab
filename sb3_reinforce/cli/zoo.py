"""``sb3-reinforce zoo``."""

from sb3_reinforce.runs.tasks import make_missing_extra_error


def run_command(script: str, arguments: list[str]) -> None:
    """Run RL Zoo's `script`, ``train`` or ``enjoy``, with `arguments`."""
    try:
        from sb3_reinforce.integrations.zoo import run_script
    except ModuleNotFoundError as error:
        raise make_missing_extra_error("RL Zoo", "zoo") from error
    run_script(script, arguments)
