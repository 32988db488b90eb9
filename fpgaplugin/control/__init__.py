"""How commands reach the node: the daemon's control socket, and what can be asked on it.

A request is a line of JSON, ``{"command": ..., "arguments": {...}}``. So is each reply, with either
``result`` or ``error``. The protocol is private to one release.
"""
