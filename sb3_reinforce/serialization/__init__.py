"""Saving and loading, with migrations for earlier formats and for files of other algorithms."""
