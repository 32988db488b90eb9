import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[1]


def generated(root):
    return {path.name: path.read_text() for path in root.glob("fpgaplugin/wire/*_pb2.py*")}


def test_the_generated_modules_match_their_protos(tmp_path):
    protos = sorted(PROJECT.glob("proto/fpgaplugin/wire/*.proto"))
    outputs = [f"--python_out={tmp_path}", f"--pyi_out={tmp_path}"]

    subprocess.run(
        [sys.executable, "-m", "grpc_tools.protoc", "-I", PROJECT / "proto", *outputs, *protos],
        check=True,
    )

    assert len(generated(tmp_path)) == 2 * len(protos) > 0
    assert generated(tmp_path) == generated(PROJECT), "run `make proto`"
