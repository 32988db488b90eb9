"""From one pod's end to the next one's start, under `--clean=wipe`."""

import json
import subprocess

import pytest

from tests.e2e.stack.kubelet import eventually
from tests.e2e.stack.node import FILES, examine, nodes_of, xrt_smi
from tests.e2e.xrt import xclbins
from tests.support.api_server import ApiServer

SECRET = b"the last tenant's data"
# The start of the memory, the middle of a bank, and the end.
PLACES = 0, 0x1_2345_6789, 16 * 2**30 - len(SECRET)


@pytest.fixture
def server(root, node):
    """The daemon has a store, and so reads each pod. The kubelet knows of no API server."""
    with ApiServer.running(root) as server:
        yield server
    node.serve()


def leave_a_lower_render_number_free(node, card):
    """The card's next reset then renumbers it."""
    card.unbind(card.user)
    eventually(lambda: card.id not in node.kubelet.healthy())
    subprocess.run(["modprobe", "vgem"], check=True)  # which takes the number
    card.bind(card.user)
    subprocess.run(["modprobe", "--remove", "vgem"], check=True)
    node.offers(card)


def test_the_next_pod_finds_the_blank_xclbin_and_zeros_under_a_new_render_number(
    root, node, server, tenant, taken, spare
):
    old_node = spare.render_node
    leave_a_lower_render_number_free(node, spare)
    first = node.create_pod().wait()
    assert nodes_of(first) == [spare.render_node] != [old_node]
    own = xclbins.build(FILES / "own.xclbin", banks=32)
    xrt_smi(first, "program", "--device", spare.id, "--user", own.path)
    for place in PLACES:
        spare.write(place, SECRET)
    assert [spare.read(place, len(SECRET)) for place in PLACES] == [SECRET] * 3
    resets = spare.set()["resets"], taken.set()["resets"]

    blank = xclbins.build(root / "store/blank.xclbin", banks=32)
    (root / "config.yaml").write_text(json.dumps({"cleaning": [{"blank": "blank"}]}))
    flags = f"--config={root}/config.yaml", f"--bitstream-dir={root}/store"
    node.serve("--clean=wipe", f"--kubeconfig={server.kubeconfig}", *flags)
    eventually(lambda: node.stage(spare), "leased")
    first.delete()
    eventually(lambda: node.stage(spare), "cleaning")
    second = node.create_pod()
    metadata = {"namespace": "default", "name": f"{second.name}-node"}
    spec = {"nodeName": "node", "containers": [{"name": "main"}]}
    server.put("pods", {"metadata": metadata, "spec": spec})
    second.wait()

    card = spare.set()
    assert (card["pages_with_data"], card["payload_sha256"]) == (0, blank.digest)
    assert (card["resets"] - 1, taken.set()["resets"]) == resets
    assert [spare.read(place, len(SECRET)) for place in PLACES] == [bytes(len(SECRET))] * 3
    assert nodes_of(second) == [spare.render_node] == [old_node]
    assert examine(second) == [spare.id]
    node.serve()  # before the pod's end, which would cost another wipe
