"""Connect Four by self-play, and then a game against you in the terminal: python examples/connect_four.py"""

import numpy as np
from pettingzoo.classic import connect_four_v3

from sb3_reinforce import REINFORCE, make_self_play_env

STEPS = 2_000_000


def ask_for_column(observation):
    """Print the board, with the human's pieces as X, and return a valid column."""
    for row in observation["observation"] @ [1, 2]:
        print(*np.array(list(".XO"))[row])
    columns = [str(column + 1) for column in np.flatnonzero(observation["action_mask"])]
    while (answer := input(f"Your column ({' '.join(columns)}): ").strip()) not in columns:
        pass
    return int(answer) - 1


def play_game(model, human="player_1"):
    game = connect_four_v3.env()
    game.reset()
    for agent in game.agent_iter():
        observation, _, terminated, _, _ = game.last()
        if terminated:
            return {1: "You win", 0: "A draw", -1: "You lose"}[game.rewards[human]]
        game.step(
            ask_for_column(observation)
            if agent == human
            else model.predict(observation, deterministic=True)[0]
        )


def main(steps=STEPS, seed=None):
    env = make_self_play_env(connect_four_v3.raw_env, 32)
    model = REINFORCE("MultiInputPolicy", env, verbose=1, seed=seed).learn(steps, log_interval=200)
    print(play_game(model))


if __name__ == "__main__":
    main()
