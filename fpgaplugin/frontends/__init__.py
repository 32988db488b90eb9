"""What schedulers talk to. A front end translates, and decides nothing about ports."""
