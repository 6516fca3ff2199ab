import json
from pathlib import Path

import pytest

from sb3_reinforce.runs.atari import GrayscaleFrameStack
from sb3_reinforce.runs.run_config import RunConfig
from sb3_reinforce.runs.tuples import FlattenTuples
from sb3_reinforce.serialization.migrations import FORMAT_VERSION

DATA = Path(__file__).parents[1] / "data"


def test_renamed_keys_are_migrated_and_written_in_the_current_format(tmp_path):
    config = RunConfig.read(DATA / "format_3_run_goal")
    assert (config.target_score, config.overrides["n_envs"]) == (19, "2")
    config.write(tmp_path)
    data = json.loads((tmp_path / "request.json").read_bytes())
    assert (data["format"], data["target_score"], data["overrides"]) == (FORMAT_VERSION, 19, config.overrides)
    assert RunConfig.read(tmp_path) == config


@pytest.mark.parametrize(
    ("saved_path", "expected"),
    [
        ("sb3_reinforce.experiments.tuples.WithoutTuples", FlattenTuples),
        ("sb3_reinforce.experiments.atari.GreyFrames", GrayscaleFrameStack),
    ],
)
def test_the_wrapper_paths_of_formats_2_and_3_are_migrated(saved_path, expected, tmp_path):
    data = json.loads((DATA / "format_2_run_tuples/request.json").read_bytes())
    data["env"]["wrapper"] = saved_path
    (tmp_path / "request.json").write_text(json.dumps(data))
    assert RunConfig.read(tmp_path).get_preset(tmp_path).wrapper is expected
