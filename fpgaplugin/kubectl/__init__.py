"""``kubectl fpga``. It runs on a laptop, so it imports nothing that needs Linux.

It talks only to the API server, whose RBAC decides among three ways to a node:

- a tenant lists the catalogs that the daemons publish, and never reaches a daemon;
- a viewer reads each daemon's status routes through ``pods/proxy``;
- an operator runs the node's own commands through ``pods/exec``.
"""
