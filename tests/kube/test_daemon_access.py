"""The real daemon, with access to a stand-in API server."""

import asyncio
import json
import subprocess

import pytest

from fpgaplugin.kube.node_mode import ANNOTATION
from fpgaplugin.sim.daemon import clean_environment
from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.commands import FPGAPLUGIN
from tests.support.metrics import until_metric
from tests.support.names import AF0, REGION


@pytest.fixture
def access(server):
    return f"-kubeconfig={server.kubeconfig}", "-node-name=node-1"


def annotate(server, mode):
    server.put("nodes", {"metadata": {"name": "node-1", "annotations": {ANNOTATION: mode}}})


async def test_the_annotation_outranks_the_flag_from_the_first_list(
    root, node, server, access, serve
):
    node.plug()
    annotate(server, "regiondevel")
    async with StandInKubelet.running(root) as kubelet, serve(*access, "-mode=af") as daemon:
        await kubelet.until(lambda: kubelet.view)
        assert list(kubelet.view) == [REGION]
        await daemon.logged("region-devel mode, id naming")
    assert not any(AF0 in line for line in daemon.log)


async def test_the_annotation_can_be_turned_off_where_the_node_is_readable(
    root, node, server, access, serve
):
    node.plug()
    annotate(server, "regiondevel")
    flags = *access, "--publish=labels", "--node-mode-annotation=false"
    async with StandInKubelet.running(root) as kubelet, serve(*flags):
        await kubelet.until(lambda: kubelet.view)
        assert list(kubelet.view) == [AF0]


async def test_a_silent_api_server_delays_the_mode_and_not_the_devices(
    root, node, server, access, serve
):
    node.plug()
    annotate(server, "region")
    server.fail(None, times=1)
    server.fail(503)
    async with StandInKubelet.running(root) as kubelet, serve(*access):
        await kubelet.until(lambda: AF0 in kubelet.view)
        server.recover()
        await kubelet.until(lambda: REGION in kubelet.view)


def test_a_bad_mode_in_the_annotation_is_fatal(server, access, cli):
    annotate(server, "regoin")
    done = cli("serve", *access)
    assert done.returncode == 2
    assert f"{ANNOTATION} is 'regoin': choose from af, region, region-devel" in done.stderr


async def test_devices_are_served_whatever_the_api_server_refuses(
    root, node, server, access, serve
):
    node.plug()
    server.fail(403, "get", times=1)
    server.fail(403, "patch")
    flags = *access, "--publish=labels"
    async with StandInKubelet.running(root) as kubelet, serve(*flags) as daemon:
        await daemon.logged("INFO +staying in af mode.*permission 'get' on 'nodes'")
        await daemon.logged("WARNING updating the Node failed.*permission 'patch' on 'nodes'")
        await until_metric(daemon, "publication_failing", 1, target="node")
        await kubelet.until(lambda: AF0 in kubelet.view)
        assert (await kubelet.allocate(AF0, "dfl-port.0")).nodes

        server.recover()
        await until_metric(daemon, "publication_failing", 0, target="node")
    assert server.get("nodes", "node-1")["metadata"]["labels"]["fpgaplugin.io/count"] == "1"


@pytest.mark.parametrize("metadata", [None, {"annotations": {ANNOTATION: 7}}, {"annotations": 7}])
async def test_a_node_that_makes_no_sense_does_not_stop_the_daemon(server, access, serve, metadata):
    server.fail(200, "get", body=json.dumps({"metadata": metadata}).encode())
    async with serve(*access) as daemon:
        await daemon.logged("WARNING staying in af mode")
        await daemon.logged("af mode, id naming")


@pytest.mark.parametrize("command", ["list", "doctor", "topology"])
def test_commands_beside_the_daemon_follow_the_annotation(node, server, cli, command):
    node.plug()
    annotate(server, "region")
    file = node.root / "config.yaml"
    file.write_text(f"kubeconfig: {server.kubeconfig}\nnode-name: node-1\n")
    assert REGION in cli(command, "--config", file, "-o", "json").stdout

    file.write_text(f"{file.read_text()}node-mode-annotation: off\n")
    assert AF0 in cli(command, "--config", file, "-o", "json").stdout


async def test_watch_follows_the_annotation(node, server):
    node.plug()
    annotate(server, "region")
    environ = {"FPGAPLUGIN_KUBECONFIG": str(server.kubeconfig), "NODE_NAME": "node-1"}
    flags = "-ojson", f"--sysfs-root={node.sysfs}", f"--dev-root={node.dev}"
    watch = await asyncio.create_subprocess_exec(
        *FPGAPLUGIN, "watch", *flags, stdout=subprocess.PIPE, env=clean_environment() | environ
    )
    try:
        assert list(json.loads(await watch.stdout.readline())["added"]) == [REGION]
    finally:
        watch.terminate()
        await watch.communicate()


def test_publishing_says_what_it_lacks(access, cli):
    for given, said in zip(access, ["needs this node's name", "no access"], strict=True):
        done = cli("serve", "--publish=events", given)
        assert (done.returncode, said in done.stderr) == (2, True), done.stderr
