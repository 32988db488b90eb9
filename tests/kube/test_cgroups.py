"""Which pods have processes, in the layouts of both cgroup versions and both drivers."""

import pytest

from fpgaplugin.kube.cgroups import running
from tests.support.trees import write

UID, OTHER = "0b5e7d2c-1111-4222-8333-444455556666", "f" * 32
SYSTEMD = UID.replace("-", "_")
LAYOUTS = [
    f"kubepods/pod{UID}",
    f"kubepods/besteffort/pod{UID}",
    f"pids/kubepods/burstable/pod{UID}",
    f"kubepods.slice/kubepods-pod{SYSTEMD}.slice",
    f"kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod{SYSTEMD}.slice",
    f"kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod{SYSTEMD}.slice",
]


@pytest.mark.parametrize("group", LAYOUTS)
@pytest.mark.parametrize(("count", "expected"), [("3\n", {UID}), ("0\n", set())])
def test_a_pod_runs_while_its_group_has_processes(root, group, count, expected):
    write(root, {f"{group}/pids.current": count})

    assert running(root, [UID, OTHER]) == expected


def test_a_group_that_keeps_no_count_is_taken_to_have_processes(root):
    write(root, {f"kubepods/pod{UID}": None, f"kubepods/pod{OTHER}": None})

    assert running(root, [OTHER]) == {OTHER}


def test_where_no_pod_can_be_seen_nothing_is_known(root):
    write(root, {"pids.current": "1\n", "kubepods/besteffort": None, "system.slice": None})

    assert running(root, [UID]) is None
    assert running(root / "absent", [UID]) is None
