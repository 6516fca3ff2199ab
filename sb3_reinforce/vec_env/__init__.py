"""Gymnasium vector envs as SB3 VecEnvs."""
