"""A command's side of the control socket. It blocks, and loads neither gRPC nor the node."""

import json
import socket
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from fpgaplugin.config import ConfigError

T = TypeVar("T")

#: For one answer. The longest that is in order waits for a hung card, and then for the kubelet.
PATIENCE = 60.0


class CommandError(Exception):
    """The node refused."""


class HungUp(CommandError):
    """The daemon stopped, or has stopped answering."""


class Client:
    """Its methods raise ConfigError for a mistake in the command, and otherwise CommandError."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._replies = connection.makefile("rb")
        #: Called before the next result is returned, and then forgotten.
        self.preface: Callable[[], None] | None = None

    def close(self) -> None:
        self._replies.close()
        self._connection.close()

    def ask(self, kind: type[T], command: str, timeout: float = PATIENCE, **arguments: Any) -> T:
        return next(self.follow(kind, command, timeout, **arguments))

    def follow(
        self, kind: type[T], command: str, timeout: float | None = None, **arguments: Any
    ) -> Iterator[T]:
        """Each result, as a value of this kind."""
        request = json.dumps({"command": command, "arguments": arguments})
        try:
            self._connection.settimeout(timeout)
            self._connection.sendall(f"{request}\n".encode())
            for line in self._replies:
                if not line.endswith(b"\n"):
                    break
                result, preface, self.preface = _result(json.loads(line), kind), self.preface, None
                if preface:
                    preface()
                yield result
        except OSError as error:
            raise HungUp(f"the daemon does not answer: {error.strerror or error}") from None
        raise HungUp("the daemon has stopped")


def _result(reply: dict[str, Any], kind: type[T]) -> T:
    if "error" in reply:
        raise (ConfigError if reply.get("mistake") else CommandError)(reply["error"])
    result = reply["result"]
    if type(result) is kind:  # then it needs no cattrs, which is slow to load
        return result
    import cattrs

    try:
        return cattrs.structure(result, kind)
    except cattrs.BaseValidationError:
        raise CommandError(
            "the daemon's answer is not understood; run the fpgaplugin of the daemon's own version"
        ) from None
