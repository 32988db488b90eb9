"""The kubelet's checkpoint, in the shape that Kubernetes 1.34 writes and in others."""

import base64
import json
import os
from pathlib import Path

import pytest

from fpgaplugin.files import write_atomically
from fpgaplugin.kube import checkpoint
from fpgaplugin.kube.checkpoint import CheckpointFile, parse
from fpgaplugin.kube.pod_resources import PodResources
from fpgaplugin.node.evidence import MOST_DEVICES
from fpgaplugin.node.lease import Binding, Name
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.wire import device_plugin_pb2 as api

DEV = Path("/host/dev")
OURS, THEIRS = "fpgaplugin.io/fpga=0000-12-00.0-port0", "example.com/gpu=0"
PORT = "0000:12:00.0-port0"


def entry(nodes=(), mounts=(), cdi=(), **fields):
    reply = api.Grants.Grant(
        nodes=[{"host_path": path} for path in nodes],
        mounts=[{"host_path": path} for path in mounts],
        cdi_devices=[{"name": name} for name in cdi],
    )
    return {
        "PodUID": "uid",
        "ContainerName": "main",
        "ResourceName": "example.com/fpga",
        "DeviceIDs": {"-1": ["a"]},
        "AllocResp": base64.b64encode(reply.SerializeToString()).decode(),
    } | fields


def content(entries):
    return json.dumps({"Data": {"PodDeviceEntries": entries}, "Checksum": 1}).encode()


@pytest.mark.parametrize(
    ("given", "binding", "ports", "nodes"),
    [
        ({"nodes": ["/dev/dri/renderD128"]}, Binding.PATH, set(), {"dri/renderD128"}),
        ({"nodes": ["/host/dev/a", "/dev/x/../b"]}, Binding.PATH, set(), {"a", "b"}),
        ({"mounts": ["/dev/a", "/dev", "/opt/xrt"]}, Binding.PATH, set(), {"a"}),
        ({"cdi": [OURS]}, Binding.CDI, {PORT}, set()),
        ({"cdi": [OURS, OURS.replace("port0", "management")]}, Binding.CDI, {PORT}, set()),
        ({"cdi": [OURS], "nodes": ["/dev/a"]}, Binding.UNKNOWN, {PORT}, {"a"}),
        ({"cdi": [THEIRS], "nodes": ["/dev/a"]}, Binding.UNKNOWN, set(), {"a"}),
        ({"cdi": [THEIRS]}, Binding.UNKNOWN, set(), set()),
        *(({"AllocResp": x}, Binding.UNKNOWN, set(), set()) for x in (None, 7, "A", "////", "é")),
    ],
)
def test_how_a_grant_is_bound(given, binding, ports, nodes):
    (found,) = parse(content([entry(**given)]), DEV)

    assert (found.name, found.pod) == (Name("example.com/fpga", "a"), "uid")
    assert (found.binding, found.ports, found.nodes) == (binding, ports, nodes)


def test_the_devices_of_one_grant_are_kin_across_numa_nodes():
    found = parse(content([entry(DeviceIDs={"0": ["a", "b"], "1": ["b", "c"]})]), DEV)

    assert {x.name.device_id: "".join(sorted(x.kin)) for x in found} == {
        "a": "bc",
        "b": "ac",
        "c": "ab",
    }


@pytest.mark.parametrize("entries", [None, []])
def test_an_empty_one(entries):
    assert parse(content(entries), DEV) == ()


@pytest.mark.parametrize(
    "unknown",
    [
        b"",
        b"\xff",
        b"[]",
        pytest.param(b"[" * 100_000, id="deep"),
        b'{"Data": {"Entries": []}}',
        content([entry()])[:-20],
        *map(content, ({}, "", 0, {"uid": entry()}, [entry(), None])),
        *(content([entry(DeviceIDs=x)]) for x in (["a"], {"0": "ab"}, {"0": [1]}, None)),
        *(content([entry(PodUID=x)]) for x in ("", None, "\ud800")),
    ],
)
def test_an_unknown_shape_is_not_taken_for_an_empty_one(unknown):
    with pytest.raises(ValueError):  # noqa: PT011 - the words are of whichever parser met it
        parse(unknown, DEV)


@pytest.mark.parametrize(("count", "kept"), [(MOST_DEVICES, MOST_DEVICES), (16_000, 0)])
async def test_shares_of_a_gpus_memory_are_not_taken_for_devices(root, count, kept):
    async with StandInKubelet.running(root, checkpoint=True) as kubelet:
        ids = [*map(str, range(count))]
        kubelet.pods.admit(("default", "a", "main"), "example.com/mib", ids, api.Grants.Grant())
        asker = PodResources(root / "pod-resources/kubelet.sock")
        answer = await asker.ask(30)
        await asker.close()
        read = await CheckpointFile(kubelet.plugin_dir, DEV).read()

    assert len(answer.holders) == len(read.allocations) == kept


async def test_each_writing_has_a_version_of_its_own(root):
    file = CheckpointFile(root, DEV)
    assert await file.read() is None

    write_atomically(root / checkpoint.NAME, content([entry()]))
    first = await file.read()
    assert await file.read() is first

    write_atomically(root / checkpoint.NAME, content([entry()]))
    second = await file.read()
    assert second.allocations == first.allocations != ()
    assert second.version != first.version


@pytest.mark.parametrize("kind", ["pipe", "large", "garbage"])
async def test_one_that_cannot_be_read_is_no_evidence_and_is_reported_once(root, caplog, kind):
    file, path = CheckpointFile(root, DEV), root / checkpoint.NAME
    path.write_bytes(content([entry()]))
    assert await file.read()
    path.unlink()
    if kind == "pipe":
        os.mkfifo(path)
    else:
        path.write_bytes(content([]).ljust(checkpoint.SIZE_LIMIT + 1) if kind == "large" else b"?")

    for time in (1, 2):
        os.utime(path, (time, time))
        assert await file.read() is None
    assert caplog.text.count("doing without the kubelet's checkpoint") == 1
