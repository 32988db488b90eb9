"""Real uevents, which a process may send within a network namespace of its own."""

import socket
import struct

_NETLINK_KOBJECT_UEVENT = 15
_MESSAGE_TYPE = 16  # the lowest that is not netlink's own
_REQUEST_AND_ACK = 5


def inject(devpath, subsystem, action="add", times=1):
    fields = [f"{action}@{devpath}", f"ACTION={action}", f"DEVPATH={devpath}"]
    body = "\0".join([*fields, *([f"SUBSYSTEM={subsystem}"] if subsystem else []), ""])
    payload = body.encode(errors="surrogateescape")
    header = struct.pack("=IHHII", 16 + len(payload), _MESSAGE_TYPE, _REQUEST_AND_ACK, 1, 0)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_KOBJECT_UEVENT) as sock:
        for _ in range(times):
            sock.sendto(header + payload, (0, 0))
            assert struct.unpack_from("=i", sock.recv(4096), 16) == (0,)
