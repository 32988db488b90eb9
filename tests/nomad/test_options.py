from pathlib import Path

import msgpack
import pytest

from fpgaplugin.cache import Mode
from fpgaplugin.config import Config, ConfigError
from fpgaplugin.frontends.nomad import options


def load(**block):
    return options.read(msgpack.packb(block)).load()


def test_an_empty_block_gives_the_daemons_defaults_and_a_slower_poll(monkeypatch):
    monkeypatch.setenv("FPGAPLUGIN_MODE", "region")
    shapes = options.schema().root.block.options
    assert shapes["fingerprint_period"].fallback.otherwise.constant.expression == '"5s"'
    assert load(**dict.fromkeys(shapes)) == Config(poll_interval=5)
    assert load(fingerprint_period="", mode=" ", match=[]) == Config(poll_interval=5)


def test_each_option_reaches_its_setting():
    assert load(
        mode="regiondevel",
        ignored_device_ids=["dfl-port.0", " 0000:3b:* "],
        match=["PAC*"],
        fingerprint_period="2",
        sysfs_root="/host/sys",
        dev_root="/host/dev",
        host_dev_root="/devices",
    ) == Config(
        mode=Mode.REGION_DEVEL,
        ignore=("dfl-port.0", "0000:3b:*"),
        match=("PAC*",),
        poll_interval=2,
        sysfs_root=Path("/host/sys"),
        dev_root=Path("/host/dev"),
        host_dev_root=Path("/devices"),
    )


def test_an_option_beats_the_file_only_if_it_is_set(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("mode: region\nignore: [a]\nmatch: [b]")
    config = load(config_file=str(file), mode=None, ignored_device_ids=None, match=["c"])
    assert (config.mode, config.ignore, config.match) == (Mode.REGION, ("a",), ("c",))
    assert load(config_file=str(file), match=[]).match == ()


def test_a_file_written_for_dra_offers_the_same_devices(tmp_path):
    file = tmp_path / "config.yaml"
    file.write_text("api: dra")
    assert load(config_file=str(file)) == load()


@pytest.mark.parametrize(
    ("key", "value", "problem"),
    [
        ("mode", "sideways", "choose from af, region, region-devel"),
        ("mode", ["af"], "expected a string"),
        ("fingerprint_period", "soon", "expected a duration"),
        ("fingerprint_period", "0s", "at least 1ms"),
        ("fingerprint_period", "-5s", "expected a duration"),
        ("ignored_device_ids", ["a\nb"], "printable"),
        ("match", ["a", None], "a list of strings"),
        ("match", [""], "an item is empty"),
        ("sysfs_root", "/sys\0", "printable"),
        ("dev_root", 7, "expected a string"),
        ("host_dev_root", "/d\tev", "printable"),
        ("config_file", "a\nb", "printable"),
    ],
)
def test_a_bad_value_is_refused_under_its_key(key, value, problem):
    with pytest.raises(ConfigError, match=f"^{key}: .*{problem}"):
        load(**{key: value})


def test_an_unknown_key_gets_a_suggestion():
    with pytest.raises(ConfigError, match="did you mean ignored_device_ids"):
        load(ignored_devices=[])


@pytest.mark.parametrize("packed", [b"\xc1", b"\x81\xa4mo", b"\x90", b"\x81\x01\x01", b"\x80\x80"])
def test_a_block_that_is_not_a_map_is_refused(packed):
    with pytest.raises(ConfigError, match="MessagePack"):
        options.read(packed)
