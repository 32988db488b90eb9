import pytest
from click.testing import CliRunner

from fpgaplugin.cli import fpgaplugin


@pytest.fixture
def run(root, node):
    """In this process, since most of a command's time is spent starting."""
    folders = {"SYSFS_ROOT": "sys", "DEV_ROOT": "dev", "PLUGIN_DIR": "device-plugins"}
    folders |= {"BITSTREAM_DIR": "store", "STATE_DIR": "state"}
    environ = {f"FPGAPLUGIN_{name}": str(root / folder) for name, folder in folders.items()}

    def run(*arguments, status=0, sending=None):
        words = [*map(str, arguments)]
        result = CliRunner().invoke(fpgaplugin, words, sending, environ, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run
