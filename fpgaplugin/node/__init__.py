"""One idea of the node, for every front end and command. ``service`` is the place to begin."""
