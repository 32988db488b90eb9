"""The ways in and out: the manifest, the simulated trial, the swap from Intel's, uninstalling."""

import itertools
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pytest
import yaml

from fpgaplugin.sim import INTERFACE, NLB0
from tests.e2e import image as built
from tests.e2e.chart import CHART, DEPLOY, MANIFEST, CommandError, output
from tests.e2e.cluster.kubernetes import eventually, kubectl
from tests.e2e.cluster.manual import blocks, follow
from tests.e2e.cluster.simulated import FUNCTION, INTEL_FUNCTION, INTEL_REGION, usable_nodes

RUN_AS_XRT_IS = """
import os, sys
from fpgaplugin.config import Sources
from fpgaplugin.drivers.xrt import alone
prelude = sys.executable, "-I", alone.__file__, sys.argv[1]
host = Sources({}, os.environ).load().host
print(host.run(["sh", "-c", sys.argv[2]], 60, prelude=prelude).output)
"""


@pytest.fixture
def host_card():
    """Return a function that makes a card appear in the rig's own /sys and /dev."""
    nodes = {Path("/dev/intel-fpga-fme.0"): 0, Path("/dev/intel-fpga-port.0"): 1}
    attributes = {"fme.0/pr/interface_id": INTERFACE, "port.0/afu_id": NLB0}

    def plug():
        for name, text in attributes.items():
            path = Path(f"/sys/class/fpga/intel-fpga-dev.0/intel-fpga-{name}")
            path.parent.mkdir(parents=True)
            path.write_text(text)
        for path, minor in nodes.items():
            os.mknod(path, stat.S_IFCHR | 0o600, os.makedev(60, minor))

    output("mount", "-t", "tmpfs", "tmpfs", "/sys/class")
    yield plug
    output("umount", "--lazy", "/sys/class")
    for path in nodes:
        path.unlink(missing_ok=True)


def test_manifest_is_ready_with_no_fpga_and_serves_one_that_comes(cluster, host_card):
    namespace, *rest = yaml.safe_load_all(MANIFEST.read_text())
    # The Helm release of the other tests has the usual namespace.
    namespace["metadata"]["name"] = "applied"
    for each in rest:
        each["metadata"]["namespace"] = "applied"
    cluster.apply(namespace, *rest)

    (daemon,) = eventually(lambda: cluster.pods("applied"))
    eventually(lambda: daemon.condition("Ready").get("status"), "True")
    assert "CapEff:\t0000000000000000" in daemon.exec("cat", "/proc/1/status")
    assert daemon.exec("sh", "-c", "command -v cc gcc pip; ls /run/secrets 2>&-; true") == ""
    for folder in ("/", "/host/dev", "/host/sys/class"):
        with pytest.raises(CommandError, match="Read-only file system"):
            daemon.exec("touch", f"{folder}/probe")

    host_card()
    pod = cluster.create_pod("tenant", {FUNCTION: 1}).wait()
    assert usable_nodes(pod) == {"intel-fpga-port.0"}
    assert daemon.container()["restartCount"] == 0
    kubectl("delete", "-n", "applied", "daemonset/fpgaplugin", "--wait=false")


def test_only_programming_lets_the_plugin_open_a_card(host_card, plugin, tmp_path):
    host_card()
    for programming, answer in (("", "not permitted"), (str(tmp_path), "No such device")):
        plugin.install(mode="region", simulation={}, programming={"bitstreamDir": programming})
        with pytest.raises(CommandError, match=answer):
            plugin.pod.exec("bash", "-c", ": <>/host/dev/intel-fpga-fme.0")


def test_cleaning_sees_the_host_and_host_root_runs_its_programs(host_card, plugin, request):
    plugin.install(simulation={}, hostRoot=True, clean="reset")
    sight = "grep -hx kubelet /proc/[0-9]*/comm; find /host/sys/bus/pci/rescan -writable"
    assert plugin.pod.exec("sh", "-c", sight).split() == ["kubelet", "/host/sys/bus/pci/rescan"]
    host_card()
    renders = Path(tempfile.mkdtemp(dir="/dev"))
    request.addfinalizer(lambda: shutil.rmtree(renders))
    (renders / "own").touch(), (renders / "other").touch()
    script = f"""
        command -v busybox; touch /tmp/scratch; readlink /proc/self/fd/0; ls {renders}
        cat /sys/class/fpga/*/*port.0/afu_id; echo; test -w /sys/bus/pci/rescan && echo writable
        touch /probe; : <>/dev/intel-fpga-fme.0
    """
    said = plugin.pod.exec("python", "-c", RUN_AS_XRT_IS, f"/host/root{renders}/own", script)
    *found, written, opened = said.strip().splitlines()
    busybox = shutil.which("busybox", path="/usr/bin:/bin")
    assert found == [busybox, "/dev/null", "own", NLB0, "writable"]
    assert len([*renders.iterdir()]) == 2
    assert written.endswith("Read-only file system")
    assert opened.endswith("No such device or address")


@pytest.fixture
def moved_kubelet(image):
    root = "/var/lib/k0s/kubelet"
    output("env", f"CLUSTER_KUBELET_ARGS=--root-dir={root}", "cluster-kubelet", "restart")
    yield root
    output("cluster-kubelet", "restart")


def test_kubelet_folder_elsewhere(moved_kubelet, cluster, node, plugin):
    node.plug()
    plugin.install(kubelet={"rootDir": moved_kubelet})
    assert usable_nodes(cluster.create_pod("tenant", {FUNCTION: 1}).wait()) == {"dfl-port.0"}
    eventually(lambda: plugin.samples("fpgaplugin_device_holder", holder_pod="tenant"))


@pytest.fixture
def restricted():
    label = "pod-security.kubernetes.io/enforce"
    kubectl("label", "namespace/default", f"{label}=restricted")
    yield
    kubectl("label", "namespace/default", f"{label}-")


@pytest.mark.parametrize(
    ("mode", "nodes"),
    [("af", ["port.0"]), ("region", ["port.0"]), ("region-devel", ["port.0", "fme.0"])],
    ids=["af", "region", "region-devel"],
)
def test_example_runs_non_root_on_simulated_cards(cluster, plugin, restricted, mode, nodes):
    example = yaml.safe_load((DEPLOY / f"examples/{mode}.yaml").read_text())
    example["spec"]["template"]["spec"]["containers"][0]["image"] = os.environ["CLUSTER_IMAGE"]
    cluster.apply(example)
    shutil.rmtree("/run/fpgaplugin", ignore_errors=True)  # the cards of the case before
    plugin.install(mode=mode, cdi=True, simulation={"cards": 1})

    (pod,) = eventually(cluster.pods)
    pod.wait("Succeeded" if example["kind"] == "Job" else "Running")
    eventually(pod.logs, "".join(f"/dev/dfl-{name} is mine\n" for name in nodes))

    plugin.run("simulate", "plug", "/simulation")
    eventually(lambda: list(cluster.allocatable().values()), [2])


def test_a_change_of_config_reaches_the_running_pod(cluster, node, plugin):
    node.plug(), node.plug()
    plugin.install()
    eventually(cluster.allocatable, {FUNCTION: 2})
    before = plugin.pod.name

    change = "--reuse-values", "--set=config.ignore=dfl-port.0"
    output("helm", "upgrade", "fpgaplugin", CHART, *change)

    def after_a_sync():
        # A change to the pod saves waiting a minute for the kubelet to look at its volumes.
        kubectl("annotate", "-n", "fpgaplugin", "pod", before, "--overwrite", f"n={next(nudges)}")
        return cluster.allocatable()

    nudges = itertools.count()
    eventually(after_a_sync, {FUNCTION: 1})
    assert (plugin.pod.name, plugin.pod.container()["restartCount"]) == (before, 0)


def test_uninstall_and_swap_leave_a_pod_its_device(cluster, node, plugin):
    values = "--values", DEPLOY / "values-intel.yaml"
    node.plug()
    plugin.install(*values, cdi=True)
    holder = cluster.create_pod("holder", {INTEL_FUNCTION: 1}).wait()

    output("helm", "uninstall", "fpgaplugin")
    eventually(lambda: cluster.get("/api/v1/namespaces/fpgaplugin"), None)
    eventually(cluster.allocatable, {})
    assert not list(Path("/var/lib/kubelet/device-plugins").glob("fpga*"))
    assert "fpgaplugin" not in kubectl("get", "clusterroles,clusterrolebindings", "-oname")
    assert "/dev/dfl-port.0" in Path("/var/run/cdi/fpgaplugin.io-fpga.json").read_text()

    node.plug()
    plugin.install(*values, stateDir="")  # as after Intel's plugin, nothing is remembered
    newcomer = cluster.create_pod("newcomer", {INTEL_FUNCTION: 1}).wait()
    assert [usable_nodes(pod) for pod in (holder, newcomer)] == [{"dfl-port.0"}, {"dfl-port.1"}]
    assert holder.container()["restartCount"] == 0


@pytest.fixture
def docker(tmp_path):
    """The rig has neither Docker nor a registry, so this gives its own images the pushed names."""
    script = tmp_path / "docker"
    script.write_text(f'#!/bin/sh\n[ "$1" = build ] || ctr images tag --force {built.NAME} "$2"\n')
    script.chmod(0o755)
    busybox = os.environ["CLUSTER_IMAGE"], "docker.io/library/busybox:1.37"
    output("ctr", "images", "tag", "--force", *busybox)
    return script


def test_the_readmes_steps_work_as_written(cluster, host_card, plugin, docker, request):
    (steps,) = (block for block in blocks("README.md") if "helm install" in block)
    output("helm", "uninstall", "fpgaplugin", "--ignore-not-found", "--no-hooks")
    kubectl("delete", "--ignore-not-found", "namespace/fpgaplugin")
    request.addfinalizer(lambda: kubectl("delete", "--ignore-not-found", "job/fpga-af"))
    host_card()

    printed = follow(steps, PATH=f"{docker.parent}:{os.environ['PATH']}")
    assert FUNCTION in printed
    assert printed.endswith("/dev/intel-fpga-port.0 is mine\n")


def test_intels_node_annotation_overrides_the_mode(cluster, node, plugin, request):
    annotation = "fpga.intel.com/device-plugin-mode"
    kubectl("annotate", "node", cluster.node_name, f"{annotation}=regiondevel")
    request.addfinalizer(lambda: kubectl("annotate", "node", cluster.node_name, f"{annotation}-"))
    node.plug()
    plugin.install("--values", DEPLOY / "values-intel.yaml", networkPolicy={"enabled": True})

    pod = cluster.create_pod("tenant", {INTEL_REGION: 1}).wait()
    assert usable_nodes(pod) == {"dfl-port.0", "dfl-fme.0"}
