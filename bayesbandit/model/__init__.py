"""Reading a NumPyro function: its contract and its structure."""
