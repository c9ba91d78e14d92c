"""The errors that are particular to this library."""

from typing import SupportsInt


class ModelError(ValueError):
    """A model is outside the contract, or its prior settings are not valid."""


class MissingSettingsError(ModelError):
    """Some settings of a model have no value. `needs` says which, without advice."""

    def __init__(self, *names: str) -> None:
        super().__init__(*names)
        self.needs = f"The model needs {' and '.join(names)}."

    def __str__(self) -> str:
        example = ", ".join(f"{name!r}: ..." for name in self.args)
        return f"{self.needs} Pass prior={{{example}}}."


class FitError(ValueError):
    """No posterior was found for the data, even when tried harder. Nothing has changed."""


class RowError(ValueError):
    """One row of the input is bad. The message is `before`, the row's name, and `after`."""

    def __init__(self, before: str, row: SupportsInt, after: str) -> None:
        super().__init__(before, int(row), after)
        self.before, self.row, self.after = before, int(row), after

    def naming(self, row: str) -> str:
        """Return the message with another name for the row, such as a file's reader would use."""
        message = f"{self.before}{row}{self.after}"
        return message[0].upper() + message[1:]

    def __str__(self) -> str:
        return self.naming(f"row {self.row}")


class ImpossibleRowError(RowError, FitError):
    """No posterior was found, and one row has no likelihood under the prior's draws."""
