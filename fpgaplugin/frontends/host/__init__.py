"""``--api host``: devices for the commands of a machine's own users, and for Slurm's jobs."""
