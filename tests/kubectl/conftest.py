import json
from types import SimpleNamespace

import pytest

from fpgaplugin.kubectl import commands
from tests.support.fleet import Fleet


@pytest.fixture(autouse=True)
def _no_other_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("SSL_CERT_FILE", "/dev/null")  # the system's authorities are slow to load
    for name in ("FORCE_COLOR", "NO_COLOR", "KUBECTL_FPGA_NAMESPACE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def fleet(tmp_path):
    with Fleet.running(tmp_path) as running:
        yield running


@pytest.fixture
def fpga(capsys):
    """``fpga("get cards")`` runs the command in this process, and checks its status."""

    def run(words, *more, status=0):
        code = commands.run([*words.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert code == status, out + err
        rows = [line.split() for line in out.splitlines()]
        return SimpleNamespace(out=out, err=err, rows=rows[1:], json=lambda: json.loads(out))

    return run
