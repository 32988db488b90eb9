"""What has to be made of a node with one card of each model that the XRT rig has.

The `xrt` suite holds the live drivers to this, and `make test` a snapshot of them.
"""

from tests.e2e.xrt.cards import CHIPS
from tests.support.pci_trees import U30, U55C, U250

BASE = "amd.com/xilinx_u250_gen3x16_base_4-0"
F1 = "amd.com/xilinx_aws-vu9p-f1_shell-v04261818_201920_3-43981"

#: By the rig's name: the model, the resource, the reason, and words that only its cure has.
EXPECTED = {
    "u55c": ("Alveo U55C", U55C, None, None),
    "u55c-user": ("Alveo U55C", None, "not-ready", "mpd"),
    "u55c-recovery": ("Alveo U55C", None, "factory-image", "program --base --device {management}"),
    "u55c-no-firmware": ("Alveo U55C", None, "not-ready", f"/lib/firmware/xilinx/{'5a' * 16}"),
    "u30": ("Alveo U30", U30, None, None),
    "u30-half": ("Alveo U30", U30, "incomplete", "bifurcation in the BIOS"),
    "u250": ("Alveo U250", U250, None, None),
    "u250-base": ("Alveo U250", BASE, "incomplete", "program --shell FILE --device {management}"),
    "u250-user": ("Alveo U250", U250, "not-ready", "mpd"),
    "u250-golden": ("Alveo U250", None, "factory-image", "program --base --device {management}"),
    "f1": ("AWS F1", F1, "not-ready", "mpd"),
}


def assert_diagnosed(devices, findings, models=EXPECTED):
    """Given the JSON of `list`, and that of `doctor` about cards."""
    present = {name: chips for name, chips in CHIPS.items() if name in models}
    listed = {d["id"]: (d["model"], d["resource"], d["reason"]) for d in devices}
    assert listed == {chips[0].id: EXPECTED[name][:3] for name, chips in present.items()}, listed

    assert [finding["subject"] for finding in findings] == sorted(listed), findings
    for (name, chips), finding in zip(present.items(), findings, strict=True):
        *_, reason, words = EXPECTED[name]
        assert finding["reason"] == (reason or "healthy"), finding
        assert not words or words.format(management=chips[0].management) in finding["fix"], finding
