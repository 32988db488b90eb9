"""Boots a guest in QEMU, plays its cards, and relays its command's output and exit status."""

import json
import signal
import socket
import subprocess
import sys
import threading

from tests.e2e.rigs.vm import pci
from tests.e2e.rigs.vm.building import TIMED_OUT, Failed
from tests.e2e.rigs.vm.guest import initramfs


class CrashedAtBoot(Failed):
    """QEMU itself crashed, before the command had printed anything."""


def _thread(function, *arguments):
    started = threading.Thread(target=function, args=arguments, daemon=True)
    started.start()
    return started


def _relay(sock, stream, printed):
    while data := sock.recv(65536):
        printed.set()
        try:
            stream.buffer.write(data)
            stream.flush()
        except BrokenPipeError:  # keep draining, or the guest would block
            pass


class _Qemu:
    """QEMU's command line as it is put together, and the sockets that it is to inherit."""

    def __init__(self, guest, args):
        self._guest, self._args = guest, args
        self._bus = "pcie.0" if guest.express else "pci.0"
        self._inherited = []
        self.words = [
            "qemu-system-x86_64", "-nodefaults", "-no-user-config", "-no-reboot",
            "-display", "none", "-cpu", "Nehalem", "-nic", "none",
            "-machine", "q35,sata=off,smbus=off" if guest.express else "pc",
            # One host thread: the proxy device's locking is not safe with several.
            "-accel", "tcg,thread=single", "-smp", f"{args.cpus},sockets={args.cpus}",
            "-device", f"virtio-serial-pci,bus={self._bus}",
        ]  # fmt: skip

    def _channel(self):
        """Return our end of a new socket pair, and the descriptor that QEMU inherits."""
        ours, theirs = socket.socketpair()
        self._inherited.append(theirs)
        return ours, theirs.fileno()

    def add_memory(self):
        """The proxy device insists on RAM that it can pass on as a file descriptor."""
        nodes = 2 if self._args.numa else 1
        size = self._args.memory // nodes
        self.words += ["-m", str(size * nodes)]
        for n in range(nodes):
            self.words += ["-object", f"memory-backend-memfd,id=ram{n},size={size}M"]
            if self._args.numa:
                cpus = f",cpus=0-{self._args.cpus - 1}" if n == 0 else ""
                kind = "pxb-pcie" if self._guest.express else "pxb"
                root = f"id=root{n},bus={self._bus},bus_nr={0x40 * (n + 1)},numa_node={n}"
                self.words += ["-numa", f"node,nodeid={n},memdev=ram{n}{cpus}"]
                self.words += ["-device", f"{kind},{root}"]
            else:
                self.words += ["-machine", "memory-backend=ram0"]

    def add_share(self, tag, path, readonly="off"):
        place = f"path={str(path).replace(',', ',,')},readonly={readonly}"
        self.words += ["-fsdev", f"local,id={tag},{place},security_model=none,multidevs=remap"]
        self.words += ["-device", f"virtio-9p-pci,bus={self._bus},fsdev={tag},mount_tag={tag}"]

    def add_serial(self, n):
        sock, fd = self._channel()
        self.words += ["-chardev", f"socket,id=serial{n},fd={fd}"]
        self.words += ["-device", f"virtserialport,chardev=serial{n},nr={n}"]
        return sock

    def add_slot(self, n, functions):
        """As in a server, each card sits behind its own bridge, through which it can be reset."""
        bridge = f"pci-bridge,chassis_nr={n + 1},shpc=off"
        if self._guest.express:
            bridge = f"pcie-root-port,chassis={n + 1},hotplug=off"
        bus = f"root{n % 2}" if self._args.numa else self._bus
        self.words += ["-device", f"{bridge},id=slot{n},bus={bus},addr={0x10 + n:#x}"]
        for number, function in enumerate(functions):
            sock, fd = self._channel()
            _thread(pci.serve, function, sock)
            proxy = f"id=card{n}f{number},fd={fd},bus=slot{n},addr=0.{number},multifunction=on"
            self.words += ["-device", f"x-pci-proxy-dev,{proxy}"]

    def start(self):
        # setpriv makes QEMU die with this process, however this process ends.
        command = ["setpriv", "--pdeathsig", "KILL", *self.words]
        fds = [sock.fileno() for sock in self._inherited]
        process = subprocess.Popen(command, pass_fds=fds, stdin=subprocess.DEVNULL)
        for sock in self._inherited:
            sock.close()
        return process


def _converse(sock, control):
    """Answer the card tool until the command ends. Return its status, or None if there is none."""
    try:
        for line in sock.makefile(errors="replace"):
            verb, *words = line.split() or [""]
            if verb == "exit":
                return int(words[0])
            try:
                settings = dict(word.partition("=")[::2] for word in words[1:])
                reply = "ok " + json.dumps(control(words[0], settings))
            except IndexError:
                reply = "error no such card or port; give its number, then any KEY=VALUE"
            except ValueError as error:
                reply = f"error {error}"
            sock.sendall(reply.encode() + b"\n")
    except ConnectionError:
        pass
    return None


def boot(family, guest, args, work):
    """Run `args.command` in the guest, and return its exit status."""
    shares = [path.resolve() for path in args.writable]
    console = args.console or work / "console.log"
    qemu = _Qemu(guest, args)
    options = ["console=ttyS0 loglevel=5 panic=-1 no_timer_check", *guest.kernel_arguments]
    qemu.words += ["-kernel", guest.kernel, "-append", " ".join([*options, *args.kernel])]
    qemu.words += ["-initrd", initramfs(family, guest, args.command, shares, work)]
    qemu.words += ["-serial", f"file:{console}"]
    qemu.add_memory()
    qemu.add_share("host", "/", readonly="on")
    for n, path in enumerate(shares):
        qemu.add_share(f"share{n}", path)
    stdout, stderr, control = (qemu.add_serial(n) for n in (1, 2, 3))
    for n, functions in enumerate(guest.slots):
        qemu.add_slot(n, functions)
    qemu.words += [*guest.qemu_arguments, *args.qemu]

    printed = threading.Event()
    relays = [
        _thread(_relay, *ends, printed) for ends in ((stdout, sys.stdout), (stderr, sys.stderr))
    ]
    machine = qemu.start()
    expired = threading.Event()
    timer = threading.Timer(args.timeout, lambda: (expired.set(), machine.kill()))
    timer.start()
    try:
        status = _converse(control, guest.control)
    finally:
        timer.cancel()
        machine.kill()
        machine.wait()
    for relay in relays:
        relay.join()
    if expired.is_set():
        raise Failed(f"timed out after {args.timeout:g} s", console, TIMED_OUT)
    if status is None and machine.returncode == -signal.SIGSEGV:
        raise (Failed if printed.is_set() else CrashedAtBoot)("QEMU crashed", console)
    if status is None:
        raise Failed(f"the guest stopped before the command finished{guest.suspects}", console)
    return status
