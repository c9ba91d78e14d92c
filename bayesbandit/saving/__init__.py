"""The saved file. Its formats are described in docs/saved-format.md."""
