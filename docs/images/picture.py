"""Draws a command's output as it looks in a terminal."""

import io
import os
import re
import subprocess
from pathlib import Path

from rich.console import CONSOLE_SVG_FORMAT, Console
from rich.text import Text


def draw(command, title, file, width):
    environ = os.environ | {"FORCE_COLOR": "1", "TERM": "xterm"}
    output = subprocess.check_output(command, env=environ, text=True)
    console = Console(file=io.StringIO(), record=True, width=width)
    console.print(Text.from_ansi(output.rstrip()), no_wrap=True, overflow="ellipsis")
    # Without the web fonts, so that looking at the picture fetches nothing.
    template = re.sub(r"@font-face \{\{.*?\}\}", "", CONSOLE_SVG_FORMAT, flags=re.DOTALL)
    picture = Path(file).with_suffix(".svg")
    picture.write_text(
        console.export_svg(title=title, code_format=template, unique_id=picture.stem)
    )
