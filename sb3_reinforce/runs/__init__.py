"""Tasks, run directories, evaluation and plots: what the command line and the benchmarks share."""
