"""Self-play at Connect Four against MaskablePPO, in equal CPU time: python -m benchmarks.connect_four"""

import time

import gymnasium as gym
import numpy as np
from pettingzoo.classic import connect_four_v3
from sb3_contrib import MaskablePPO

from benchmarks.harness import CpuTimeLimit, measure_learning_speed, print_header, print_row
from sb3_reinforce import REINFORCE, make_self_play_env
from sb3_reinforce.runs.hardware import use_one_thread

SECONDS, SEED, N_ENVS = 600, 3001, 32
GAMES_PER_SEAT, RANDOM_OPENING_MOVES = 200, 2


class AlternatingEnv(gym.Env):
    """The game as PettingZoo's SB3 tutorial presents it: one episode of both players' turns."""

    def __init__(self):
        self.game = connect_four_v3.env()
        self.observation_space = self.game.observation_space("player_0")["observation"]
        self.action_space = self.game.action_space("player_0")

    def reset(self, *, seed=None, options=None):
        self.game.reset(seed)
        return self.get_observation("observation"), {}

    def step(self, action):
        mover = self.game.agent_selection
        self.game.step(action)
        return (
            self.get_observation("observation"),
            self.game.rewards[mover],
            self.game.terminations[mover],
            False,
            {},
        )

    def action_masks(self):
        return self.get_observation("action_mask")

    def get_observation(self, key):
        return self.game.observe(self.game.agent_selection)[key]


def train_ours():
    def make_model(seed):
        return REINFORCE(
            "MlpPolicy", make_self_play_env(connect_four_v3.env, N_ENVS), seed=seed, device="cpu"
        )

    speed = measure_learning_speed(make_model(0), 10)
    # The limit ends the run if it is slower than its estimate.
    return make_model(SEED).learn(int(0.95 * SECONDS * speed), CpuTimeLimit(SECONDS))


def play_game(ours, peer, our_agent, rng):
    """Return our reward in a game of greedy moves after a random opening."""
    (game := connect_four_v3.raw_env()).reset()
    for turn, agent in enumerate(game.agent_iter()):
        observation, _, terminated, *_ = game.last()
        if terminated:
            return game.rewards[our_agent]
        if turn < RANDOM_OPENING_MOVES:
            game.step(rng.integers(7))
        elif agent == our_agent:
            game.step(ours.predict(observation, deterministic=True)[0])
        else:
            game.step(
                peer.predict(
                    observation["observation"], deterministic=True, action_masks=observation["action_mask"]
                )[0]
            )


if __name__ == "__main__":
    use_one_thread()
    start_time, ours = time.process_time(), train_ours()
    print(f"Ours: {ours.num_timesteps:,} steps in {time.process_time() - start_time:.0f} s in all")
    peer = MaskablePPO("MlpPolicy", AlternatingEnv(), seed=SEED, device="cpu").learn(
        10**9, CpuTimeLimit(SECONDS)
    )
    print(f"MaskablePPO: {peer.num_timesteps:,} steps\n")
    print_header("Our seat", "Won", "Drawn", "Lost")
    for agent in ("player_0", "player_1"):
        rng = np.random.default_rng(SEED)
        rewards = np.array([play_game(ours, peer, agent, rng) for _ in range(GAMES_PER_SEAT)])
        print_row(agent, *(f"{np.mean(rewards == outcome):.1%}" for outcome in (1, 0, -1)))
