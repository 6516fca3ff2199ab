"""A pytest plugin that runs SB3's own tests of A2C with REINFORCE in its place."""

import inspect

import pytest
import stable_baselines3

from sb3_reinforce import REINFORCE

NOT_APPLICABLE = {
    "test_gae_computation": "GAE: nothing is bootstrapped, so there is no gae_lambda",
    "test_custom_rollout_buffer": "GAE: SB3's buffers hold a fixed number of steps, and bootstrap after them",
    "test_infinite_horizon[True": "expects the value to be bootstrapped at a time limit",
    "test_set_env": "an exact step count: expects learn(64) to stop 64 steps into a 100-step episode",
    "test_eval_friendly_error": "an exact step count: expects no step after the evaluation at step 100",
    "test_action_spaces[env2": "an env that never ends",
}

# These allow 12 to 20 episodes, which are hundreds of updates to A2C. They keep their score to reach.
MORE_STEPS = {"test_identity.py": 6}


class A2C(REINFORCE):
    """Named so because the tests look for that name, in the folders of logs for instance."""

    step_factor = 1

    def learn(self, total_timesteps, callback=None, log_interval=1, tb_log_name="A2C", *args, **kwargs):
        return super().learn(
            self.step_factor * total_timesteps, callback, log_interval, tb_log_name, *args, **kwargs
        )


stable_baselines3.A2C = A2C


@pytest.fixture(autouse=True)
def step_factor(request, monkeypatch):
    monkeypatch.setattr(A2C, "step_factor", MORE_STEPS.get(request.path.name, 1))


def uses_a2c(item):
    """Whether the test is given A2C, or names it without being given another algorithm."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    algorithms = [
        str(value).lower() for name, value in parameters.items() if name.startswith(("model", "algo"))
    ]
    return (
        any("a2c" in name for name in algorithms) if algorithms else "A2C" in inspect.getsource(item.function)
    )


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not uses_a2c(item)])
    items[:] = filter(uses_a2c, items)
    for item in items:
        for prefix, reason in NOT_APPLICABLE.items():
            if item.name.startswith(prefix):
                item.add_marker(pytest.mark.skip(reason=reason))
