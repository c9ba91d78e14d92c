"""Environments, the compiled runner and its results."""
