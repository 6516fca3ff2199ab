"""The NumPy backend for acting. It is an optimisation: no other subpackage depends on it."""
