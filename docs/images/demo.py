"""Runs the demo, and draws its output as demo.svg: ``.venv/bin/python -m docs.images.demo``."""

import sys

from docs.images.picture import draw

draw([sys.executable, "-m", "fpgaplugin", "demo"], "make demo", __file__, width=100)
