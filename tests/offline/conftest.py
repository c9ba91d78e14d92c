import pytest

from bayesbandit.offline.logs import read_log


@pytest.fixture
def read(tmp_path):
    """Write text or bytes to a file, and read that as a log."""

    def read(text, name="log.csv", **options):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_log(path, options.pop("arm", "arm"), options.pop("reward", "reward"), **options)

    return read
