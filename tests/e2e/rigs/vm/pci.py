"""An emulated PCI function, and the protocol by which QEMU's `x-pci-proxy-dev` reaches it."""

import hashlib
import os
import socket
import struct

# QEMU's multi-process protocol: a (command, body size) header, then the body.
MESSAGE = struct.Struct("=i4xQ")
SYNC_MEMORY, REPLY, CONFIG_WRITE, CONFIG_READ, BAR_WRITE, BAR_READ, SET_IRQFD, RESET = range(8)


class Ram:
    """The guest's memory, as a card reaches it. An IOMMU would not translate its addresses."""

    MOST_REGIONS = 8

    def __init__(self):
        self._regions = []

    def remap(self, body, files):
        for file, *_ in self._regions:
            os.close(file)
        starts, sizes, offsets = struct.iter_unpack(f"={self.MOST_REGIONS}Q", body)
        self._regions = list(zip(files, starts, sizes, offsets, strict=False))

    def _find(self, address):
        for file, start, size, offset in self._regions:
            if start <= address < start + size:
                return file, address - start + offset
        raise ValueError(f"the guest has no memory at {address:#x}")

    def read(self, address, size):
        file, offset = self._find(address)
        return os.pread(file, size, offset)

    def write(self, address, data):
        file, offset = self._find(address)
        os.pwrite(file, data, offset)


class Function:
    """The configuration space. A card adds `dead`, `mmio_read` and `mmio_write`."""

    def __init__(self, bar_sizes, writable):
        """`writable` has the bytes of the configuration space, but the BARs, that keep a write."""
        self._bar_sizes = bar_sizes
        self._writable = writable
        self._config = bytearray(256)
        self.ram = Ram()

    def _identify(self, vendor_id, device_id):
        """Start the configuration space afresh, as a processing accelerator's."""
        self._config = bytearray(256)
        struct.pack_into("<HH7xB32xH", self._config, 0, vendor_id, device_id, 0x12, vendor_id)

    def _decode(self, address):
        """Return the BAR that answers at an address, if any, and the offset in it."""
        for bar, size in self._bar_sizes.items():
            offset = address - struct.unpack_from("<I", self._config, 0x10 + 4 * bar)[0]
            if 0 <= offset < size and not self.dead:
                return bar, offset
        return None, 0

    def config_read(self, offset, size):
        if self.dead:
            return (1 << 8 * size) - 1
        return int.from_bytes(self._config[offset : offset + size], "little")

    def config_write(self, offset, size, value):
        if self.dead:
            return
        if 0x10 <= offset < 0x28 and size == 4:  # a BAR keeps only its address bits
            value &= -self._bar_sizes.get((offset - 0x10) // 4, 0)
            struct.pack_into("<I", self._config, offset, value)
        for n in range(size):
            if offset + n in self._writable:
                self._config[offset + n] = value >> 8 * n & 0xFF

    def reset(self):
        """The bus was reset."""


class Fabric:
    """What can be reset and programmed. It keeps the card tool's read-only keys."""

    def __init__(self):
        self.resets = 0
        self.programmed = 0
        self.payload_size = 0
        self.payload_sha256 = None

    def receive(self, payload):
        self.payload_size = len(payload)
        self.payload_sha256 = hashlib.sha256(payload).hexdigest()


def change(target, key, value, bits):
    """Set one of the keys that the card tool takes."""
    if key not in target.SETTABLE:
        raise ValueError(f"cannot set {key!r}; choose from {', '.join(target.SETTABLE)}")
    if not 0 <= value < 1 << bits:
        raise ValueError(f"{key}={value} is out of range")
    setattr(target, key, value)


def state(target):
    return {key: value for key, value in vars(target).items() if not key.startswith("_")}


def _answer(function, command, body):
    if command in (CONFIG_READ, CONFIG_WRITE):
        offset, value, size = struct.unpack_from("=IIi", body)
        if command == CONFIG_READ:
            return function.config_read(offset, size)
        function.config_write(offset, size, value)
    elif command in (BAR_READ, BAR_WRITE):
        address, value, size = struct.unpack_from("=QQI", body)
        if command == BAR_READ:
            return function.mmio_read(address, size)
        function.mmio_write(address, size, value)
    elif command == RESET:
        function.reset()
    return 0


def serve(function, sock):
    """Answer QEMU's accesses to `function` until it hangs up."""
    reply = MESSAGE.pack(REPLY, 8)
    try:
        while True:
            head, files, _, _ = socket.recv_fds(sock, MESSAGE.size, Ram.MOST_REGIONS)
            if len(head) < MESSAGE.size:
                return
            command, length = MESSAGE.unpack(head)
            body = sock.recv(length, socket.MSG_WAITALL) if length else b""
            if command == SYNC_MEMORY:
                function.ram.remap(body, files)
            elif command == SET_IRQFD:  # which works only under KVM
                for file in files:
                    os.close(file)
            else:
                sock.sendall(reply + struct.pack("=Q", _answer(function, command, body)))
    except ConnectionError:
        pass
