"""Work on finished logs: reading them, analysing them and judging a policy by them."""
