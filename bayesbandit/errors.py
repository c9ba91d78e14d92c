"""The errors that are particular to this library."""


class ModelError(ValueError):
    """A model is outside the contract, or its prior settings are not valid."""
