import pytest
from click.testing import CliRunner

from fpgaplugin.cli.config import config
from fpgaplugin.sim import INTERFACE, NLB3

BY_FUNCTION = f"aliases:\n- {{name: example.com/a, function: {NLB3}}}\n"
BY_BOTH = BY_FUNCTION + f"- {{name: example.com/a, interface: {INTERFACE}}}\n"


@pytest.mark.parametrize(
    ("text", "flags", "status", "said"),
    [
        (BY_FUNCTION, ["--strict"], 0, "is valid"),
        (BY_FUNCTION, ["--mode=region"], 0, "example.com/a can name no device"),
        (BY_FUNCTION, ["--mode=region", "--strict"], 1, "go by interface"),
        (BY_BOTH, ["--mode=region", "--strict"], 0, "is valid"),
        ("require-alias: true", ["--strict"], 1, "no device is offered"),
        ("aliases:\n- {name: u55c, shell: x}", [], 2, "line 2: name: 'u55c' is not valid"),
        ("cleaning: [blank: b]", ["--clean=wipe", "--state-dir=/s"], 0, "b needs bitstream-dir"),
        ("cleaning: [blank: b]", ["--strict"], 0, "is valid"),
        ("api: dra", ["--strict"], 0, "is valid"),
        ("pod-resources-socket: off", ["--clean=reset", "--state-dir=/s"], 2, "need pod-resources"),
        ("", ["--mode=regoin"], 2, "--mode"),
    ],
)
def test_check(root, text, flags, status, said):
    (root / "config.yaml").write_text(text)
    done = CliRunner().invoke(config, ["check", str(root / "config.yaml"), *flags])
    assert (done.exit_code, said in done.output) == (status, True), done.output


def test_check_with_no_file_does_not_pass():
    assert CliRunner().invoke(config, ["check"]).exit_code == 2


def test_list_and_doctor_name_an_alias_that_matches_nothing(root, node, cli):
    node.plug()
    (root / "config.yaml").write_text(BY_FUNCTION)
    flag = f"--config={root}/config.yaml"
    assert "the alias example.com/a names no device" in cli("list", flag).stderr
    assert "note     unmatched-alias" in cli("doctor", flag).stdout
