"""What only a GPU can show. `test_policies.py` compares its gradients with the CPU's."""

from functools import partial

import pytest
import torch as th
import torch.distributed as dist
from gymnasium import spaces

from sb3_reinforce import REINFORCE, DistributedREINFORCE
from sb3_reinforce.distributed import choose_backend
from toys import NoiseEnv, get_state

pytestmark = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")

VECTOR, IMAGE = spaces.Box(-1, 1, (3,)), spaces.Box(0, 255, (2, 36, 36), "uint8")
POLICIES = {"MlpPolicy": VECTOR, "MlpLstmPolicy": VECTOR, "CnnPolicy": IMAGE}


def trained(policy, device="cuda", algorithm=REINFORCE):
    return algorithm(policy, NoiseEnv(POLICIES[policy]), n_steps=20, seed=0, device=device).learn(300)


@pytest.mark.parametrize("policy", POLICIES)
def test_a_seed_gives_the_same_weights(policy):
    assert get_state(trained(policy)) == get_state(trained(policy))


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("first", "second"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_a_model_opens_whole_on_the_other_device_and_trains_on(policy, first, second, tmp_path):
    (model := trained(policy, first)).save(tmp_path / "model")
    moved = REINFORCE.load(tmp_path / "model", NoiseEnv(POLICIES[policy]), second)
    assert moved.policy.device.type == second
    assert get_state(moved) == get_state(model)
    assert get_state(moved.learn(300)) != get_state(model)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("backend", [None, "nccl", choose_backend(n_gpus=1, n_local_ranks=1)])
def test_one_rank_on_nccl_learns_what_a_plain_model_does(policy, backend, tmp_path):
    dist.init_process_group(backend, (tmp_path / "store").as_uri(), rank=0, world_size=1)
    try:
        assert "cuda:nccl" in dist.get_backend_config()
        joined = trained(policy, algorithm=DistributedREINFORCE)
    finally:
        dist.destroy_process_group()
    assert get_state(joined) == get_state(trained(policy))


@pytest.mark.parametrize(("policy", "device"), [("MlpPolicy", "cpu"), ("CnnPolicy", "cuda")])
@pytest.mark.parametrize("network", [{}, {"optimizer_class": th.optim.Adam}], ids=["SOAP", "Adam"])
def test_auto_is_the_device_that_suits_the_network_on_load_too(policy, device, network, tmp_path):
    build = partial(REINFORCE, policy, NoiseEnv(POLICIES[policy]), n_steps=20, policy_kwargs=network, seed=0)
    model = build().learn(100)
    assert get_state(model) == get_state(build(device=device).learn(100))
    model.save(tmp_path / "model")
    load = partial(REINFORCE.load, tmp_path / "model", NoiseEnv(POLICIES[policy]))
    loaded = load().learn(100)
    assert loaded.device.type == loaded.policy.device.type == device
    assert get_state(loaded) == get_state(load(device).learn(100))
