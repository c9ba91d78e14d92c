"""Array plumbing, random draws and special functions that serve NumPy and JAX alike."""
