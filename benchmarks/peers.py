"""The peers that aren't simply an SB3 class with its defaults."""

import gymnasium as gym
import torch as th
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack

from benchmarks.harness import measure_seconds
from sb3_reinforce.presets import make_linear_decay


def make_zoo_cartpole_ppo(seed, **kwargs):
    """Return PPO with the settings of RL Zoo 2.9.2."""
    settings = {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
    env = make_vec_env("CartPole-v1", 8)
    return PPO(
        "MlpPolicy",
        env,
        make_linear_decay(1e-3),
        clip_range=make_linear_decay(0.2),
        seed=seed,
        device="cpu",
        **settings,
        **kwargs,
    )


def make_zoo_atari_ppo(env_id="PongNoFrameskip-v4", seed=None, device="cpu"):
    """Return PPO with the settings of RL Zoo 2.9.2. SB3's wrappers skip the frames."""
    settings = {"n_steps": 128, "batch_size": 256, "n_epochs": 4, "ent_coef": 0.01}
    return PPO(
        "CnnPolicy",
        make_stacked_atari_env(env_id, 8, env_kwargs={"frameskip": 1}),
        make_linear_decay(2.5e-4),
        clip_range=make_linear_decay(0.1),
        seed=seed,
        device=device,
        **settings,
    )


def make_stacked_atari_env(env_id, n_envs, **kwargs):
    return VecFrameStack(make_atari_env(env_id, n_envs, seed=0, **kwargs), 4)


def make_tianshou_measurement(n_envs, n_steps, updates):
    """Return a measurement of Tianshou's steps per second, with SB3's actor network held fixed."""
    from tianshou.algorithm.modelfree.reinforce import DiscreteActorPolicy, Reinforce
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net.common import Net
    from tianshou.utils.net.discrete import DiscreteActor
    from tianshou.utils.torch_utils import policy_within_training_step

    hidden = Net(state_shape=4, hidden_sizes=[64, 64], activation=th.nn.Tanh)
    actor = DiscreteActor(preprocess_net=hidden, action_shape=2, softmax_output=False)
    policy = DiscreteActorPolicy(actor=actor, action_space=gym.spaces.Discrete(2))
    algorithm = Reinforce(policy=policy, optim=AdamOptimizerFactory(lr=0))
    envs = DummyVectorEnv([lambda: gym.make("CartPole-v1")] * n_envs)
    collector = Collector(
        algorithm, envs, VectorReplayBuffer(n_steps * n_envs, n_envs), raise_on_nan_in_buffer=False
    )
    collector.reset()

    def learn():
        with policy_within_training_step(policy):
            for _ in range(updates):
                collector.collect(n_step=n_steps * n_envs)
                algorithm.update(collector.buffer, batch_size=None, repeat=1)
                collector.reset_buffer(keep_statistics=True)

    return lambda: updates * n_steps * n_envs / measure_seconds(learn)
