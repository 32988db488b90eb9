"""What the node remembers across restarts and reboots. docs/state.md gives the format."""
