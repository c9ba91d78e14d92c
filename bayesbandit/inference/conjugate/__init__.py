"""The closed-form route, with one conjugate family to a file."""
