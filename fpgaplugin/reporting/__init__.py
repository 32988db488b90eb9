"""The daemon's side of `kubectl fpga`. Nothing here changes a card."""
