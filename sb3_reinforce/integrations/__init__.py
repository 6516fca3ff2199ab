"""Adapters for callbacks, evaluation and RL Zoo, and the private names of other libraries."""
