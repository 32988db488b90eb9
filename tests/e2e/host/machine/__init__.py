"""A machine of namespaces with simulated cards, on which the shipped systemd unit's daemon runs."""

import json
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from fpgaplugin.sim import SimulatedNode
from tests.support.waiting import eventually

DEPLOY = Path(__file__).parents[4] / "deploy"
UNIT = DEPLOY / "systemd/fpgaplugin.service"
# Set aside for local use, so that no driver answers when one of the nodes is opened.
MAJOR = 120
ENVIRONMENT = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
#: Debian's own accounts. Only the first two are in the daemon's run-group.
ALICE, BOB, STRANGER = ("games", "users"), ("man", "users"), ("nobody", "nogroup")


class Machine:
    def __init__(self, folder, pid):
        self.folder, self._pid = folder, pid
        self.node = SimulatedNode.create(folder / "cards", char_major=MAJOR)
        self._started = []
        self.write(
            "/usr/local/bin/fpgaplugin", f'#!/bin/sh\nexec {sys.executable} -m fpgaplugin "$@"\n'
        )
        self.sh("chmod +x /usr/local/bin/fpgaplugin")

    def path(self, inside):
        return Path(f"/proc/{self._pid}/root{inside}")

    def write(self, inside, text):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)

    def _command(self, script, user):
        enter = ["nsenter", f"--target={self._pid}", "--mount", "--pid", "--net", "--uts", "--ipc"]
        enter += ["--cgroup", f"--wdns={self.folder}"]
        if user:
            # Python may be in root's home. This lets a user read it, and write or connect nowhere.
            enter += ["setpriv", f"--reuid={user[0]}", f"--regid={user[1]}", "--clear-groups"]
            enter += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
        return [*enter, "sh", "-ec", script]

    def attempt(self, script, user=None):
        return subprocess.run(
            self._command(script, user),
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def sh(self, script, user=None):
        done = self.attempt(script, user)
        assert done.returncode == 0, f"{script}: {done.stdout}{done.stderr}"
        return done.stdout

    def start(self, name, command):
        """Run it until :meth:`stop`, or the machine's end."""
        script = f"echo $$ >{name}.pid; exec {command} >>{name}.log 2>&1"
        process = subprocess.Popen(
            self._command(script, None), env=ENVIRONMENT, stdin=subprocess.DEVNULL
        )
        self._started.append(process)
        return process

    async def stop(self, name, signal="TERM"):
        pid = int((self.folder / f"{name}.pid").read_text())
        self.sh(f"kill -{signal} {pid}")
        await eventually(lambda: not self.path(f"/proc/{pid}").exists())

    def log(self, name):
        path = self.folder / f"{name}.log"
        return path.read_text() if path.exists() else ""

    async def serve(self, **settings):
        config = {"sysfs-root": self.node.sysfs, "dev-root": self.node.dev}
        config |= {"host-dev-root": self.node.dev, "run-group": "users", "metrics-address": "off"}
        config |= {"poll-interval": "100ms", "hold-down": "0"} | settings
        self.write("/etc/fpgaplugin/config.yaml", json.dumps(config, default=str))
        before = self.log("fpgaplugin").count("serving this host")
        command = re.search("^ExecStart=(.*)", UNIT.read_text(), re.MULTILINE)[1]
        self.start("fpgaplugin", shlex.join(command.split()))
        await eventually(lambda: self.log("fpgaplugin").count("serving this host") > before)

    def devices(self):
        listed = json.loads(self.sh("fpgaplugin list -o json"))["devices"]
        return {device["id"]: device for device in listed}

    def reap(self):
        for process in self._started:
            process.wait(60)
        for log in sorted(self.folder.glob("*.log")):
            print(f"--- {log.name}", *log.read_text().splitlines()[-60:], sep="\n")


@contextmanager
def booted(layer):
    with tempfile.TemporaryDirectory(prefix="fp-host-", dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o755)
        boot = [Path(__file__).with_name("boot.sh"), folder, layer]
        with subprocess.Popen(boot, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as init:
            machine = Machine(folder, int(init.stdout.readline()))
            try:
                yield machine
            finally:
                init.stdin.close()
                machine.reap()
