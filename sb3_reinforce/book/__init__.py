"""Chapter 13 of Sutton and Barto: exact solutions, measurements of estimators, and plots of policies."""

from sb3_reinforce.book.exact import exact_gradient, exact_values
from sb3_reinforce.book.measurement import Measurement, measure_gradient
from sb3_reinforce.book.policy_plot import plot_policy

__all__ = ["Measurement", "exact_gradient", "exact_values", "measure_gradient", "plot_policy"]
