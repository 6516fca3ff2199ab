"""REINFORCE for Stable-Baselines3. Importing it registers the corridor, the maze, Pong and ALE's games."""

from sb3_reinforce.batch import Episode
from sb3_reinforce.distributed import DistributedREINFORCE
from sb3_reinforce.integrations.evaluation import evaluate_policy
from sb3_reinforce.policies.attention import AttentionPolicy
from sb3_reinforce.policies.linear import LinearPolicy
from sb3_reinforce.policies.pointer import PointerPolicy
from sb3_reinforce.reinforce import REINFORCE
from sb3_reinforce.runs.loading import load_run
from sb3_reinforce.runs.tasks import from_preset
from sb3_reinforce.sampling import sample_episodes
from sb3_reinforce.serialization.renames import register_policy_file_classes
from sb3_reinforce.vec_env.batched import make_batched_env
from sb3_reinforce.vec_env.gymnasium_vec_env import GymnasiumVecEnv
from sb3_reinforce.vec_env.self_play import make_self_play_env

register_policy_file_classes()

__all__ = [
    "REINFORCE",
    "AttentionPolicy",
    "DistributedREINFORCE",
    "Episode",
    "GymnasiumVecEnv",
    "LinearPolicy",
    "PointerPolicy",
    "evaluate_policy",
    "from_preset",
    "load_run",
    "make_batched_env",
    "make_self_play_env",
    "sample_episodes",
]
