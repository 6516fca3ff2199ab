"""RL4CO's POMO, trained for a fixed time. A plain loop replaces Lightning's, which would slow it down."""

import time

import torch as th
from rl4co.envs import get_env
from rl4co.models import POMO
from tensordict import TensorDict

SIZES = {
    "own": {},
    "ours": {"embed_dim": 64, "num_encoder_layers": 3, "num_heads": 4, "feedforward_hidden": 128},
}
FINE_TUNING_FRACTION = 0.1  # the last part of the time, at a tenth of the learning rate as in POMO's paper


def train_pomo(problem, size, learning_rate, batch_size, seconds, seed, device="cpu"):
    """Return the model after `seconds`, which are CPU time on a CPU."""
    th.set_num_threads(1)  # importing RL4CO raises it, and threads that wait would use up the CPU time
    th.manual_seed(seed)
    env = get_env(problem.kind, generator_params={"num_loc": problem.size}, check_solution=False)
    model = POMO(env, policy_kwargs=SIZES[size]).to(device)
    model.log_metrics = lambda *args, **kwargs: {}
    optimizer = th.optim.Adam(model.parameters(), learning_rate, weight_decay=1e-6)
    get_time = time.process_time if device == "cpu" else time.perf_counter
    start_time = get_time()
    while (progress := (get_time() - start_time) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = learning_rate / (10 if progress > 1 - FINE_TUNING_FRACTION else 1)
        optimizer.zero_grad()
        model.shared_step(env.generator(batch_size).to(device), 0, "train")["loss"].backward()
        th.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return model.eval()


@th.no_grad()
def compute_best_lengths(model, problem, instances):
    """Return the length of each instance's best greedy solution over all starts."""
    lengths = []
    for items in th.as_tensor(instances, device=model.device).split(100):
        entries = {"locs": items}
        if problem.kind == "cvrp":
            entries = {"depot": items[:, 0, :2], "locs": items[:, 1:, :2], "demand": items[:, 1:, 2]}
        state = model.env.reset(TensorDict(entries, [len(items)]))
        rewards = model.policy(state, model.env, phase="test", num_starts=problem.size)["reward"]
        lengths += (-rewards.reshape(problem.size, -1).max(0).values).tolist()
    return lengths
