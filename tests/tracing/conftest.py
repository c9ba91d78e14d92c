import numpyro
import pytest


@pytest.fixture(autouse=True)
def _unvalidated():
    """Models are traced without NumPyro's checks of arguments."""
    with numpyro.validation_enabled(False):
        yield
