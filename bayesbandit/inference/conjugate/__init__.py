"""Closed-form posteriors, one family to a file."""
