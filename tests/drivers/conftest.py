import pytest

from fpgaplugin.drivers.linux import sysfs


@pytest.fixture
def opened(monkeypatch):
    """The path of every attribute that is read."""
    paths, read_bytes = [], sysfs.read_bytes

    def spy(path, *size):
        paths.append(path)
        return read_bytes(path, *size)

    monkeypatch.setattr(sysfs, "read_bytes", spy)
    return paths
