"""An exported policy computes what the policy does."""

import numpy as np
import onnxruntime
import pytest
import torch as th

from sb3_reinforce import from_preset
from sb3_reinforce.features import CoarseFrames
from sb3_reinforce.presets import PRESETS
from toys import perturb_weights

pytestmark = pytest.mark.filterwarnings("ignore")
# Presets that differ only in the widths of their layers stand for each other.
KINDS_OF_NETWORK = ["pong", "coarse", "corridor", "maze", "Pendulum-v1", "CartPole-v1"]


class Greedy(th.nn.Module):
    def __init__(self, policy):
        super().__init__()
        self.policy = policy

    def forward(self, observations):
        return self.policy(observations, deterministic=True)


def export_to_onnx(module, example):
    program = th.onnx.export(module, (example,), dynamo=True, verbose=False)
    runtime = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    return lambda inputs: list(
        map(th.as_tensor, runtime.run(None, {runtime.get_inputs()[0].name: inputs.numpy()}))
    )


EXPORTS = {
    "trace": th.jit.trace,
    "export": lambda module, example: th.export.export(module, (example,)).module(),
    "onnx": export_to_onnx,
}


@pytest.mark.parametrize(
    ("task", "method"),
    [(task, "trace") for task in PRESETS]
    + [(task, method) for task in KINDS_OF_NETWORK for method in ("export", "onnx")],
)
def test_an_exported_preset_gives_the_same_outputs(task, method, monkeypatch):
    monkeypatch.setattr(th.distributions.Distribution, "_validate_args", False)  # as any SB3 policy needs
    task, kwargs = ("pong", {"features_extractor_class": CoarseFrames}) if task == "coarse" else (task, {})
    model = from_preset(task, seed=0, n_envs=1, n_steps=1, device="cpu", policy_kwargs=kwargs)
    model = perturb_weights(model.learn(1), 1)
    space, module = model.observation_space, Greedy(model.policy).eval()
    space.seed(0)
    example = th.as_tensor(np.array([space.sample() for _ in range(4)]))
    others = th.as_tensor(model.rollout_buffer.observations[-4:])
    exported = EXPORTS[method](module, example)
    with th.no_grad():
        for actual, expected in zip(exported(others), module(others), strict=True):
            th.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-3)
