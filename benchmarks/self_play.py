"""Self-play with no settings: python -m benchmarks.self_play [kuhn] [tictactoe] --seeds 3001 3002"""

import argparse

from pettingzoo.classic import tictactoe_v3

from benchmarks import games
from benchmarks.harness import print_header, print_row
from sb3_reinforce import REINFORCE, make_self_play_env
from sb3_reinforce.runs.hardware import use_one_thread

STEPS, N_ENVS = 495_000, 32
GAMES = {
    "kuhn": (
        games.KuhnPoker,
        lambda model: games.compute_kuhn_exploitability(games.get_bet_probabilities(model)),
    ),
    "tictactoe": (tictactoe_v3.raw_env, games.count_tictactoe_losses),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME", default=list(GAMES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3001, 3006))
    options = parser.parse_args()
    use_one_thread()
    print_header("Game", "Seed", "Exploitability, or lost games")
    for name in options.games:
        make_game, measure = GAMES[name]
        for seed in options.seeds:
            model = REINFORCE("MlpPolicy", make_self_play_env(make_game, N_ENVS), seed=seed).learn(STEPS)
            print_row(name, seed, f"{measure(model):.3g}")
