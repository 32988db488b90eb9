import pytest

from fpgaplugin.drivers.linux import sysfs
from fpgaplugin.drivers.linux.polled import Polled


@pytest.fixture
def opened(monkeypatch):
    """The path of every attribute that is read."""
    paths, read_bytes, poll = [], sysfs.read_bytes, Polled.read

    def spy(path, *size):
        paths.append(path)
        return read_bytes(path, *size)

    monkeypatch.setattr(sysfs, "read_bytes", spy)
    monkeypatch.setattr(Polled, "read", lambda self: paths.append(self.path) or poll(self))
    return paths
