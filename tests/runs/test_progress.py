import pytest

from sb3_reinforce.runs.progress import read_rows


@pytest.mark.parametrize(
    "text",
    [
        "{},a\n10,1\n2",
        "\ufeff{},a\r\n10,1",
        "{},a\n10,1\n,\n  \n",
        "{}, a \n 10, 1\n",
        '"{}", "a"\n"10", "1"',
    ],
)
def test_a_truncated_or_reformatted_log_is_read(text, tmp_path):
    (path := tmp_path / "progress.csv").write_bytes(text.format("time/total_timesteps").encode())
    assert read_rows(path) == [{"time/total_timesteps": "10", "a": "1"}]
