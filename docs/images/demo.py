"""Runs the demo, and draws its output as demo.svg: ``.venv/bin/python docs/images/demo.py``."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.text import Text

environ = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
output = subprocess.check_output(
    [sys.executable, "-m", "fpgaplugin", "demo"], env=environ, text=True
)

console = Console(file=io.StringIO(), record=True, width=100)
console.print(Text.from_ansi(output.rstrip()), no_wrap=True, overflow="ellipsis")
# Without the web fonts, so that looking at the picture fetches nothing.
template = re.sub(r"@font-face \{\{.*?\}\}", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
svg = console.export_svg(title="make demo", code_format=template, unique_id="demo")
Path(__file__).with_suffix(".svg").write_text(svg)
