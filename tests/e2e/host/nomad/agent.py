"""A real Nomad agent, in namespaces of its own that have no route out and no cgroups."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from fpgaplugin.frontends.nomad import NAME
from tests.e2e.packages import conda, system

HERE = Path(__file__).parent
UNSHARE = ["unshare", "-n", "-m", "-p", "-f", "--mount-proc", "--kill-child"]
# This shell stays as process 1, since an agent hangs on an orphan that nothing reaps.
INIT = """
  ip link set lo up
  mount -t tmpfs none /run
  umount -R /sys/fs/cgroup
  env -i PATH="$PATH" HOME=/run TMPDIR=/run CHECKPOINT_DISABLE=1 "$@"
  exit $?"""


@contextmanager
def running(folder, **options):
    """Start an agent in ``folder``, with these options in the plugin's block."""
    for package in ("iproute2", "procps"):
        system(package)
    lines = "".join(f"    {key} = {json.dumps(v, default=str)}\n" for key, v in options.items())
    block = f'plugin "{NAME}" {{\n  config {{\n{lines}  }}\n}}'
    config = (HERE / "agent.hcl").read_text().replace(f'plugin "{NAME}" {{}}', block)
    (folder / "agent.hcl").write_text(config)
    shutil.copy(HERE / "test.sh", folder)
    (folder / "plugins").mkdir()
    (folder / "plugins" / NAME).symlink_to(Path(sys.executable).with_name(NAME))
    with subprocess.Popen(
        [*UNSHARE, "sh", "-ec", INIT, "sh", "sh", "test.sh"],
        cwd=folder,
        env={"PATH": f"{conda('nomad=1.11.3')}:{os.environ['PATH']}"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        bufsize=1,
    ) as namespace:
        try:
            yield Agent(folder, namespace)
        finally:
            namespace.kill()


class Agent:
    def __init__(self, folder, namespace):
        self.folder = folder
        self._namespace = namespace

    @property
    def log(self):
        return (self.folder / "agent.log").read_text()

    def shell(self, line):
        """Run a line in the namespace, where $agent is the agent's process ID."""
        print(line, file=self._namespace.stdin)
        status = int(self._namespace.stdout.readline())
        return status, (self.folder / "call.out").read_text()

    def nomad(self, *arguments):
        status, output = self.shell(shlex.join(["nomad", *arguments]))
        assert status == 0, output
        return output

    def get(self, path):
        return json.loads(self.nomad("operator", "api", path))

    def plugins(self):
        """The IDs, in the namespace, of the plugin's processes."""
        return self.shell(f"pgrep -f plugins/{NAME}")[1].split()

    def sockets(self):
        return self.shell(f"find /run -path '/run/{NAME}-*' -type s")[1].split()

    def groups(self):
        """What the scheduler knows, by group address. Nothing until the node is ready."""
        status, output = self.shell("nomad node status -self -json")
        node = json.loads(output) if status == 0 and output.startswith("{") else {}
        groups = node["NodeResources"]["Devices"] if node.get("Status") == "ready" else []
        return {"{Vendor}/{Type}/{Name}".format(**group): group for group in groups or []}

    def device(self, address, device_id):
        instances = self.groups().get(address, {}).get("Instances", [])
        return next((each for each in instances if each["ID"] == device_id), None)

    def statistics(self):
        return self.nomad("node", "status", "-self", "-verbose", "-stats")

    def submit(self, name, device, **attributes):
        """Start a job that writes down its environment and stays."""
        self.nomad("job", "run", "-detach", self._job(name, device, attributes))

    def would_place(self, device, **attributes):
        status, output = self.shell(f"nomad job plan {self._job('plan', device, attributes)}")
        assert status in (0, 1), output
        return "All tasks successfully allocated" in output

    def variables(self, job):
        """The FPGA_* variables of a job's task, or None until it has run."""
        file = self.folder / f"{job}.env"
        if not file.exists():
            return None
        lines = file.read_text().splitlines()
        return dict(line.split("=", 1) for line in lines if line.startswith("FPGA_"))

    def _job(self, name, device, attributes):
        constraints = "".join(
            CONSTRAINT % {"attribute": key, "value": value} for key, value in attributes.items()
        )
        file = self.folder / name
        facts = {"name": name, "device": device, "constraints": constraints, "file": file}
        file.with_suffix(".hcl").write_text(JOB % facts)
        return f"{name}.hcl"


JOB = """
job "%(name)s" {
  group "main" {
    task "main" {
      driver = "raw_exec"
      config {
        command = "sh"
        args    = ["-c", "env >%(file)s.part; mv %(file)s.part %(file)s.env; exec sleep infinity"]
      }
      resources {
        cpu    = 20
        memory = 16
        device "%(device)s" {%(constraints)s
        }
      }
    }
  }
}
"""
CONSTRAINT = """
          constraint {
            attribute = "${device.attr.%(attribute)s}"
            value     = "%(value)s"
          }"""
