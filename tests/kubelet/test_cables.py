"""A card's own cable, through the real daemon and a stand-in kubelet."""

import json

from fpgaplugin.sim.kubelet import StandInKubelet
from tests.support.cables import plug_cable, unplug_cable
from tests.support.pci_trees import U55C, function, remove, user
from tests.support.trees import write
from tests.support.waiting import eventually

A, B, BARE = "0000:3b:00.1", "0000:5e:00.1", "0000:3b:00.0"
WELL = {U55C: {A: "Healthy", B: "Healthy"}}


def two_cards(root):
    """Return the nodes of the first one's cable."""
    for number, address in enumerate((A, B)):
        user(root, address, 128 + number, files={"xmc.u.9/serial_num": f"XFL{number}\n"})
    plug_cable(root, 2, "XFL1", 3, 4)
    return plug_cable(root, 1, "XFL0", 2, 0)


def swap_ttys(root):
    unplug_cable(root, 1), unplug_cable(root, 2)
    plug_cable(root, 2, "XFL1", 4, 0)
    return plug_cable(root, 1, "XFL0", 5, 4)


def paths(*names):
    return [f"/dev/{name}" for name in names]


async def test_a_card_whose_cable_takes_a_granted_path_is_withheld(root, serve):
    cable = two_cards(root)
    async with StandInKubelet.running(root) as kubelet, serve("--jtag") as daemon:
        await kubelet.until(lambda: kubelet.view == WELL)
        grant = await kubelet.allocate(U55C, A)
        assert [node.host_path for node in grant.nodes][1:] == [f"/dev/{name}" for name in cable]
        swap_ttys(root)
        await daemon.logged(f"{B} is Unhealthy .*stale-path: /dev/ttyUSB1")


async def test_the_cdi_spec_follows_a_cable(root, serve):
    def spec():
        devices = json.loads((root / "cdi/fpgaplugin.io-fpga.json").read_text())["devices"]
        edits = (d["containerEdits"] for d in devices if d["name"] == "0000-3b-00.1-port0")
        return [node["path"] for each in edits for node in each["deviceNodes"]]

    cable, flags = two_cards(root), ("--jtag", "--cdi", f"--cdi-dir={root}/cdi")
    async with StandInKubelet.running(root) as kubelet, serve(*flags):
        await kubelet.until(lambda: kubelet.view == WELL)
        await kubelet.allocate(U55C, A)
        assert spec() == paths("dri/renderD128", *cable)
        cable = swap_ttys(root)
        await eventually(lambda: any(root.glob("cdi/*.json")) and cable[-1] in str(spec()))
        await eventually(lambda: spec() == paths("dri/renderD128", *cable))
        unplug_cable(root, 1)
        await eventually(lambda: spec() == paths("dri/renderD128"))
        assert kubelet.view[U55C][A] == "Healthy"


async def test_a_pair_outlasts_the_shell_and_the_daemon(root, serve, cli):
    cable = two_cards(root)
    write(root, {"config.yaml": "jtag: true\ncustom-cards: [{resource: a.com/b, driver: xdma}]"})
    flags = f"--config={root}/config.yaml", f"--state-dir={root}/state"
    async with serve(*flags):
        await eventually(lambda: len([*root.glob("state/cables/*.json")]) == 2)
    remove(root, A), unplug_cable(root, 2)
    function(root, BARE, "10ee:903f", "xdma", {"x/uevent": "DEVNAME=xdma0"}, ["xdma0"])
    async with StandInKubelet.running(root) as kubelet, serve(*flags):
        await kubelet.until(lambda: "a.com/b" in kubelet.view)
        grant = await kubelet.allocate("a.com/b", BARE)
        assert [node.container_path for node in grant.nodes] == paths("xdma0", *cable)
        listed = json.loads(cli("list", "-o", "json", *flags).stdout)["devices"]
    assert {device["id"]: device["cable"] for device in listed if device["resource"]} == {
        BARE: {"serial": "XFL0", "paired_by": "memory", "usb_port": "1-1"},
        B: {"serial": "XFL1", "paired_by": "serial", "usb_port": None},
    }
    assert "XFL0 at usb 1-1 (memory)" in cli("list", *flags).stdout
    assert "no USB cable has the serial number 'XFL1'" in cli("doctor", *flags).stdout


def test_doctor_notes_a_stated_cable_that_is_in_no_grant(root, cli):
    two_cards(root)
    write(root, {"config.yaml": "cables: [{card: '3b:00.0', serial: XFL0}]"})
    config = f"--config={root}/config.yaml"
    assert "turn --jtag on" in cli("doctor", config).stdout
    assert "in no grant" not in cli("doctor", config, "--jtag").stdout
