"""An update happens whole or not at all."""

import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

import sb3_reinforce
from sb3_reinforce import REINFORCE
from sb3_reinforce.features import Standardize
from sb3_reinforce.soap import SOAP
from toys import NoiseEnv, get_state

PACKAGE = str(Path(sb3_reinforce.__file__).parent)


def build():
    kwargs = {"net_arch": [2], "optimizer_class": SOAP, "features_extractor_class": Standardize}
    return REINFORCE("MlpPolicy", NoiseEnv(), n_steps=6, baseline_steps=3, policy_kwargs=kwargs, seed=0)


def run_with_interrupt(work, line):
    """Run `work` with a Ctrl-C at the first visit of the package's `line`-th line. Say if it got there."""
    seen = set()

    def trace(frame, event, _):
        if event == "line" and (location := (frame.f_code, frame.f_lineno)) not in seen:
            seen.add(location)
            if len(seen) == line:
                raise KeyboardInterrupt
        return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

    sys.settrace(trace)
    try:
        work()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(None)
    return False


@pytest.mark.parametrize("steps_before", [0, 30])
def test_ctrl_c_on_any_line_leaves_the_model_before_or_after_the_update(steps_before):
    def restart():
        model.set_parameters(source.get_parameters())
        model._n_updates = source.n_updates
        return get_state(model)[:-1]

    source, model = build().learn(steps_before), build().learn(1)
    before = restart()
    model.train()
    after = get_state(model)[:-1]
    assert after != before
    for line in itertools.count(1):
        restart()
        if not run_with_interrupt(model.train, line):
            break
        if get_state(model)[:-1] != after:
            assert get_state(model)[:-1] == before, line
            model.train()
            assert get_state(model)[:-1] == after, line
    assert line > 150


def test_a_nan_in_a_later_step_of_the_baseline_undoes_the_policys_step():
    model, calls = build().learn(30), itertools.count(1)
    before = get_state(model)
    model.policy.value_net.bias.register_hook(lambda gradient: gradient * (np.nan if next(calls) == 2 else 1))
    with pytest.raises(ValueError, match="the model is unchanged"):
        model.learn(1)
    assert get_state(model) == before
