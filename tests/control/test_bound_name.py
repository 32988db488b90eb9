"""The control socket is bound through a descriptor, whose number is then used again."""

import os
from contextlib import contextmanager

from fpgaplugin.config import Config
from fpgaplugin.control import address
from fpgaplugin.control.server import serving_commands
from fpgaplugin.wire.sockets import is_listened_on
from tests.support.service import service


async def test_it_is_served_although_that_number_has_passed_to_a_file(root, node, monkeypatch):
    numbers = []

    @contextmanager
    def shortened(path):
        numbers.append(number := os.open(path.parent, os.O_PATH))
        yield f"/proc/self/fd/{number}/{path.name}"
        with open(__file__) as file:
            os.dup2(file.fileno(), number)

    monkeypatch.setattr(address, "shortened", shortened)
    config = Config(sysfs_root=node.sysfs, dev_root=node.dev, plugin_dir=root, state_dir=root)
    async with service(config) as served, serving_commands(served):
        assert is_listened_on(root / "control.sock")
    for number in numbers:
        os.close(number)
