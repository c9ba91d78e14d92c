"""The errors that are particular to this library."""


class ModelError(ValueError):
    """A model is outside the contract, or its prior settings are not valid."""


class FitError(ValueError):
    """No posterior was found for the data, even when tried harder. Nothing has changed."""
