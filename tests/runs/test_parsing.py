import pytest
import torch as th
from hypothesis import given
from hypothesis import strategies as st

from sb3_reinforce.runs.parsing import format_value, parse_count, parse_overrides, parse_value
from sb3_reinforce.runs.tasks import get_env_defaults


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 0.001),
        ("2**-13", 2**-13),
        ("false", False),
        ("no", False),
        ("OFF", False),
        ("Yes", True),
        ("'no'", "no"),
        ("None", None),
        ("20x30", (20, 30)),
        ("20,30", (20, 30)),
        ("[64, 64]", [64, 64]),
        ("trajectory", "trajectory"),
        ("007", 7),
        ("1.000", 1.0),
    ],
)
def test_a_value_is_parsed_to_the_expected_type(text, value):
    assert (parse_value("name", text), type(parse_value("name", text))) == (value, type(value))


@pytest.mark.parametrize("text", ["1500000", "1,500,000", "1_500_000", "1 500 000", "1.5e6", "1.5M", "1500k"])
def test_a_count_is_parsed_in_any_notation(text):
    assert parse_count(text) == 1_500_000


@pytest.mark.parametrize(
    "text", ["1.000", "1,5", "1,50", "1.500.000", "1.5", "1,5M", "1.500k", "", "-1", "inf"]
)
def test_an_ambiguous_count_is_rejected(text):
    with pytest.raises(ValueError, match=r"1\.5M"):
        parse_count(text)


def test_the_parameter_determines_how_a_value_is_parsed():
    overrides = {"env.map_name": "8x8", "env.is_slippery": "no", "n_steps": "2,048", "policy.size": "8x8"}
    env_kwargs, settings = parse_overrides(overrides, get_env_defaults("FrozenLake-v1"))
    assert env_kwargs == {"map_name": "8x8", "is_slippery": False}
    assert settings == {"n_steps": 2048, "policy_kwargs": {"size": (8, 8)}}


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(-1e9, 1e9) | st.text(),
        lambda inner: st.lists(inner) | st.tuples(inner, inner),
    )
)
def test_a_formatted_value_round_trips(value):
    assert parse_value("name", format_value("name", value)) == value


def test_a_formatted_class_round_trips():
    assert parse_value("activation_fn", format_value("activation_fn", th.nn.ReLU)) is th.nn.ReLU
