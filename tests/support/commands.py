import subprocess
import sys

from fpgaplugin.sim.daemon import clean_environment

FPGAPLUGIN = (sys.executable, "-m", "fpgaplugin")


def run(*arguments, environ=None):
    """Run the command to its end. Whatever else happens, it must not print a traceback."""
    done = subprocess.run(
        [*FPGAPLUGIN, *map(str, arguments)],
        env=clean_environment() | (environ or {}),
        capture_output=True,
        text=True,
        timeout=90,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


#: What a command says first on stderr where there is no daemon.
ALONE = "fpgaplugin: no daemon answers, so this command is looking at the cards by itself\n"
