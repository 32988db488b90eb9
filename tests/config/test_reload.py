import signal

import pytest

from fpgaplugin.config import ConfigError, Sources, last_good, live
from fpgaplugin.daemon import require_servable
from fpgaplugin.sim import NLB3
from fpgaplugin.sim.kubelet import StandInKubelet
from fpgaplugin.tasks import background
from tests.support.metrics import until_metric
from tests.support.names import AF0, AF3
from tests.support.trees import write
from tests.support.waiting import eventually

ALIAS = f"aliases: {{name: example.com/nlb3, function: {NLB3}}}\n"
WITH_A_TYPO = f"aliases: [{ALIAS.partition(':')[2]}, {{name: example.com/typo, model: x}}]\n"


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


async def test_a_restart_on_a_bad_file_falls_back_loudly_until_it_is_mended(root, node, serve):
    node.plug(function=NLB3)
    file = root / "etc/config.yaml"
    flags = "--config", file, "--state-dir", root / "state"
    write(root, {"etc/config.yaml": ""})
    async with StandInKubelet.running(root) as kubelet, serve(*flags):
        await kubelet.until(lambda: AF3 in kubelet.view)
        file.write_text(ALIAS)
        await eventually(
            lambda: [p.read_text() for p in root.glob("state/config/*.yaml")] == [ALIAS]
        )

    file.unlink()
    async with StandInKubelet.running(root) as kubelet, serve(*flags) as daemon:
        await daemon.logged("ERROR +starting on the last good config.*cannot read")
        await kubelet.until(lambda: kubelet.view.keys() == {"example.com/nlb3"})
        await until_metric(daemon, "config_last_reload_successful", 0)

        file.write_text("mode: af\n")
        await kubelet.until(lambda: AF3 in kubelet.view)
        await until_metric(daemon, "config_last_reload_successful", 1)


@pytest.mark.parametrize(
    ("api", "mistake"),
    [("host", "run-group: no-such-group"), ("device-plugin", "kubeconfig: /no/such/file")],
)
async def test_a_name_that_this_machine_lacks_does_not_stop_a_restart(root, serve, api, mistake):
    file = root / "config.yaml"
    flags = f"--api={api}", f"--config={file}", f"--state-dir={root}/state"
    flags += f"--cdi-dir={root}/cdi", f"--run-socket={root}/run.sock"
    file.write_text("ignore: x")
    async with serve(*flags) as daemon:
        await eventually(lambda: [*root.glob("state/config/*.yaml")])
        file.write_text(mistake)
        assert "keeping" in (await daemon.logged("keeping the last good|needs a restart"))[0]
    async with serve(*flags) as daemon:
        await daemon.logged(f"starting on the last good config.*{mistake.split()[-1]}")
        await daemon.logged("serving metrics")


def test_only_a_mistake_in_a_remembered_file_is_forgiven(root):
    file, state = root / "config.yaml", root / "state"
    flags = {"config": str(file)}
    file.write_text(f"state-dir: {state}\naliases: {{name: u55c, shell: x}}\n")
    with pytest.raises(ConfigError, match="needs a domain"):
        live.LiveConfig.remembering(Sources(flags), require_servable)

    last_good.remember(file, b"ignore: x", state)
    config = live.LiveConfig.remembering(Sources(flags), require_servable)
    assert (config.value.ignore, "needs a domain" in config.problem) == (("x",), True)

    for sources, complaint in (
        (Sources(flags | {"mode": "regoin"}), "--mode"),
        (Sources(flags, {"FPGAPLUGIN_HOLD_DOWN": "soon"}), "FPGAPLUGIN_HOLD_DOWN"),
        (Sources({"config": f"{file}l", "state-dir": str(state)}), "cannot read"),
    ):
        with pytest.raises(ConfigError, match=complaint):
            live.LiveConfig.remembering(sources, require_servable)

    last_good.remember(file, b"since-removed: x", state)
    with pytest.raises(ConfigError, match="needs a domain"):
        live.LiveConfig.remembering(Sources(flags), require_servable)


async def test_a_file_that_the_daemon_could_not_start_on_is_not_kept_as_good(root):
    file = root / "config.yaml"
    sources = Sources({"config": str(file), "state-dir": str(root / "state")})
    file.write_text("ignore: x")
    config = live.LiveConfig.remembering(sources, require_servable)
    async with background() as tasks:
        tasks.start("config", config.run())
        await eventually(lambda: [*root.glob("state/config/*.yaml")])
        file.write_text("publish: labels")
        config.reload()
        await eventually(lambda: config.problem)

    restarted = live.LiveConfig.remembering(sources, require_servable)
    assert (restarted.value.ignore, "node's name" in restarted.problem) == (("x",), True)


async def test_a_change_of_mode_that_drops_an_alias_warns_and_leaks_no_card(root, node, serve):
    node.plug(function=NLB3)
    file = root / "etc/config.yaml"
    write(root, {"etc/config.yaml": ALIAS + "require-alias: true\n"})
    async with StandInKubelet.running(root) as kubelet, serve("--config", file) as daemon:
        await kubelet.until(lambda: kubelet.view.keys() == {"example.com/nlb3"})
        await until_metric(daemon, "alias_devices", 1, alias="example.com/nlb3")

        file.write_text(file.read_text().replace(ALIAS, WITH_A_TYPO))
        await daemon.logged("WARNING the alias example.com/typo names no device$")

        file.write_text(file.read_text() + "mode: region\n")
        await daemon.logged("WARNING the alias example.com/nlb3 names no device: it goes by func")
        await daemon.logged("is not offered .ignored: no alias names it")
        await until_metric(daemon, "alias_devices", 0, alias="example.com/nlb3")
        await kubelet.until(lambda: not kubelet.view)
