"""Speed, memory and learning results. `python -m benchmarks --help` lists them."""
