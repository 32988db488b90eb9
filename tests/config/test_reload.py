import signal

from fpgaplugin.config import Sources, live
from fpgaplugin.sim import NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.tasks import background
from tests.support.metrics import until_metric
from tests.support.names import AF0, AF3
from tests.support.trees import write
from tests.support.waiting import eventually

ALIAS = f"aliases: {{name: example.com/nlb3, function: {NLB3}}}\n"


def project(folder, generation, text):
    """Update a folder as the kubelet updates a mounted ConfigMap."""
    write(folder, {f"..{generation}/config.yaml": text})
    (folder / "..data_tmp").symlink_to(f"..{generation}")
    (folder / "..data_tmp").replace(folder / "..data")
    if not (folder / "config.yaml").is_symlink():
        (folder / "config.yaml").symlink_to("..data/config.yaml")


async def test_a_configmap_change_applies_and_disturbs_no_other_resource(root, node, serve):
    node.plug(), node.plug(function=NLB3)
    project(root / "etc", 1, "")
    async with (
        StandInKubelet.running(root) as kubelet,
        serve("--config", root / "etc/config.yaml") as daemon,
    ):
        await kubelet.until(lambda: kubelet.view.keys() == {AF0, AF3})
        told = set()
        kubelet.on_list = lambda resource, _: told.add(resource)

        project(root / "etc", 2, ALIAS + "ignore: typo\nstate-dir: /elsewhere\n")

        await kubelet.until(lambda: kubelet.view.keys() == {AF0, "example.com/nlb3"})
        assert (AF0 in told, kubelet.registrations) == (False, 3)
        await daemon.logged("state-dir has changed in the config file, and needs a restart")
        await daemon.logged("the pattern 'typo' matches no device")
        await until_metric(daemon, "unmatched_patterns", 1)


async def test_a_bad_or_missing_file_leaves_the_last_good_config(root, node, serve):
    node.plug(function=NLB3)
    file = root / "etc/config.yaml"
    write(root, {"etc/config.yaml": ALIAS})
    async with StandInKubelet.running(root) as kubelet, serve("--config", file) as daemon:
        await kubelet.until(lambda: kubelet.view.keys() == {"example.com/nlb3"})

        file.write_text("mode: af\nignor: x\n")
        await daemon.logged("keeping the last good config: .*line 2: unknown key 'ignor'")
        await until_metric(daemon, "config_last_reload_successful", 0)
        file.unlink()
        await daemon.logged("keeping the last good config: cannot read")
        assert kubelet.view.keys() == {"example.com/nlb3"}

        file.write_text("temperature-limit: 40\n")
        await kubelet.until(lambda: kubelet.view == {AF3: {"dfl-port.0": "Unhealthy"}})
        await until_metric(daemon, "config_last_reload_successful", 1)


async def test_sighup_reloads_a_file_that_no_watch_sees(root, node, serve):
    node.plug()
    write(root, {"far/real.yaml": "", "etc": None})
    (root / "etc/config.yaml").symlink_to(root / "far/real.yaml")
    async with (
        StandInKubelet.running(root) as kubelet,
        serve("--config", root / "etc/config.yaml") as daemon,
    ):
        await kubelet.until(lambda: AF0 in kubelet.view)

        (root / "far/real.yaml").write_text("ignore: 12:00.0")
        daemon.process.send_signal(signal.SIGHUP)

        await kubelet.until(lambda: not kubelet.view)


async def test_a_file_that_is_still_being_written_is_not_taken_for_empty(root, monkeypatch):
    monkeypatch.setattr(live, "_RECHECK_INTERVAL", 0.001)
    monkeypatch.setattr(live, "_SETTLE", 0)
    write(root, {"config.yaml": "ignore: x"})
    config, reads = live.LiveConfig(Sources({"config": str(root / "config.yaml")})), []
    read = config._read
    monkeypatch.setattr(config, "_read", lambda: reads.append(1) or read())
    async with background() as tasks:
        tasks.start("config", config.run())
        await eventually(lambda: len(reads) > 2)
        with (root / "config.yaml").open("w"):
            reads.clear()
            await eventually(lambda: len(reads) > 20)
            assert config.value.ignore == ("x",)

        await eventually(lambda: config.value.ignore == ())
