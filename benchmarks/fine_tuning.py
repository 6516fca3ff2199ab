"""Fine-tuning an LSTM prior on a vector env, against a bare torch loop: python -m benchmarks.fine_tuning"""

import copy
import time

import gymnasium as gym
import torch as th
from gymnasium import spaces

from benchmarks.harness import print_header, print_row
from sb3_reinforce import REINFORCE
from sb3_reinforce.runs.hardware import use_one_thread

TOKEN_COUNT, LENGTH, ROW_COUNT, KL_COEF = 32, 64, 64, 0.5
PEER_SECONDS, PEER_RATES, SEED = 40, (1e-3, 3e-3, 1e-2), 3001


def compute_rewards(tokens):
    """Return how often each sequence repeats its last token but one."""
    return (tokens[:, 2:] == tokens[:, :-2]).sum(1).float()


class SequenceEnv(gym.vector.VectorEnv):
    """Observes the last token, and pays `compute_rewards` at the end."""

    num_envs = ROW_COUNT
    single_observation_space, single_action_space = (
        spaces.Discrete(TOKEN_COUNT + 1),
        spaces.Discrete(TOKEN_COUNT),
    )

    def __init__(self, length):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.tokens = []
        return th.full((ROW_COUNT,), TOKEN_COUNT), {}

    def step(self, tokens):
        self.tokens.append(tokens)
        is_last = th.full((ROW_COUNT,), len(self.tokens) == self.length)
        rewards = compute_rewards(th.stack(self.tokens, 1)) if is_last[0] else th.zeros(ROW_COUNT)
        return tokens, rewards, is_last, th.zeros_like(is_last), {}


def compute_logits(policy, inputs, state=None):
    """Run the actor's own layers on ``[step, row]`` tokens, and return the logits and the state."""
    outputs, state = policy.lstm_actor(th.nn.functional.one_hot(inputs, TOKEN_COUNT + 1).float(), state)
    return policy.action_net(policy.mlp_extractor.policy_net(outputs)), state


def compute_log_probs(policy, tokens):
    inputs = th.cat([th.full_like(tokens[:, :1], TOKEN_COUNT), tokens[:, :-1]], 1)
    return compute_logits(policy, inputs.T)[0].log_softmax(2).gather(2, tokens.T[..., None]).sum((0, 2))


@th.no_grad()
def sample_sequences(policy, count=ROW_COUNT):
    tokens, state = [th.full((count,), TOKEN_COUNT)], None
    for _ in range(LENGTH):
        logits, state = compute_logits(policy, tokens[-1][None], state)
        tokens.append(logits[0].softmax(1).multinomial(1)[:, 0])
    return th.stack(tokens[1:], 1)


def make_model(length=LENGTH):
    return REINFORCE("MlpLstmPolicy", SequenceEnv(length), gamma=1, kl_coef=KL_COEF, seed=SEED, device="cpu")


def pretrain_prior():
    """Return a policy that is fitted to a random walk over the tokens."""
    policy = make_model().policy
    optimizer = th.optim.Adam(policy.parameters(), 1e-2)
    for _ in range(100):
        optimizer.zero_grad()
        (
            -compute_log_probs(policy, th.randint(-3, 4, (ROW_COUNT, LENGTH)).cumsum(1) % TOKEN_COUNT).mean()
        ).backward()
        optimizer.step()
    return policy


@th.no_grad()
def estimate_objective(policy, prior):
    tokens = sample_sequences(policy, 2000)
    log_ratios = compute_log_probs(policy, tokens) - compute_log_probs(prior, tokens)
    return (compute_rewards(tokens) - KL_COEF * log_ratios).mean().item()


def run_bare_loop(prior, learning_rate):
    """Return the policy after `PEER_SECONDS` of REINFORCE with Adam and a batch mean, and its token count."""
    policy, token_count, start_time = copy.deepcopy(prior), 0, time.process_time()
    optimizer = th.optim.Adam(policy.parameters(), learning_rate)
    while time.process_time() - start_time < PEER_SECONDS:
        log_probs = compute_log_probs(policy, tokens := sample_sequences(policy))
        with th.no_grad():
            returns = compute_rewards(tokens) - KL_COEF * (log_probs - compute_log_probs(prior, tokens))
        optimizer.zero_grad()
        (-(returns - returns.mean()) @ log_probs / ROW_COUNT).backward()
        optimizer.step()
        token_count += tokens.numel()
    return policy, token_count


def run_ours(prior, token_count, length=LENGTH):
    """Return the policy after ``learn(token_count)``, and the CPU-seconds."""
    (model := make_model(length)).policy.load_state_dict(prior.state_dict())
    start_time = time.process_time()
    return model.learn(token_count).policy, time.process_time() - start_time


if __name__ == "__main__":
    use_one_thread()
    prior = pretrain_prior()
    print_header(
        "Run", "CPU-seconds", "Tokens per second", f"Objective, from {estimate_objective(prior, prior):.1f}"
    )
    for learning_rate in PEER_RATES:
        policy, count = run_bare_loop(prior, learning_rate)
        print_row(
            f"A bare loop at {learning_rate}",
            PEER_SECONDS,
            f"{count / PEER_SECONDS:,.0f}",
            f"{estimate_objective(policy, prior):.1f}",
        )
    counts = {length: 32 * ROW_COUNT * length for length in (LENGTH, 4 * LENGTH)}
    speeds = {length: count / run_ours(prior, count, length)[1] for length, count in counts.items()}
    policy, seconds = run_ours(prior, count := int(0.95 * PEER_SECONDS / 2 * speeds[LENGTH]))
    print_row("Ours", f"{seconds:.0f}", f"{count / seconds:,.0f}", f"{estimate_objective(policy, prior):.1f}")
    print_row(f"Ours on {4 * LENGTH} tokens", "", f"{speeds[4 * LENGTH]:,.0f}", "")
