"""A traced function as a graph: recording it, running it, and proving things about it."""
