import json

import pytest

from fpgaplugin.cache import Device, PciFunction
from fpgaplugin.node.placement.topology import Level, distances, document, route
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.wire import device_plugin_pb2 as api
from tests.support.commands import ALONE
from tests.support.names import AF0
from tests.support.pci_trees import u30_chip
from tests.support.waiting import eventually

DRAWING = f"""\
NUMA node 0
└─ root complex pci0000:00
   ├─ root port 0000:00:01.0
   │  └─ switch 0000:10:00.0
   │     ├─ card 0000:12:00.0  PAC Arria 10 GX
   │     │  └─ dfl-port.0  {AF0}
   │     └─ card 0000:13:00.0  PAC Arria 10 GX
   │        └─ dfl-port.1  not offered
   └─ root port 0000:00:02.0
      └─ switch 0000:20:00.0
         └─ card 0000:22:00.0  PAC Arria 10 GX
            └─ dfl-port.2  {AF0}
NUMA node 1
└─ root complex pci0000:80
   └─ root port 0000:80:01.0
      └─ switch 0000:90:00.0
         └─ card 0000:92:00.0  PAC Arria 10 GX
            └─ dfl-port.3  {AF0}

#  CARD          0     1     2     3
0  0000:12:00.0  X     SW    RC    LINK
1  0000:13:00.0  SW    X     RC    NODE
2  0000:22:00.0  RC    RC    X     NODE
3  0000:92:00.0  LINK  NODE  NODE  X

X     the card itself
LINK  a direct link, from the config
SW    under one switch
RC    under one root complex
NODE  on different NUMA nodes, or not known to be closer
"""


def device(card, *ancestors, numa_node=None):
    pci = PciFunction(address=card, path="", numa_node=numa_node, ancestors=ancestors)
    common = {"resource": None, "fault": None, "ports": (), "nodes": (), "driver": "dfl"}
    return Device(id=card, key=card, card=card, pci=pci if ancestors else None, **common)


@pytest.fixture
def config(root, node):
    for slot in (0, 1, 2, 4):
        node.plug(slot=slot)
    file = root / "config.yaml"
    file.write_text('links: [["12:00.0", "0000:92:00.0"], ["12:00.0", "ee:00.0"]]')
    return file


def test_the_drawing(cli, config):
    done = cli("topology", "--config", config, "--ignore=dfl-port.1")
    assert done.stdout == DRAWING
    assert done.stderr == ALONE + "fpgaplugin: links: 0000:ee:00.0 is not a card of this node\n"


def test_json(cli, config):
    shown = json.loads(cli("topology", "--config", config, "-o", "json").stdout)
    assert (shown["version"], shown["links"]) == (1, [["0000:12:00.0", "0000:92:00.0"]])
    row = shown["distances"]["0000:12:00.0"]
    assert list(row.values()) == ["card", "switch", "root-complex", "link"]
    branch, kinds = shown["tree"][1], []
    while "children" in branch:
        kinds.append(branch["kind"])
        (branch,) = branch["children"]
    assert kinds == ["numa-node", "root-complex", "root-port", "switch"]
    assert branch["devices"] == [
        {
            "id": "dfl-port.3",
            "resource": AF0,
            "pci_address": "0000:92:00.0",
            "vendor": "intel",
            "model": "PAC Arria 10 GX",
        }
    ]


async def test_the_kubelet_is_told_the_closest_as_links_change(root, config, serve):
    ids = [f"dfl-port.{number}" for number in range(4)]
    question = api.PreferenceQuestions(containers=[{"available": ids, "size": 2}])
    async with StandInKubelet.running(root) as kubelet, serve("--config", config):

        async def prefers(*wanted):
            answer = await kubelet.call(AF0, "GetPreferredAllocation", question)
            return tuple(answer.containers[0].ids) == wanted

        await kubelet.until(lambda: list(kubelet.view.get(AF0, {}).values()) == ["Healthy"] * 4)
        assert await prefers("dfl-port.0", "dfl-port.3")
        config.write_text("links: []")
        await eventually(lambda: prefers("dfl-port.0", "dfl-port.1"))


async def test_an_unhealthy_or_unknown_device_is_chosen_only_if_required(root, node, serve):
    for fault in (None, "hot", None, None):
        node.plug(fault=fault)
    ids = [f"dfl-port.{number}" for number in range(4)]
    required = [[ids[0]], [ids[1]], ["gone"]]
    questions = [{"available": [*ids, "gone"], "required": one, "size": 2} for one in required]
    async with StandInKubelet.running(root) as kubelet, serve():
        await kubelet.until(lambda: len(kubelet.view.get(AF0, ())) == 4)
        asked = api.PreferenceQuestions(containers=questions)
        answer = await kubelet.call(AF0, "GetPreferredAllocation", asked)

    chosen = [list(each.ids) for each in answer.containers]
    assert chosen == [[ids[0], ids[2]], [ids[1], ids[0]], ["gone", ids[0]]]


def test_either_chip_of_a_u30_can_end_a_link(root, cli):
    for render, bus in enumerate(("12", "13", "22", "23"), 128):
        u30_chip(root, f"0000:{bus}:00.1", render, serial=f"card-{bus[0]}")
    (root / "config.yaml").write_text("links: [[13:00.1, 22:00.1]]")

    done = cli("topology", "--config", root / "config.yaml", "-o", "json")

    assert (json.loads(done.stdout)["links"], done.stderr) == (
        [["0000:12:00.0", "0000:22:00.0"]],
        ALONE,
    )


def test_a_cards_functions_are_one_card_and_any_of_them_can_end_a_link():
    above = "pci0000:3a", "0000:3a:00.0"
    devices = [device("0000:3b:00.1", *above), device("0000:3b:00.2", *above), device("region0")]
    assert distances(devices, [("0000:3b:00.1", "0000:3b:00.2")]) == {
        "0000:3b:00.0": {"0000:3b:00.0": Level.CARD, "region0": Level.NODE},
        "region0": {"0000:3b:00.0": Level.NODE, "region0": Level.CARD},
    }
    assert [len(top.get("devices", ())) for top in document(None, devices, [])["tree"]] == [0, 1]


def test_a_root_complex_below_another_has_root_ports_of_its_own():
    above = "pci0000:00", "0000:00:0e.0", "pci10000:e0", "10000:e0:06.0"
    assert route(device("10000:e1:00.0", *above, numa_node=0)) == (
        (Level.NUMA_NODE, "0"),
        (Level.ROOT_COMPLEX, "pci0000:00"),
        (Level.ROOT_COMPLEX, "pci10000:e0"),
        (Level.ROOT_PORT, "10000:e0:06.0"),
        (Level.CARD, "10000:e1:00.0"),
    )
