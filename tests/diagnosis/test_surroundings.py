import os
import socket

import pytest

from fpgaplugin.cache import uevents
from fpgaplugin.config import Api
from fpgaplugin.diagnosis import surroundings
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.service import status_of
from tests.support.trees import write


@pytest.fixture
def examine(config):
    """The findings by their check."""

    async def examine(**settings):
        findings = await surroundings.examine_surroundings(
            await status_of(config(**settings)), config(**settings)
        )
        assert all(finding.fix for finding in findings if finding.severity != "ok")
        return {finding.reason: finding for finding in findings}

    return examine


def problems(findings):
    return {check for check, finding in findings.items() if finding.severity == "problem"}


async def test_a_kubelet_that_is_absent_or_has_left_only_its_socket(root, examine):
    assert problems(await examine()) == {"kubelet", "pod-resources"}
    write(root, {"device-plugins": None})
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(root / "device-plugins/kubelet.sock"))
    findings = await examine(pod_resources_socket=False)
    assert problems(findings) == {"kubelet"}
    assert "refused" in findings["kubelet"].cause


async def test_a_resource_that_no_daemon_serves_is_noted(root, node, serve, examine):
    node.plug()
    async with StandInKubelet.running(root) as kubelet:
        assert (await examine())["not-served"].severity == "note"
        async with serve():
            await kubelet.until(lambda: kubelet.view)
            findings = await examine(state_dir=root / "state", cdi=True)
    assert "not-served" not in findings
    assert not problems(findings)


async def test_dra_needs_the_registry_folder_and_cdi_but_no_kubelet_socket(root, examine):
    settings = {"api": Api.DRA, "pod_resources_socket": False}
    write(root, {"cdi": "a file"})
    findings = await examine(**settings)
    assert problems(findings) == {"kubelet", "no-cdi-spec"}
    assert "plugins_registry" in findings["kubelet"].cause
    (root / "cdi").unlink()
    write(root, {"plugins_registry": None})
    findings = await examine(**settings)
    assert not problems(findings)
    assert "--api dra" in findings["not-served"].fix
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.bind(str(root / "plugins_registry/fpga.fpgaplugin.io.sock"))
        daemon.listen()
        assert "not-served" not in await examine(**settings)


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"state": "a file"}, "Not a directory"),
        ({"state/cordons/a.json": "{"}, "a.json is damaged"),
        ({"state/holds/b.json": '{"version": 99}'}, "b.json is from a newer"),
    ],
)
async def test_damage_to_the_state_folder(root, examine, files, cause):
    write(root, files)
    finding = (await examine(state_dir=root / "state"))["state-folder"]
    assert finding.severity == "problem"
    assert cause in finding.cause


async def test_a_state_folder_that_is_full_or_read_only(root, examine, monkeypatch):
    full = os.statvfs_result((4096, 4096, 100, 0, 0, 100, 50, 50, 0, 255))
    monkeypatch.setattr(os, "statvfs", lambda path: full)
    assert "is full" in (await examine(state_dir=root))["state-folder"].cause
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    assert "read-only" in (await examine(state_dir=root))["state-folder"].cause


async def test_uevents_that_cannot_be_heard(root, examine, monkeypatch):
    def without_libudev():
        raise ImportError("No library named udev")

    write(root, {"uid_map": "0 100000 65536\n"})
    monkeypatch.setattr(surroundings, "_UID_MAP", root / "uid_map")
    monkeypatch.setattr(uevents, "open_monitor", lambda: None)
    assert "user namespace" in (await examine())["uevents"].cause
    monkeypatch.setattr(uevents, "open_monitor", without_libudev)
    assert "No library named udev" in (await examine())["uevents"].cause
