"""What docs/upgrading.md and docs/quotas.md promise."""

import json
from pathlib import Path

import pytest

from fpgaplugin.sim import INTERFACE, NLB0, NLB3
from tests.bitstreams.files import OTHER_INTERFACE
from tests.e2e.chart import CHART, CommandError, output
from tests.e2e.cluster.kubernetes import eventually, kubectl
from tests.e2e.cluster.manual import blocks, follow
from tests.e2e.cluster.simulated import FUNCTION, REGION, usable_nodes
from tests.e2e.cluster.test_dra import claiming_pod, example, offered

SPECS = Path("/var/run/cdi")


def upgrade(*flags):
    """Return all that Helm prints, since the logs of hooks go to stderr."""
    command = "helm", "upgrade", "fpgaplugin", CHART, "--reuse-values", *flags
    return output("sh", "-c", '"$@" 2>&1', "sh", *command)


def test_a_bad_config_is_refused_and_one_forced_through_is_survived(cluster, node, plugin):
    node.plug()
    plugin.install(config={"aliases": [{"name": "example.com/nlb0", "function": NLB0}]})
    eventually(cluster.allocatable, {"example.com/nlb0": 1})
    config_map = "/api/v1/namespaces/fpgaplugin/configmaps/fpgaplugin"
    before = cluster.get(config_map)
    mistake = '--set-json=config.aliases=[{"name": "u55c", "shell": "xilinx_u55c_*"}]'

    with pytest.raises(CommandError, match="'u55c' is not valid"):
        upgrade(mistake)
    assert cluster.get(config_map) == before

    upgrade(mistake, "--no-hooks")
    plugin.restart()
    assert "starting on the last good config" in plugin.pod.logs()
    assert plugin.samples("fpgaplugin_config_last_reload_successful")[0].value == 0
    cluster.create_pod("tenant", {"example.com/nlb0": 1}).wait()


def test_the_quota_recipe_holds_through_a_change_of_mode(cluster, node, plugin, request):
    alias, (recipe,) = "example.com/arria10", blocks("docs/quotas.md")
    node.plug(), node.plug(), node.plug(interface=OTHER_INTERFACE, function=NLB3)
    request.addfinalizer(lambda: kubectl("delete", "--ignore-not-found", "resourcequota/fpgas"))
    plugin.install()
    follow(recipe.replace("team-a", "default"))
    plugin.restart()  # saves waiting a minute for the kubelet to bring the new file
    eventually(cluster.allocatable, {alias: 2})
    first = cluster.create_pod("first", {alias: 1}).wait()

    aliases = [{"name": "example.com/f", "function": NLB0}, {"name": alias, "interface": INTERFACE}]
    said = upgrade("--set=mode=region", f"--set-json=config.aliases={json.dumps(aliases)}")
    assert "the alias example.com/f can name no device" in said
    plugin.wait_ready()
    eventually(lambda: sorted(plugin.faults().values()), ["held", "ignored"])
    eventually(cluster.allocatable, {alias: 1})
    with pytest.raises(CommandError, match="exceeded quota"):
        cluster.create_pod("second", {alias: 1})
    cluster.create_pod("by-own-name", {REGION: 1}).wait_unschedulable()
    assert usable_nodes(first) == {"dfl-port.0"}


def test_a_node_moves_to_dra_by_its_label(cluster, node, plugin, request):
    def daemons():
        ready = (p for p in cluster.pods("fpgaplugin") if p.container().get("ready"))
        return [pod.name.rpartition("-")[0] for pod in ready]

    move, finish = blocks("docs/upgrading.md")
    request.addfinalizer(lambda: kubectl("label", "nodes", "--all", "fpgaplugin.io/group-"))
    node.plug()
    plugin.install()
    holder = cluster.create_pod("holder", {FUNCTION: 1}).wait()
    spare = node.plug(function=NLB3)

    follow(move.replace("worker-1", cluster.node_name))
    eventually(daemons, ["fpgaplugin-next"])
    eventually(lambda: offered(cluster), {spare: NLB3})
    eventually(cluster.allocatable, {})
    claimant = claiming_pod(cluster, "claimant", example("selected")[0]).wait()

    follow(finish)
    assert (
        kubectl("get", "-n", "fpgaplugin", "daemonsets", "-oname") == "daemonset.apps/fpgaplugin\n"
    )
    eventually(daemons, ["fpgaplugin"])
    assert [usable_nodes(pod) for pod in (holder, claimant)] == [{"dfl-port.0"}, {"dfl-port.1"}]
    claimant.delete()
    assert "removes the DRA driver" not in upgrade()
    assert "removes the DRA driver" in upgrade("--set=api=device-plugin")


def test_uninstall_waits_for_claims_and_then_leaves_nothing(cluster, node, plugin):
    def published():
        metadata = cluster.node()["metadata"]
        return {key for key in metadata["labels"] | metadata["annotations"] if "fpgaplugin" in key}

    node.plug(function=NLB3)
    plugin.install(api="dra", publish={"labels": True, "topology": True})
    claimant = claiming_pod(cluster, "claimant", example("selected")[0]).wait()
    eventually(lambda: published() >= {"fpgaplugin.io/present", "fpgaplugin.io/topology"})

    with pytest.raises(CommandError, match="would stay Terminating: default/claimant;"):
        output("helm", "uninstall", "fpgaplugin")
    assert "uninstall" not in kubectl("get", "clusterroles,clusterrolebindings", "-oname")
    revision = output("helm", "history", "fpgaplugin").splitlines()[-1].split()[0]
    output("helm", "rollback", "fpgaplugin", revision)
    upgrade()

    assert list(SPECS.glob("fpgaplugin*"))
    claimant.delete()
    assert "is drained" in plugin.run("drain", "dfl-port.0", "--timeout=90s")
    output("helm", "uninstall", "fpgaplugin")
    assert (published(), list(SPECS.glob("fpgaplugin*"))) == (set(), [])
    assert "fpgaplugin" not in kubectl("get", "clusterroles,clusterrolebindings", "-oname")
    eventually(lambda: cluster.get("/api/v1/namespaces/fpgaplugin"), None)
