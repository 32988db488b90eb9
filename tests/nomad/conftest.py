import pytest

from tests.nomad.plugin import Plugin


@pytest.fixture
def launch(root, node):
    """``async with launch(**options) as plugin`` runs the real executable on ``node``."""
    defaults = {
        "sysfs_root": str(node.sysfs),
        "dev_root": str(node.dev),
        "fingerprint_period": "50ms",
    }
    return lambda **options: Plugin.running(root, defaults | options)
