"""The stateful shell: labels, input checks and locking."""
