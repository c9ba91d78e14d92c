"""What a live bandit is made of: labels, checked input, snapshots and single steps."""
