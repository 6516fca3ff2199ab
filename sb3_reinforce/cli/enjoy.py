"""``sb3-reinforce enjoy``."""

import secrets
from dataclasses import replace
from pathlib import Path

from sb3_reinforce.runs.evaluation import evaluate_model, format_result
from sb3_reinforce.runs.hardware import check_device, configure_threads
from sb3_reinforce.runs.loading import load_model_and_preset
from sb3_reinforce.runs.recording import record_gif, render_in_window
from sb3_reinforce.runs.run_directory import get_run_directory


def run_command(
    directory: Path, episodes: int, seed: int | None, window: bool, device: str | None, greedy: bool | None
) -> None:
    """Evaluate the run in `directory`, and render an episode to a GIF or a `window`."""
    check_device(device := device or "auto")
    model, preset = load_model_and_preset(directory := get_run_directory(directory), device)
    configure_threads(model.policy)
    preset = preset if greedy is None else replace(preset, greedy=greedy)
    seed = secrets.randbits(31) if seed is None else seed
    print(format_result(evaluate_model(model, preset, episodes, seed)))
    if window:
        render_in_window(model, preset, seed)
    elif record_gif(model, preset, seed, directory / "enjoy.gif"):
        print(f"Wrote {directory / 'enjoy.gif'}")
