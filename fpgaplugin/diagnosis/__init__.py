"""Looks at a node once, from beside the daemon: what is there, what is wrong, and a record."""
