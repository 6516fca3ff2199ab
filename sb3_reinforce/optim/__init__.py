"""The learning-rate schedule, parameter groups, the optimiser step and its KL limit."""
