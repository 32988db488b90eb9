import json
from pathlib import Path

import pytest
import yaml

from fpgaplugin.cache import Alias, CardRule
from fpgaplugin.config import Config, ConfigError, Sources, document, values
from fpgaplugin.sim import NLB0

CLEAN = f"""\
mode: region-devel
poll-interval: 1m30s
metrics-address: "off"
cdi: true
ignore:
  - "0000:01:00.0"
aliases:
  - name: example.com/compress
    function: {NLB0}
custom-cards:
  - resource: example.com/mine
    vendor: "0x10ee"
    device: "0x9038"
links:
  - ["0000:3b:00.0", "0000:5e:00.0"]
"""
EXPECTED = Config(
    mode="region-devel",
    poll_interval=90,
    metrics_address=None,
    cdi=True,
    ignore=("0000:01:00.0",),
    aliases=(Alias(name="example.com/compress", function=NLB0),),
    custom_cards=(CardRule(resource="example.com/mine", vendor=0x10EE, device=0x9038),),
    links=(("0000:3b:00.0", "0000:5e:00.0"),),
)
AS_TYPED = """\
---
Mode: RegionDevel   # a comment
poll_interval: 90
metrics_address: off
CDI: yes
ignore: 0000:01:00.0
match:
state-dir: ~
aliases:
  name: example.com/compress
  function: D8424DC4-A4A3-C413-F89E-433683F9040B
custom_cards:
- {resource: example.com/mine, vendor: 0x10EE, device: 9038}
links: [3B:00.0, 5E:00.0]
---
"""


@pytest.fixture
def load(tmp_path):
    def loaded(content, flags=None, environ=None):
        path = tmp_path / "c.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return Sources({"config": str(path), **(flags or {})}, environ or {}).load()

    return loaded


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        AS_TYPED,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        ("# café\n" + CLEAN).encode("cp1252"),
        CLEAN.replace(": ", ":\t").replace("\n", " \t\n").rstrip(),
        CLEAN.replace(' "', " \u201c")
        .replace('"\n', "\u201d\n")
        .replace('["', "[\u201c")
        .replace(": ", ":\u00a0"),
        CLEAN.replace("  - name", "  - <<: &id {function: x}\n    name"),
    ],
    ids=["clean", "typed", "bom-crlf", "utf-16", "cp1252", "tabs", "pasted", "merge-key"],
)
def test_files_as_people_type_them(load, content):
    assert load(content) == EXPECTED


@pytest.mark.parametrize("content", ["", "\n# nothing\n", "---\n", "{}", "aliases:\nignore: []\n"])
def test_an_empty_file_or_section_is_the_defaults(load, content):
    assert load(content) == Config() == Sources().load()


@pytest.mark.parametrize(
    "value",
    [
        '"the \u201cfast\u201d one"',
        "'Bob\u2019s'",
        "Bob\u2019s",
        '"a\u00a0b\tc"',
        '"null"',
        "|\n  a \u201cb\u201d\t c  \n  d",
    ],
)
def test_valid_yaml_means_what_yaml_says(value):
    text = f"key: {value}\n"
    assert document.load(text.encode(), "").content["key"].content == yaml.safe_load(text)["key"]


@pytest.mark.parametrize(
    ("content", "ignored"),
    [
        ("ignore: \u201ca\u201d", ("a",)),
        ("ignore: [\u2018*a*\u2019, b]", ("*a*", "b")),
        ("ignore: PAC\u00a0D5005\u200b", ("PAC D5005",)),
        ("ignore:\n\t- a\n\t- b\nmatch:\n  - c\n\0", ("a", "b")),
        ("ignore: \u201ccaf\u00e9\u201d".encode("cp1252"), ("caf\u00e9",)),
        ("# \u3001\u65e5\u672c\nignore: a".encode("shift-jis"), ("a",)),
    ],
)
def test_what_release_0_1_0_forgave_reads_the_same(load, content, ignored):
    assert load(content).ignore == ignored


def test_a_comma_in_a_globs_brackets_does_not_end_the_glob(load):
    assert load("ignore: 'a,dfl-port.[0,1],b[2,3]'").ignore == ("a", "dfl-port.[0,1]", "b[2,3]")


def test_an_id_of_digits_stays_an_id(load):
    digits = "00000000000000000000000000001e10"

    assert load(f"aliases: {{name: a.com/b, function: {digits}}}").aliases[0].function == digits


def test_a_flag_beats_a_variable_which_beats_the_file(load):
    environ = {"FPGAPLUGIN_MODE": "region", "FPGAPLUGIN_IGNORE": "a, b", "FPGAPLUGIN_CDI": ""}
    environ |= {"PLUGIN_SOCK_DIR": "/k/plugins", "NODE_NAME": "a", "FPGAPLUGIN_NODE_NAME": "b"}

    config = load(CLEAN, {"mode": "af", "match": ["x", "y,z"]}, environ)

    assert (config.mode, config.match, config.ignore) == ("af", ("x", "y", "z"), ("a", "b"))
    assert (config.cdi, config.node_name) == (True, "b")
    assert config.pod_resources == Path("/k/pod-resources/kubelet.sock")


BOMB = "a: &a [x, x]\n" + "".join(
    f"k{n}: &k{n} [{', '.join([f'*k{n - 1}' if n else '*a'] * 9)}]\n" for n in range(30)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\nmode: fast", "line 2: mode: 'fast' is not valid: choose from af, region, region-devel"),
        ("pol-interval: 1s", "line 1: unknown key 'pol-interval'; did you mean poll-interval?"),
        ("mode: af\nMode: region", "line 2: 'mode' is given twice"),
        ("mode: [af]", "line 1: mode: expected a single value"),
        ("mode af", "line 1: expected lines of the form key: value"),
        ("mode: af\n---\nmode: region", "line 3: a second document"),
        ("mode: 'af\ncdi: true", "not valid YAML"),
        ("ignore:\n\t- a\n  - b", "line 2: it is indented with a tab"),
        ("ignore:\n  - a\n\t- b", "line 3: it is indented with a tab"),
        ("aliases:\n  - name: a.com/b\n\tmodel: x", "line 3: it is indented with a tab"),
        ("aliases:\n\tname: a.com/b\n\n  model: x", "line 2: it is indented with a tab"),
        ("ignore:\n\t- a\nmode: af: x", "line 3: not valid YAML"),
        ('node-name: "a \u201cb\u201d"\n\nmode: af: x', "line 3: not valid YAML"),
        ("mode: af\n\x07", "line 2: has a character that is not text"),
        ("ignore: *u55c", "line 1: a value that starts with * needs quotes"),
        ("ignore: *u55c*", "a value that starts with * needs quotes"),
        (
            "aliases:\n- name: compress\n  model: x",
            "line 2: name: 'compress' is not valid: it needs a domain",
        ),
        ("aliases:\n- name: a.com/b", "line 2: aliases: an alias needs at least one of function"),
        ("aliases:\n- name: a.com/b\n  function: d84", "line 3: function: 'd84' is not valid"),
        ("aliases:\n- name: a.com/b\n  shel: x", "line 3: unknown key 'shel'; did you mean shell?"),
        ("custom-cards: {resource: a.com/b, vendor: 1}", "custom-cards: device is required"),
        ("links: [[01:00.0]]", "a link is a pair"),
        ("links: [[01:00.0, 01:00.1]]", "of two different cards"),
        ('node-name: "a\\e[2J"', "node-name: 'a\\x1b[2J' is not valid"),
        ('ignore: "\\U00110000"', "not valid YAML"),
        pytest.param(f"ignore: [&a '{'a,' * 9000}'{', *a' * 9000}]", "more than", id="comma-bomb"),
        pytest.param(BOMB, "more than 20000 values", id="alias-bomb"),
        pytest.param("a: " + "[" * 100_000, "nested more than 8 deep", id="nesting"),
        pytest.param("#" * 200_000, "larger than the limit of 128 KiB", id="size"),
    ],
)
def test_a_bad_file_gets_one_line_that_names_the_cause(load, content, message):
    with pytest.raises(ConfigError) as caught:
        load(content)

    assert message in str(caught.value)
    assert "c.yaml" in str(caught.value)
    assert str(caught.value).isprintable()


def test_json_is_read_too(load):
    assert load(json.dumps({"cdi": True, "hold-down": 2.5}, indent="\t")) == Config(
        cdi=True, hold_down=2.5
    )


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1.5", 1.5), ("1h2m3s", 3723), ("5 S", 5), (".5m", 30)]
)
def test_durations(text, seconds):
    assert values.interval(text) == seconds


@pytest.mark.parametrize("text", ["", "0", "-1s", "1x", "s", "nan", "inf", "1e9", "1s1", "9" * 400])
def test_bad_intervals(text):
    with pytest.raises(ValueError, match="expected"):
        values.interval(text)


@pytest.mark.parametrize(
    ("text", "address"),
    [(":9464", ("", 9464)), ("[::1]:80", ("::1", 80)), ("80", ("", 80)), ("OFF", None)],
)
def test_listen_addresses(text, address):
    assert values.listen_address(text) == address
